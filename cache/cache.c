/*
 * A request ends in one of five ways under the lock (enum outcome), and whatever that calls for is
 * done after the lock is dropped. A request that waits is on exactly one list: its block's waiters,
 * or the cache's parked requests. The first to wait for a check is also queued for that.
 */
#include <assert.h>
#include <string.h>

#include "base/clock.h"
#include "cache/cache_state.h"

/* Or a negative errno: the request fails. */
enum outcome {
    OUTCOME_PINNED,  /* the bytes are there */
    OUTCOME_WAITING, /* for another's fill */
    OUTCOME_FILL,    /* waiting for a new block, which this request must fill */
    OUTCOME_CHECK,   /* waiting for the check of a recovered block */
    OUTCOME_NO_ROOM,
};

uint8_t *cache_data(const struct cache *cache, const struct block *block)
{
    return cache->region.base + block->extent->offset;
}

/* A later process has to know of whatever a mount reads in place. */
static bool may_be_shown(const struct cache *cache, const struct block *block)
{
    return !cache->records || block->record != 0;
}

/* While readers wait for room, mounts have to ask, or their claims could keep it from them. */
void cache_post(struct cache *cache, struct block *block)
{
    if (cache->roster && block->filled == block->size && !arena_wants_news(cache->arena, block) &&
        !block->doomed && !block->damaged && may_be_shown(cache, block) &&
        STAILQ_EMPTY(&cache->parked)) {
        roster_post(cache->roster, &block->id, block->extent->offset);
        block->posted = true;
    }
}

static int add_block(struct cache *cache, const struct block_id *id, uint32_t size,
                     const struct want *want, struct block **out)
{
    int rc = cache->stopped ? -ECANCELED : arena_add(cache->arena, id, size, want, out);

    if (rc == 0) {
        if (cache->runway)
            runway_extend(cache->runway, (*out)->extent->offset + size);
        (*out)->filling = true;
        cache->filling_blocks++;
        cache_pin_locked(cache, *out);
    }
    return rc;
}

static struct want want_of(const struct cache_request *request)
{
    return (struct want){request->is_order ? MOTIVE_ORDER : MOTIVE_READ, request->offset,
                         request->length};
}

static int attempt(struct cache *cache, struct cache_request *request, bool may_add,
                   struct block **out)
{
    struct block *block = arena_find(cache->arena, &request->id);
    const struct want want = want_of(request);
    int outcome = OUTCOME_WAITING;

    if (!block) {
        int rc = may_add ? add_block(cache, &request->id, request->size, &want, &block) : -ENOSPC;

        if (rc == -ENOSPC)
            return request->is_order ? -EAGAIN : OUTCOME_NO_ROOM;
        if (rc < 0)
            return rc;
        outcome = OUTCOME_FILL;
    } else if (block->unchecked) {
        if (cache->stopped)
            return -ECANCELED;
        cache_want_check(cache, block, request);
        outcome = OUTCOME_CHECK;
    }
    arena_touch(cache->arena, block, &want);
    *out = block;
    if (block->filled >= request->need) {
        cache_pin_locked(cache, block);
        return OUTCOME_PINNED;
    }
    SLIST_INSERT_HEAD(&block->waiters, request, waiting_link);
    return outcome;
}

static void refuse(struct cache_request *request, int code)
{
    struct error err;

    if (code == -ENOBUFS)
        error_set(&err, code, "the cache has no room that readers do not hold; raise --cache-size");
    else if (code == -EAGAIN)
        error_set(&err, code, "readers hold all the room in the cache");
    else if (code == -ECANCELED)
        error_set(&err, code, "the worker is stopping");
    else
        error_sys(&err, code, "cannot add a block to the cache");
    request->done(request, NULL, &err);
}

static void act_on(int outcome, struct cache_request *request, struct block *block)
{
    if (outcome == OUTCOME_PINNED)
        request->done(request, block, NULL);
    else if (outcome == OUTCOME_FILL)
        request->fill(request, block);
    else if (outcome < 0)
        refuse(request, outcome);
}

bool cache_get(struct cache *cache, struct cache_request *request)
{
    struct block *block = NULL;

    assert(request->need > 0 && request->need <= request->size && request->size <= BLOCK_BYTES);
    cache_lock(cache);
    cache_drop_stragglers(cache);
    int outcome = attempt(cache, request, STAILQ_EMPTY(&cache->parked), &block);
    if (!request->repeated && !request->is_order) {
        bool is_hit = outcome == OUTCOME_PINNED || outcome == OUTCOME_CHECK;
        cache->hits += is_hit;
        cache->misses += !is_hit;
    }
    if (outcome == OUTCOME_NO_ROOM) {
        request->parked_ns = clock_now_ns();
        STAILQ_INSERT_TAIL(&cache->parked, request, parked_link);
    }
    cache_unlock(cache);
    act_on(outcome, request, block);
    return outcome == OUTCOME_NO_ROOM || outcome == OUTCOME_CHECK;
}

