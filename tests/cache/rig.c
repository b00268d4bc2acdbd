#include "tests/cache/rig.h"

#include <sched.h>

/* An asker that fills its own misses. */
struct fetcher {
    struct asker asker;
    struct cache *cache;
    bool has_fetched;
    _Atomic bool is_filling; /* which goes on after the answer, perhaps on another thread */
};

struct cache *rig_open(const struct cache_config *config)
{
    struct cache *cache;
    struct error err;

    assert_ok(cache_create(config, &cache, &err), err);
    return cache;
}

void rig_close(struct cache *cache)
{
    cr_assert_eq(cache_stats(cache).busy_blocks, 0);
    cache_destroy(cache);
}

void rig_fill(struct cache *cache, struct block *block, uint32_t number, uint32_t from, uint32_t to)
{
    pattern_fill(number, from, cache_data(cache, block) + from, to - from);
    cache_fill_advance(cache, block, to - from, (struct supply){0});
}

void rig_fill_whole(struct cache *cache, struct block *block, uint32_t number, uint32_t size)
{
    rig_fill(cache, block, number, 0, size);
    cache_fill_end(cache, block, (struct supply){0}, NULL);
}

static void leave_fill(struct cache_request *request, struct block *block)
{
    CONTAINER_OF(request, struct asker, request)->to_fill = block;
}

static void answered(struct cache_request *request, struct block *block, const struct error *err)
{
    struct asker *asker = CONTAINER_OF(request, struct asker, request);

    asker->block = block;
    asker->code = block ? 0 : err->code;
    asker->done = true;
}

struct asker rig_asker(uint32_t number, uint32_t size, uint32_t need)
{
    return (struct asker){{numbered(number), size, need, leave_fill, answered}};
}

bool rig_ask(struct cache *cache, struct asker *asker, uint32_t number, uint32_t size,
             uint32_t need)
{
    *asker = rig_asker(number, size, need);
    return cache_get(cache, &asker->request);
}

static void fetch(struct cache_request *request, struct block *block)
{
    struct fetcher *fetcher = CONTAINER_OF(request, struct fetcher, asker.request);

    fetcher->is_filling = true;
    fetcher->has_fetched = true;
    rig_fill_whole(fetcher->cache, block, request->id.index, request->size);
    fetcher->is_filling = false;
}

/* Gives up on room if `expiry_ms` is FOREVER_MS. With 0 it only has the claims looked at again. */
static struct got get(struct cache *cache, uint32_t number, uint32_t size, int64_t expiry_ms)
{
    struct fetcher fetcher = {{{numbered(number), size, size, fetch, answered, .length = size}},
                              cache};

    cache_get(cache, &fetcher.asker.request);
    while (!fetcher.asker.done || fetcher.is_filling) {
        sched_yield();
        cache_expire(cache, expiry_ms);
    }
    return (struct got){fetcher.asker.block, fetcher.has_fetched};
}

struct got rig_get(struct cache *cache, uint32_t number, uint32_t size)
{
    struct got got = get(cache, number, size, FOREVER_MS);

    if (got.block && !pattern_matches(number, 0, cache_data(cache, got.block), size))
        cr_assert_fail("block %u has wrong bytes", number);
    return got;
}

static struct got get_with_room(struct cache *cache, uint32_t number, uint32_t size)
{
    struct got got = rig_get(cache, number, size);

    if (!got.block)
        cr_assert_fail("there is no room for block %u", number);
    return got;
}

struct block *rig_pin(struct cache *cache, uint32_t number, uint32_t size)
{
    return get_with_room(cache, number, size).block;
}

bool rig_read(struct cache *cache, uint32_t number, uint32_t size)
{
    struct got got = get_with_room(cache, number, size);

    cache_unpin(cache, got.block);
    return got.was_fetched;
}

uint32_t rig_churned_size(uint32_t number)
{
    return number % 40 == 0 ? (uint32_t)BLOCK_BYTES : 1 + number * 997;
}

int rig_churn(struct cache *cache, uint64_t *seed)
{
    int wrong = 0;

    for (int round = 0; round < 1500; round++) {
        uint32_t number = (uint32_t)(random_next(seed) % RIG_CHURNED);
        uint32_t size = rig_churned_size(number);
        struct block *block = get(cache, number, size, 0).block;

        wrong += !pattern_matches(number, 0, cache_data(cache, block), size);
        cache_unpin(cache, block);
    }
    return wrong;
}

bool rig_holds(struct cache *cache, uint32_t number)
{
    const struct block_id id = numbered(number);

    return cache_holds(cache, &id);
}

uint64_t rig_offset(struct cache *cache, const struct block *block)
{
    return (uint64_t)(cache_data(cache, block) - cache_region(cache)->base);
}

int rig_open_view(struct cache *cache, struct borrower *mount, struct error *err)
{
    const uint8_t *seat = mount->arena.base + ((uint8_t *)mount->seat - cache_region(cache)->base);

    return roster_view_open(&mount->view, &mount->arena, seat, sizeof *mount->seat, err);
}

struct borrower rig_borrow(struct cache *cache)
{
    struct borrower mount = {.seat = cache_take_seat(cache)};
    struct error err;

    int fd = region_lend(cache_region(cache), &err);
    cr_assert(fd >= 0 && mount.seat);
    assert_ok(region_attach(&mount.arena, fd, &err), err);
    assert_ok(rig_open_view(cache, &mount, &err), err);
    return mount;
}
