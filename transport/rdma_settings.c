#include "transport/rdma_settings.h"

const struct option_spec rdma_options[] = {
    {0},
};