bool cache_get_if_there(struct cache *cache, struct cache_request *request)
{
    cache_lock(cache);
    cache_drop_stragglers(cache);
    struct block *block = arena_find(cache->arena, &request->id);
    bool is_there = block && block->filled >= request->need;
    if (is_there) {
        const struct want want = want_of(request);

        arena_touch(cache->arena, block, &want);
        cache_pin_locked(cache, block);
        cache_post(cache, block);
        cache->hits++;
    }
    cache_unlock(cache);
    if (is_there)
        request->done(request, block, NULL);
    return is_there;
}

static void unpark_first(struct cache *cache)
{
    struct cache_request *request = STAILQ_FIRST(&cache->parked);

    STAILQ_REMOVE_HEAD(&cache->parked, parked_link);
    request->room_wait_ns = clock_now_ns() - request->parked_ns;
    waits_note(WAIT_CACHE_ROOM, request->room_wait_ns);
}

/* Drops the lock around callbacks. One thread does it for all, so they never nest. */
void cache_resume_parked(struct cache *cache)
{
    if (cache->resuming)
        return;
    cache->resuming = true;
    while (!STAILQ_EMPTY(&cache->parked)) {
        struct cache_request *request = STAILQ_FIRST(&cache->parked);
        struct block *block = NULL;
        int outcome = attempt(cache, request, true, &block);

        if (outcome == OUTCOME_NO_ROOM)
            break;
        unpark_first(cache);
        cache_unlock(cache);
        act_on(outcome, request, block);
        cache_lock(cache);
    }
    cache->resuming = false;
}

void cache_unpin_locked(struct cache *cache, struct block *block)
{
    assert(block->pins > 0);
    block->pins--;
    if (block->pins > 0)
        return;
    cache->busy_blocks--;
    if (block->lent)
        records_note_loan(cache->records, block, false);
    block->lent = false;
    if (block->failed)
        arena_free(cache->arena, block);
    else if (block->doomed || block->damaged)
        cache_drop_unpinned(cache, block);
    cache_resume_parked(cache);
}

void cache_unpin(struct cache *cache, struct block *block)
{
    cache_lock(cache);
    cache_unpin_locked(cache, block);
    cache_unlock(cache);
}

bool cache_lend(struct cache *cache, struct block *block)
{
    if (!may_be_shown(cache, block))
        return false;
    cache_lock(cache);
    if (!block->lent)
        records_note_loan(cache->records, block, true);
    block->lent = true;
    cache_unlock(cache);
    return true;
}

static bool fail_parked(struct cache *cache, int64_t before_ms, int code)
{
    cache_lock(cache);
    for (;;) {
        struct cache_request *request = STAILQ_FIRST(&cache->parked);

        if (!request || request->parked_ns / NS_PER_MS >= before_ms)
            break;
        unpark_first(cache);
        cache_unlock(cache);
        refuse(request, code);
        cache_lock(cache);
    }
    cache_resume_parked(cache); /* a smaller block may fit where the first did not */
    bool any_left = !STAILQ_EMPTY(&cache->parked) || cache->checks > 0;
    cache_unlock(cache);
    return any_left;
}

bool cache_expire(struct cache *cache, int64_t before_ms)
{
    return fail_parked(cache, before_ms, -ENOBUFS);
}

void cache_stop(struct cache *cache)
{
    cache_lock(cache);
    cache->stopped = true;
    cache_drop_stragglers(cache);
    records_freeze(cache->records);
    cache_unlock(cache);
    cache_await_checkers(cache);
    (void)fail_parked(cache, INT64_MAX, -ECANCELED);
}

int cache_reserve(struct cache *cache, const struct block_id *id, uint32_t size, enum motive motive,
                  struct block **out)
{
    int rc = -EEXIST;

    cache_lock(cache);
    cache_drop_stragglers(cache);
    if (!arena_find(cache->arena, id))
        rc = STAILQ_EMPTY(&cache->parked) ? add_block(cache, id, size, &(struct want){motive}, out)
                                          : -ENOSPC;
    cache_unlock(cache);
    return rc;
}

bool cache_knows(struct cache *cache, const struct block_id *id)
{
    cache_lock(cache);
    bool is_known = arena_find(cache->arena, id);
    cache_unlock(cache);
    return is_known;
}

bool cache_holds(struct cache *cache, const struct block_id *id)
{
    cache_lock(cache);
    const struct block *block = arena_find(cache->arena, id);
    bool whole = block && (block->filled == block->size || block->unchecked) && !block->doomed;
    cache_unlock(cache);
    return whole;
}

