/* What this process holds of RDMA. Its metrics appear with the first use. Any thread. */
#pragma once

#include <stdint.h>

/* Negative amounts give back. Not under a lock that a collector takes. */
void rdma_usage_add_bytes(int64_t bytes);
void rdma_usage_add_connections(int count);
