#include "transport/pool.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/extents.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/region.h"
#include "base/units.h"
#include "base/waits.h"
#include "transport/rdma_memory.h"

/* Of the memlock limit, a quarter and at least this is left for connections' queues and rings. */
#define MEMLOCK_SPARED (2 * MIB)

/* No buffer straddles two zones, so the first can be registered alone whatever is in use. */
struct zone {
    uint64_t start;
    uint64_t size;
    uint64_t slow_bytes;
    struct extents *extents; /* NULL if it is empty */
};

struct registration {
    LIST_ENTRY(registration) siblings;
    struct rdma_memory *memory;
    unsigned holds;
};

/* A berth's registration with one device. */
struct mooring {
    LIST_ENTRY(mooring) siblings;
    const struct rdma_memory *memory;
    struct ibv_mr *annex;
};

struct berth {
    LIST_ENTRY(berth) siblings;
    void *data;
    size_t size;
    LIST_HEAD(, mooring) moorings; /* change under both of the pool's locks */
};

struct pool {
    struct region region;
    struct collector collector;

    pthread_mutex_t lock;
    struct zone zones[2]; /* what fits the memlock limit, and the rest */
    LIST_HEAD(, pool_waiter) waiters;

    pthread_mutex_t registry_lock; /* apart, because pinning is slow */
    LIST_HEAD(, registration) registrations;
    LIST_HEAD(, berth) berths;
    bool allows_berths;
    _Atomic unsigned partial_registrations;
    bool has_warned;
};

static uint64_t pinnable_bytes(void)
{
    uint64_t limit = MAX(rdma_memlock_limit(), POOL_BYTES_MIN + MEMLOCK_SPARED);

    return round_down(limit - MAX(limit / 4, MEMLOCK_SPARED), MIB);
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    struct pool *pool = CONTAINER_OF(collector, struct pool, collector);
    uint64_t used_bytes = 0;

    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    for (const struct zone *zone = pool->zones; zone < pool->zones + ARRAY_SIZE(pool->zones);
         zone++)
        used_bytes += zone->extents ? zone->size - extents_free_bytes(zone->extents) : 0;
    pthread_mutex_unlock(&pool->lock);
    metrics_put_memory(sheet, "buffers", used_bytes, pool_bytes(pool));
}

int pool_create(uint64_t bytes, struct pool **out, struct error *err)
{
    if (bytes < POOL_BYTES_MIN)
        return error_set(err, -EINVAL, "the buffers need at least %s",
                         units_size(POOL_BYTES_MIN).text);
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return error_no_memory(err);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_mutex_init(&pool->registry_lock, NULL);
    bytes = round_down(bytes, MIB);
    pool->zones[0].size = MIN(bytes, pinnable_bytes());
    pool->zones[1].start = pool->zones[0].size;
    pool->zones[1].size = bytes - pool->zones[0].size;

    int rc = region_create(&pool->region, "warmfs-buffers", bytes, false, err);
    for (struct zone *zone = pool->zones; zone < pool->zones + ARRAY_SIZE(pool->zones); zone++)
        if (rc == 0 && zone->size > 0 && !(zone->extents = extents_create(zone->size)))
            rc = error_no_memory(err);
    if (rc < 0) {
        pool_destroy(pool);
        return rc;
    }
    metrics_register(&pool->collector, collect);
    *out = pool;
    return 0;
}

void pool_destroy(struct pool *pool)
{
    if (!pool)
        return;
    assert(LIST_EMPTY(&pool->registrations) && LIST_EMPTY(&pool->berths));
    metrics_unregister(&pool->collector);
    for (size_t i = 0; i < ARRAY_SIZE(pool->zones); i++)
        extents_destroy(pool->zones[i].extents);
    region_destroy(&pool->region);
    pthread_mutex_destroy(&pool->lock);
    pthread_mutex_destroy(&pool->registry_lock);
    free(pool);
}

uint64_t pool_bytes(struct pool *pool)
{
    return pool->partial_registrations > 0 ? pool->zones[0].size : pool->region.size;
}

