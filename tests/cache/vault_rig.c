#include "tests/cache/vault_rig.h"

#include <sched.h>

struct asker {
    struct cache_request request;
    struct cache *cache;
    struct got got;
    _Atomic bool is_done;
    _Atomic bool is_filling; /* which goes on after the answer, perhaps on another thread */
};

struct cache *rig_open(const struct cache_config *config)
{
    struct cache *cache;
    struct error err;

    assert_ok(cache_create(config, &cache, &err), err);
    return cache;
}

void rig_fill(struct cache *cache, struct block *block, uint32_t number, uint32_t from, uint32_t to)
{
    pattern_fill(number, from, cache_data(cache, block) + from, to - from);
    cache_fill_advance(cache, block, to - from, (struct supply){0});
}

static void fetch(struct cache_request *request, struct block *block)
{
    struct asker *asker = CONTAINER_OF(request, struct asker, request);

    asker->is_filling = true;
    asker->got.was_fetched = true;
    rig_fill(asker->cache, block, request->id.index, 0, request->size);
    cache_fill_end(asker->cache, block, (struct supply){0}, NULL);
    asker->is_filling = false;
}

static void answered(struct cache_request *request, struct block *block, const struct error *err)
{
    struct asker *asker = CONTAINER_OF(request, struct asker, request);

    asker->got.block = block;
    asker->is_done = true;
}

struct got rig_get(struct cache *cache, uint32_t number, uint32_t size)
{
    struct asker asker = {{numbered(number), size, size, fetch, answered, .length = size}, cache};

    cache_get(cache, &asker.request);
    while (!asker.is_done || asker.is_filling) {
        sched_yield();
        cache_expire(cache, FOREVER_MS);
    }
    if (asker.got.block && !pattern_matches(number, 0, cache_data(cache, asker.got.block), size))
        cr_assert_fail("block %u has wrong bytes", number);
    return asker.got;
}

bool rig_read(struct cache *cache, uint32_t number, uint32_t size)
{
    struct got got = rig_get(cache, number, size);

    if (!got.block)
        cr_assert_fail("there is no room for block %u", number);
    cache_unpin(cache, got.block);
    return got.was_fetched;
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

struct borrower rig_borrow(struct cache *cache)
{
    const struct region *region = cache_region(cache);
    struct borrower mount = {.seat = cache_take_seat(cache)};
    struct error err;

    int fd = region_lend(region, &err);
    cr_assert(fd >= 0 && mount.seat);
    assert_ok(region_attach(&mount.arena, fd, &err), err);
    assert_ok(roster_view_open(&mount.view, &mount.arena,
                               mount.arena.base + ((uint8_t *)mount.seat - region->base),
                               sizeof *mount.seat, &err),
              err);
    return mount;
}
