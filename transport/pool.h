/* A mount's fixed budget of receive buffers, shared by its channels and registered once a NIC. */
#pragma once

#include "base/error.h"

#define POOL_BYTES_MIN (4 * MIB)

struct pool;

/* Reserves address space; memory is committed as it is used or registered. */
int pool_create(uint64_t bytes, struct pool **out, struct error *err);

/* After its channels have closed. NULL is allowed. */
void pool_destroy(struct pool *pool);

/* The budget, which channel_open() lowers if RDMA needs it to fit the memlock limit. */
uint64_t pool_bytes(struct pool *pool);
