/* A mount's fixed budget of receive buffers, shared by its channels and registered once a NIC. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"

#define POOL_BYTES_MIN (4 * MIB)

struct pool;
struct ibv_context;
struct ibv_mr;

/* Reserves address space; memory is committed as it is used or registered. */
int pool_create(uint64_t bytes, struct pool **out, struct error *err);

/* After its channels have closed. NULL is allowed. */
void pool_destroy(struct pool *pool);

/* The budget, which channel_open() lowers if RDMA needs it to fit the memlock limit. */
uint64_t pool_bytes(struct pool *pool);

/* The rest is for channels and links. Any thread. */

/* Starts zeroed but for `wake`, which is activated once after a take has failed. */
struct pool_waiter {
    struct event *wake;
    bool waiting;
    LIST_ENTRY(pool_waiter) link;
};

struct pool_buffer {
    void *data;
    struct extent *extent;
    bool slow;
};

/* Zeroed if there is no room just now. Buffers for `slow` calls take half the pool at most. */
struct pool_buffer pool_take(struct pool *pool, size_t size, bool slow, struct pool_waiter *waiter);

void pool_give(struct pool *pool, struct pool_buffer buffer);

/* Before the waiter's event is freed. */
void pool_stop_waiting(struct pool *pool, struct pool_waiter *waiter);

/* Opens the pool to RDMA Writes through `device`, shrinking it if that makes it fit memlock. */
int pool_register(struct pool *pool, struct ibv_context *device, struct ibv_mr **out,
                  struct error *err);