struct pool_buffer pool_take(struct pool *pool, uint64_t reach, size_t size, bool slow,
                             struct pool_waiter *waiter)
{
    struct pool_buffer buffer = {.slow = slow};

    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    /* The first zone comes last, because some links can use no other. */
    for (size_t i = ARRAY_SIZE(pool->zones); i-- > 0 && !buffer.extent;) {
        struct zone *zone = &pool->zones[i];
        if (zone->extents && zone->start < reach &&
            (!slow || zone->slow_bytes + size <= zone->size / 2))
            buffer.extent = extents_take(zone->extents, size, zone);
        if (buffer.extent) {
            buffer.data = pool->region.base + zone->start + buffer.extent->offset;
            zone->slow_bytes += slow ? buffer.extent->size : 0;
        }
    }
    if (!buffer.extent && !waiter->waiting) {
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
    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    struct zone *zone = buffer.extent->owner;
    zone->slow_bytes -= buffer.slow ? buffer.extent->size : 0;
    extents_give(zone->extents, buffer.extent);
    for (struct pool_waiter *waiter; (waiter = LIST_FIRST(&pool->waiters));) {
        unlist(waiter);
        event_active(waiter->wake, 0, 0);
    }
    pthread_mutex_unlock(&pool->lock);
}

void pool_stop_waiting(struct pool *pool, struct pool_waiter *waiter)
{
    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    if (waiter->waiting)
        unlist(waiter);
    pthread_mutex_unlock(&pool->lock);
}

void pool_allow_berths(struct pool *pool)
{
    pool->allows_berths = true;
}

bool pool_allows_berths(const struct pool *pool)
{
    return pool->allows_berths;
}

/* Under either lock. */
static struct mooring *find_mooring(const struct berth *berth, const struct rdma_memory *memory)
{
    struct mooring *mooring;

    LIST_FOREACH(mooring, &berth->moorings, siblings)
        if (mooring->memory == memory)
            break;
    return mooring;
}

/* This and the next two are under the registry's lock. */
static int moor(struct pool *pool, struct berth *berth, const struct rdma_memory *memory,
                struct error *err)
{
    struct mooring *mooring = calloc(1, sizeof *mooring);

    if (!mooring)
        return error_no_memory(err);
    mooring->memory = memory;
    if (rdma_memory_annex(memory, berth->data, berth->size, &mooring->annex, err) < 0) {
        free(mooring);
        return err->code;
    }
    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    LIST_INSERT_HEAD(&berth->moorings, mooring, siblings);
    pthread_mutex_unlock(&pool->lock);
    return 0;
}

static void cast_off(struct pool *pool, struct berth *berth, const struct rdma_memory *memory)
{
    struct mooring *mooring = find_mooring(berth, memory);

    if (!mooring)
        return;
    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    LIST_REMOVE(mooring, siblings);
    pthread_mutex_unlock(&pool->lock);
    rdma_memory_free_annex(mooring->annex);
    free(mooring);
}

static void moor_all(struct pool *pool, const struct rdma_memory *memory)
{
    struct berth *berth;
    struct error refusal;

    LIST_FOREACH(berth, &pool->berths, siblings)
        if (moor(pool, berth, memory, &refusal) < 0)
            log_warn("reads into registered memory will be copied: %s", refusal.text);
}

int pool_add_berth(struct pool *pool, void *data, size_t size, struct berth **out,
                   struct error *err)
{
    struct berth *berth = calloc(1, sizeof *berth);
    const struct registration *registration;
    int rc = 0;

