/* How RDMA is used, as flags of mounts and workers. docs/rdma.md explains each. */
#pragma once

#include "base/options.h"

struct rdma_settings {
    uint64_t queue_depth;
};

/* Over struct rdma_settings. */
extern const struct option_spec rdma_options[];
