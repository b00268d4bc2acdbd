/*
 * Checks recovered blocks, without the lock. Those that requests wait for come first, and one
 * thread goes through the rest. A request whose block fails is parked, and so starts over as a
 * miss. The threads end when nothing is left of an earlier process: no unchecked block, and no
 * hold.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cache/cache_state.h"

#define CHECKERS_MAX 4
#define HOLDS_POLL_MS 50 /* nothing announces the end of a lock */

static void begin_check(struct cache *cache, struct block *block)
{
    block->checking = true;
    cache->checks++;
    cache_pin_locked(cache, block);
}

void cache_want_check(struct cache *cache, struct block *block, struct cache_request *request)
{
    if (block->checking)
        return;
    begin_check(cache, block);
    STAILQ_INSERT_TAIL(&cache->to_check, request, parked_link);
    pthread_cond_signal(&cache->check_wanted);
}

/* Drops the lock meanwhile. */
static void check(struct cache *cache, struct block *block)
{
    struct cache_request *request;

    cache_unlock(cache);
    bool is_good = cache_passes_check(cache, block);
    cache_lock(cache);
    struct waiting_requests waiters = {SLIST_FIRST(&block->waiters)};
    SLIST_INIT(&block->waiters);
    block->checking = false;
    cache->checks--;
    if (is_good) {
        arena_note_checked(cache->arena, block);
        cache_post(cache, block);
        SLIST_FOREACH(request, &waiters, waiting_link)
            cache_pin_locked(cache, block);
    } else {
        cache->damaged_blocks++;
        arena_note_damage(cache->arena, block);
        SLIST_FOREACH(request, &waiters, waiting_link) {
            request->parked_ns = clock_now_ns();
            STAILQ_INSERT_TAIL(&cache->parked, request, parked_link);
        }
    }
    cache_unpin_locked(cache, block);
    if (!is_good) {
        cache_resume_parked(cache);
    } else if (!SLIST_EMPTY(&waiters)) {
        cache_unlock(cache);
        cache_complete_all(SLIST_FIRST(&waiters), block, (struct supply){0}, NULL);
        cache_lock(cache);
    }
}

static bool check_one_that_is_wanted(struct cache *cache)
{
    const struct cache_request *request = STAILQ_FIRST(&cache->to_check);

    if (!request)
        return false;
    STAILQ_REMOVE_HEAD(&cache->to_check, parked_link);
    check(cache, arena_find(cache->arena, &request->id));
    return true;
}

/* False once it has been through them all. */
static bool check_the_next(struct cache *cache, size_t *hand)
{
    struct block *block;

    if (cache->checks_lazily || !arena_next_unchecked(cache->arena, hand, &block))
        return false;
    if (block) {
        begin_check(cache, block);
        check(cache, block);
    } else {
        cache_unlock(cache);
        cache_lock(cache);
    }
    return true;
}

static bool has_checks_left(const struct cache *cache)
{
    return !STAILQ_EMPTY(&cache->to_check) ||
           (!cache->stopped && arena_usage(cache->arena).unchecked_blocks > 0);
}

/* Unlocks. They are detached, since they end long before the cache does. */
static void *retire(struct cache *cache)
{
    cache->checkers--;
    pthread_cond_broadcast(&cache->check_wanted);
    cache_unlock(cache);
    return NULL;
}

static void *help(void *arg)
{
    struct cache *cache = arg;

    cache_lock(cache);
    while (has_checks_left(cache))
        if (!check_one_that_is_wanted(cache))
            pthread_cond_wait(&cache->check_wanted, &cache->lock);
    return retire(cache);
}

static void *lead(void *arg)
{
    struct cache *cache = arg;
    int64_t poll_ms = 0;
    size_t hand = 0;

    cache_lock(cache);
    while (has_checks_left(cache) || (!cache->stopped && cache->hold_count > 0)) {
        if (cache->hold_count > 0 && clock_now_ms() >= poll_ms) {
            cache_end_holds(cache);
            poll_ms = clock_now_ms() + HOLDS_POLL_MS;
        } else if (!check_one_that_is_wanted(cache) && !check_the_next(cache, &hand)) {
            cond_wait_ms(&cache->check_wanted, &cache->lock, HOLDS_POLL_MS);
        }
    }
    uint64_t damaged = cache->damaged_blocks;
    cache_unlock(cache);
    if (damaged > 0)
        log_warn("%" PRIu64 " blocks in the cache failed their checks, and were dropped", damaged);
    cache_lock(cache);
    return retire(cache);
}

int cache_start_checkers(struct cache *cache, struct error *err)
{
    unsigned wanted = (unsigned)clamp(thread_cpu_count(), 2, CHECKERS_MAX);
    pthread_t thread;
    int rc = 0;

    cache_lock(cache);
    if (cache->recovered_blocks == 0)
        wanted = cache->hold_count > 0;
    while (rc == 0 && cache->checkers < wanted) {
        rc = thread_start(&thread, "warmfs-check", cache->checkers == 0 ? lead : help, cache, err);
        if (rc == 0) {
            pthread_detach(thread);
            cache->checkers++;
        }
    }
    cache_unlock(cache);
    return rc;
}

void cache_await_checkers(struct cache *cache)
{
    cache_lock(cache);
    pthread_cond_broadcast(&cache->check_wanted);
    while (cache->checkers > 0)
        pthread_cond_wait(&cache->check_wanted, &cache->lock);
    cache_unlock(cache);
}