    assert(pool->allows_berths);
    if (!berth)
        return error_no_memory(err);
    *berth = (struct berth){.data = data, .size = size};
    pthread_mutex_lock(&pool->registry_lock);
    LIST_INSERT_HEAD(&pool->berths, berth, siblings);
    LIST_FOREACH(registration, &pool->registrations, siblings)
        rc = rc < 0 ? rc : moor(pool, berth, registration->memory, err);
    pthread_mutex_unlock(&pool->registry_lock);
    if (rc < 0)
        pool_remove_berth(pool, berth);
    else
        *out = berth;
    return rc;
}

void pool_remove_berth(struct pool *pool, struct berth *berth)
{
    const struct registration *registration;

    pthread_mutex_lock(&pool->registry_lock);
    LIST_REMOVE(berth, siblings);
    LIST_FOREACH(registration, &pool->registrations, siblings)
        cast_off(pool, berth, registration->memory);
    pthread_mutex_unlock(&pool->registry_lock);
    free(berth);
}

bool pool_berth_key(struct pool *pool, const struct berth *berth, const struct rdma_memory *memory,
                    uint32_t *key)
{
    waits_lock(&pool->lock, WAIT_POOL_LOCK);
    const struct mooring *mooring = find_mooring(berth, memory);
    if (mooring)
        *key = mooring->annex->rkey;
    pthread_mutex_unlock(&pool->lock);
    return mooring;
}

static bool is_partial(const struct pool *pool, const struct rdma_memory *memory)
{
    return memory->span.size < pool->region.size;
}

static int register_most(struct pool *pool, struct rdma_memory_request request,
                         struct rdma_memory **out, struct error *err)
{
    bool is_split = pool->zones[1].size > 0;

    request.is_over_budget = is_split && !rdma_may_pass_memlock();
    int rc = rdma_memory_register(&request, out, err);
    if (rc != -ENOMEM || !is_split)
        return rc;
    request.is_over_budget = false;
    request.span.size = pool->zones[0].size;
    rc = rdma_memory_register(&request, out, err);
    if (rc == 0 && !pool->has_warned)
        log_warn("RDMA uses %s of the %s of buffers, to fit the memlock limit; raise it for more "
                 "reads at once",
                 units_size(request.span.size).text, units_size(pool->region.size).text);
    pool->has_warned |= rc == 0;
    return rc;
}

/* NULL on failure. */
static struct registration *find_or_add(struct pool *pool, struct rdma_memory_request request,
                                        struct error *err)
{
    struct registration *registration;

    LIST_FOREACH(registration, &pool->registrations, siblings)
        if (registration->memory->domain->context == request.device)
            return registration;
    registration = calloc(1, sizeof *registration);
    if (!registration) {
        error_no_memory(err);
        return NULL;
    }
    if (register_most(pool, request, &registration->memory, err) < 0) {
        free(registration);
        return NULL;
    }
    pool->partial_registrations += is_partial(pool, registration->memory);
    LIST_INSERT_HEAD(&pool->registrations, registration, siblings);
    moor_all(pool, registration->memory);
    return registration;
}

int pool_register(struct pool *pool, struct ibv_context *device, const struct rdma_limits *limits,
                  const struct rdma_settings *settings, const struct rdma_memory **out,
                  struct error *err)
{
    const struct rdma_memory_request request = {.device = device,
                                                .limits = limits,
                                                .settings = settings,
                                                .span = pool->region,
                                                .is_target = true};

    pthread_mutex_lock(&pool->registry_lock);
    struct registration *registration = find_or_add(pool, request, err);
    if (registration) {
        registration->holds++;
        *out = registration->memory;
    }
    pthread_mutex_unlock(&pool->registry_lock);
    return registration ? 0 : err->code;
}

void pool_unregister(struct pool *pool, const struct rdma_memory *memory)
{
    pthread_mutex_lock(&pool->registry_lock);
    struct registration *registration = LIST_FIRST(&pool->registrations);
    while (registration->memory != memory)
        registration = LIST_NEXT(registration, siblings);
    if (--registration->holds == 0) {
        LIST_REMOVE(registration, siblings);
        pool->partial_registrations -= is_partial(pool, memory);
        for (struct berth *berth = LIST_FIRST(&pool->berths); berth;
             berth = LIST_NEXT(berth, siblings))
            cast_off(pool, berth, memory);
        rdma_memory_free(registration->memory);
        free(registration);
    }
    pthread_mutex_unlock(&pool->registry_lock);
}
