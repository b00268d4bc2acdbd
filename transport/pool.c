#include "transport/pool.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/extents.h"
#include "base/log.h"
#include "base/region.h"
#include "base/units.h"
#include "transport/rdma_memory.h"

/* Of the memlock limit, this much is left for a connection's own queues and rings. */
#define MEMLOCK_SPARED (2 * MIB)

struct pool {
    struct region region;

    pthread_mutex_t lock;
    uint64_t bytes;
    uint64_t slow_bytes;
    struct extents *extents;
    LIST_HEAD(, pool_waiter) waiters;
    struct rdma_memory registered;
};

int pool_create(uint64_t bytes, struct pool **out, struct error *err)
{
    if (bytes < POOL_BYTES_MIN)
        return error_set(err, -EINVAL, "the buffers need at least %s",
                         units_size(POOL_BYTES_MIN).text);
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return error_no_memory(err);
    pool->bytes = round_down(bytes, MIB);
    int rc = region_create(&pool->region, "warmfs-buffers", pool->bytes, false, err);
    if (rc < 0) {
        free(pool);
        return rc;
    }
    pthread_mutex_init(&pool->lock, NULL);
    pool->extents = extents_create(pool->bytes);
    if (!pool->extents) {
        pool_destroy(pool);
        return error_no_memory(err);
    }
    *out = pool;
    return 0;
}

void pool_destroy(struct pool *pool)
{
    if (!pool)
        return;
    rdma_memory_clear(&pool->registered);
    extents_destroy(pool->extents);
    region_destroy(&pool->region);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

uint64_t pool_bytes(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    uint64_t bytes = pool->bytes;
    pthread_mutex_unlock(&pool->lock);
    return bytes;
}

struct pool_buffer pool_take(struct pool *pool, size_t size, bool slow, struct pool_waiter *waiter)
{
    struct pool_buffer buffer = {.slow = slow};

    pthread_mutex_lock(&pool->lock);
    if (!slow || pool->slow_bytes + size <= pool->bytes / 2)
        buffer.extent = extents_take(pool->extents, size, pool);
    if (buffer.extent) {
        buffer.data = pool->region.base + buffer.extent->offset;
        pool->slow_bytes += slow ? buffer.extent->size : 0;
    } else if (!waiter->waiting) {
        waiter->waiting = true;
        LIST_INSERT_HEAD(&pool->waiters, waiter, link);
    }
    pthread_mutex_unlock(&pool->lock);
    return buffer;
}

static void unlist(struct pool_waiter *waiter)
{
    LIST_REMOVE(waiter, link);
    waiter->waiting = false;
}

void pool_give(struct pool *pool, struct pool_buffer buffer)
{
    pthread_mutex_lock(&pool->lock);
    pool->slow_bytes -= buffer.slow ? buffer.extent->size : 0;
    extents_give(pool->extents, buffer.extent);
    for (struct pool_waiter *waiter; (waiter = LIST_FIRST(&pool->waiters));) {
        unlist(waiter);
        event_active(waiter->wake, 0, 0);
    }
    pthread_mutex_unlock(&pool->lock);
}

void pool_stop_waiting(struct pool *pool, struct pool_waiter *waiter)
{
    pthread_mutex_lock(&pool->lock);
    if (waiter->waiting)
        unlist(waiter);
    pthread_mutex_unlock(&pool->lock);
}

static int register_bytes(struct pool *pool, struct ibv_context *device, uint64_t bytes,
                          struct error *err)
{
    return rdma_memory_add(&pool->registered, device, pool->region.base, bytes,
                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, err);
}

/* What fits the memlock limit beside a connection, if the pool can still shrink to that. */
static uint64_t fitting_bytes(const struct pool *pool)
{
    uint64_t limit = MAX(rdma_memlock_limit(), POOL_BYTES_MIN + MEMLOCK_SPARED);
    bool is_in_use = extents_free_bytes(pool->extents) != pool->bytes ||
                     !SLIST_EMPTY(&pool->registered.registrations);

    return is_in_use ? pool->bytes : MIN(pool->bytes, round_down(limit - MEMLOCK_SPARED, MIB));
}

static int register_less(struct pool *pool, struct ibv_context *device, uint64_t bytes,
                         struct error *err)
{
    struct extents *extents = extents_create(bytes);

    if (!extents)
        return error_no_memory(err);
    int rc = register_bytes(pool, device, bytes, err);
    if (rc < 0) {
        extents_destroy(extents);
        return rc;
    }
    log_warn("buffers cut from %s to %s to fit the memlock limit; raise it for more reads at once",
             units_size(pool->bytes).text, units_size(bytes).text);
    extents_destroy(pool->extents);
    pool->extents = extents;
    pool->bytes = bytes;
    return 0;
}

int pool_register(struct pool *pool, struct ibv_context *device, struct ibv_mr **out,
                  struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&pool->lock);
    if (!rdma_memory_find(&pool->registered, device)) {
        uint64_t fitting = fitting_bytes(pool);
        bool may_fit = fitting == pool->bytes || rdma_may_pass_memlock();
        rc = may_fit ? register_bytes(pool, device, pool->bytes, err) : -ENOMEM;
        if (rc == -ENOMEM && fitting < pool->bytes)
            rc = register_less(pool, device, fitting, err);
    }
    *out = rdma_memory_find(&pool->registered, device);
    pthread_mutex_unlock(&pool->lock);
    return rc;
}