uint64_t cache_cost(uint32_t size)
{
    return block_cost(size);
}

void cache_complete_all(struct cache_request *first, struct block *block, struct supply supply,
                        const struct error *err)
{
    for (struct cache_request *request = first, *next; request; request = next) {
        next = SLIST_NEXT(request, waiting_link);
        request->supply = supply;
        request->done(request, block, err);
    }
}

void cache_fill_prepare(struct cache *cache, const struct block *block, uint32_t size)
{
    assert(size <= block->size - block->filled); /* only the filler changes that */
    if (cache->runway)
        runway_reach(cache->runway, block->extent->offset + block->filled, size);
}

void cache_fill(struct cache *cache, struct block *block, const void *bytes, uint32_t size,
                struct supply supply)
{
    cache_fill_prepare(cache, block, size);
    memcpy(cache_data(cache, block) + block->filled, bytes, size);
    cache_fill_advance(cache, block, size, supply);
}

void cache_fill_advance(struct cache *cache, struct block *block, uint32_t size,
                        struct supply supply)
{
    struct waiting_requests served = SLIST_HEAD_INITIALIZER(served);

    cache_lock(cache);
    assert(block->filling && size <= block->size - block->filled);
    uint32_t before = block->filled;
    block->filled += size;
    for (struct cache_request **link = &SLIST_FIRST(&block->waiters); *link;) {
        struct cache_request *request = *link;

        if (request->need > block->filled) {
            link = &SLIST_NEXT(request, waiting_link);
            continue;
        }
        *link = SLIST_NEXT(request, waiting_link);
        SLIST_INSERT_HEAD(&served, request, waiting_link);
        cache_pin_locked(cache, block);
    }
    cache_unlock(cache);
    cache_complete_all(SLIST_FIRST(&served), block, supply, NULL);
    cache_sum_arrivals(cache, block, before, before + size);
}

bool cache_fill_end(struct cache *cache, struct block *block, struct supply supply,
                    const struct error *err)
{
    cache_lock(cache);
    struct cache_request *disappointed = SLIST_FIRST(&block->waiters);
    SLIST_INIT(&block->waiters);
    block->filling = false;
    cache->filling_blocks--;
    if (block->filled < block->size) {
        assert(err && err->code < 0);
        block->failed = true;
        arena_unlist(cache->arena, block);
    } else {
        arena_note_filled(cache->arena, block);
    }
    cache_post(cache, block);
    cache_unlock(cache);
    cache_unpin(cache, block);
    cache_complete_all(disappointed, NULL, supply, err);
    return disappointed;
}

struct cache_stats cache_stats(struct cache *cache)
{
    cache_lock(cache);
    cache_drop_stragglers(cache);
    struct arena_usage usage = arena_usage(cache->arena);
    struct roster_reads by_roster =
        cache->roster ? roster_reads(cache->roster) : (struct roster_reads){0};
    struct roster_reads by_shims =
        cache->roster ? roster_shim_reads(cache->roster) : (struct roster_reads){0};
    uint64_t own_hits = cache->roster ? roster_own_reads(cache->roster).hits : 0;
    struct cache_stats stats = {
        .capacity_bytes = cache->capacity,
        .used_bytes = usage.bytes,
        .blocks = usage.blocks,
        .busy_blocks = cache->busy_blocks,
        .filling_blocks = cache->filling_blocks,
        .hits = cache->hits + own_hits + by_roster.hits + by_shims.hits,
        .misses = cache->misses,
        .evictions = usage.evictions,
        .filled_bytes = usage.filled_bytes,
        .refilled_bytes = usage.refilled_bytes,
        .by_roster = by_roster,
        .by_shims = by_shims,
        .kept_bytes = usage.kept_bytes,
        .keepable_bytes = cache_keepable_bytes(cache),
        .ahead_bytes = arena_ahead_bytes(cache->arena),
        .seats = cache->roster ? roster_seats_taken(cache->roster) : 0,
        .recovered_blocks = cache->recovered_blocks,
        .unchecked_blocks = usage.unchecked_blocks,
        .damaged_blocks = cache->damaged_blocks,
        .holds = cache->hold_count,
    };
    cache_unlock(cache);
    return stats;
}

struct roster_seat *cache_take_seat(struct cache *cache)
{
    cache_lock(cache);
    struct roster_seat *seat = cache->roster ? roster_take_seat(cache->roster) : NULL;
    if (seat)
        records_note_seat(cache->records, roster_seat_number(cache->roster, seat), true);
    cache_unlock(cache);
    return seat;
}

void cache_give_seat(struct cache *cache, struct roster_seat *seat)
{
    cache_lock(cache);
    records_note_seat(cache->records, roster_seat_number(cache->roster, seat), false);
    roster_give_seat(cache->roster, seat);
    cache_unlock(cache);
}
