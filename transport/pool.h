/* A mount's fixed budget of receive buffers, shared by its channels and registered once a NIC. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"

#define POOL_BYTES_MIN (4 * MIB)

struct berth;
struct pool;
struct ibv_context;
struct rdma_limits;
struct rdma_memory;
struct rdma_settings;

/* Reserves address space; memory is committed as it is used or registered. */
int pool_create(uint64_t bytes, struct pool **out, struct error *err);

/* After its channels have closed. NULL is allowed. */
void pool_destroy(struct pool *pool);

/* The budget, which is lower while RDMA is in use if the memlock limit has room for only part. */
uint64_t pool_bytes(struct pool *pool);

/*
 * A berth is memory of the caller's that is open to RDMA Writes wherever the pool is: through each
 * device from when its first link needs the pool until its last has gone. Any thread.
 */

/* Before any link is made. */
void pool_allow_berths(struct pool *pool);

/*
 * Blocks while it pins the memory, and fails if a device in use refuses. One that comes later and
 * refuses only goes without it.
 */
int pool_add_berth(struct pool *pool, void *data, size_t size, struct berth **out,
                   struct error *err);

/* Once every call with a destination in it is done, and before pool_destroy(). */
void pool_remove_berth(struct pool *pool, struct berth *berth);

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

/*
 * From the first `reach` bytes: the size of a registration, or UINT64_MAX. Zeroed if there is no
 * room just now. Buffers for `slow` calls take half the pool at most.
 */
struct pool_buffer pool_take(struct pool *pool, uint64_t reach, size_t size, bool slow,
                             struct pool_waiter *waiter);

void pool_give(struct pool *pool, struct pool_buffer buffer);

/* Before the waiter's event is freed. */
void pool_stop_waiting(struct pool *pool, struct pool_waiter *waiter);

/* Opens the pool to RDMA Writes through `device`: all of it, or the start that fits memlock. */
int pool_register(struct pool *pool, struct ibv_context *device, const struct rdma_limits *limits,
                  const struct rdma_settings *settings, const struct rdma_memory **out,
                  struct error *err);

/* Once for each pool_register(). The last lets go of the device, and unpins the memory. */
void pool_unregister(struct pool *pool, const struct rdma_memory *memory);

bool pool_allows_berths(const struct pool *pool);

/* How peers name the berth on links with that registration. False if they cannot. */
bool pool_berth_key(struct pool *pool, const struct berth *berth, const struct rdma_memory *memory,
                    uint32_t *key);
