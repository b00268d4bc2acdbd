/* What the cache's own files share. */
#pragma once

#include <pthread.h>

#include "base/waits.h"
#include "cache/arena.h"
#include "cache/cache.h"
#include "cache/runway.h"

STAILQ_HEAD(request_queue, cache_request);
SLIST_HEAD(waiting_requests, cache_request);

/* A block or a seat that a mount from before the restart may be using. */
struct hold {
    uint32_t since;      /* the generation */
    struct block *block; /* pinned; NULL for a seat */
    struct roster_seat *seat;
};

struct cache {
    struct vault vault;   /* zeroed if the arena ends with the process */
    struct region region; /* up to the roster's end; the vault's, if there is one */
    uint64_t capacity;
    struct runway *runway; /* NULL if the region is private */
    bool checks_lazily;
    void (*lost_kept)(void *owner);
    void *owner;

    pthread_mutex_t lock; /* guards all below, and every block */
    struct arena *arena;
    struct roster *roster;   /* or NULL */
    struct records *records; /* NULL, or the next */
    struct records table;
    struct request_queue parked;
    bool resuming; /* a thread is in cache_resume_parked() */
    bool stopped;
    uint64_t busy_blocks;
    uint64_t filling_blocks;
    uint64_t hits;
    uint64_t misses;

    /* Doomed blocks that only a claim holds, so one at most for each. Nothing announces its end. */
    struct block_id *stragglers;
    size_t straggler_count, straggler_room;

    /* What an earlier process has left. */
    struct request_queue to_check; /* each is the first to want its block */
    pthread_cond_t check_wanted;   /* or a checker has ended */
    unsigned checkers;             /* threads that run */
    unsigned checks;               /* queued or under way */
    uint64_t recovered_blocks;
    uint64_t damaged_blocks;
    struct hold *holds; /* the earliest generation first */
    size_t hold_count;
};

static inline void cache_lock(struct cache *cache)
{
    waits_lock(&cache->lock, WAIT_CACHE_LOCK);
}

static inline void cache_unlock(struct cache *cache)
{
    pthread_mutex_unlock(&cache->lock);
}

static inline void cache_pin_locked(struct cache *cache, struct block *block)
{
    if (block->pins++ == 0)
        cache->busy_blocks++;
}

/* cache.c */

/* Under the lock. Lists the block on the roster, if it may be. */
void cache_post(struct cache *cache, struct block *block);

/* These two are called under the lock, and drop it around callbacks. */
void cache_unpin_locked(struct cache *cache, struct block *block);
void cache_resume_parked(struct cache *cache);

void cache_complete_all(struct cache_request *first, struct block *block, struct supply supply,
                        const struct error *err);

/* cache_orders.c */

uint64_t cache_keepable_bytes(const struct cache *cache);

/* Under the lock. Drops a doomed or damaged block, unless somebody is reading it. */
void cache_drop_unpinned(struct cache *cache, struct block *block);

/* Under the lock, before a look at what is there. Drops those whose readers have let go. */
void cache_drop_stragglers(struct cache *cache);

/* cache_sums.c. These need a pin, and no lock. */

/* Keeps the sums of the parts that end after `from` and by `to`, and records a block that is whole.
 */
void cache_sum_arrivals(struct cache *cache, struct block *block, uint32_t from, uint32_t to);

/* Whether a recovered block is what its record says. */
bool cache_passes_check(struct cache *cache, struct block *block);

/* cache_recovery.c */

/* Makes the arena, of what the vault holds. */
int cache_recover(struct cache *cache, struct arena_config *arena, struct error *err);

/* Under the lock. Ends the holds of mounts that have gone, or every hold once it has stopped. */
void cache_end_holds(struct cache *cache);

/* cache_checks.c */

int cache_start_checkers(struct cache *cache, struct error *err);

/* Once it has stopped. Requests that wait for a check are answered first. */
void cache_await_checkers(struct cache *cache);

/* Under the lock: the request waits for this unchecked block. */
void cache_want_check(struct cache *cache, struct block *block, struct cache_request *request);
