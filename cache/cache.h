/*
 * Blocks in RAM under a hard limit. A block is filled once, from its start, by whoever missed it
 * first; others wait only until the bytes that they need have arrived. Pinned blocks stay in place.
 *
 * Any thread may call anything, and nothing waits unless it says so. Callbacks run without the
 * cache's lock, on whichever thread made them due, and may call the cache.
 *
 * With a file or an estate the blocks outlast the process, however it ends. They then count as
 * there, but the first request for each waits until it has been checked, and is a miss if it fails.
 */
#pragma once

#include <sys/queue.h>

#include "base/estate.h"
#include "base/provenance.h"
#include "base/region.h"
#include "cache/block_id.h"
#include "cache/policy.h"
#include "cache/roster_view.h"

struct cache;
struct block;

struct cache_config {
    uint64_t bytes; /* at least BLOCK_BYTES */
    bool shareable; /* other processes must be able to map it, as they can one that lasts */
    const struct policy_ops *policy;
    uint64_t reserve_bytes; /* committed at the start, and not as it fills */
    const char *file;       /* on tmpfs or hugetlbfs, to hold the arena; or NULL */
    struct estate *estate;  /* holds it if no file does */
    bool checks_lazily;     /* only the recovered blocks that are asked for */
    /* Optional: a kept block has proved damaged, and is gone. */
    void (*lost_kept)(void *owner);
    void *owner;
};

/* How a fill comes by its bytes. The cache only passes this on to those who wait for them. */
struct supply {
    enum provenance from;
    int64_t placed_ms; /* when its wait for a transfer ended; 0 if it had none */
};

/* The reader fills in the first part and keeps the request alive until `done`. */
struct cache_request {
    struct block_id id;
    uint32_t size; /* of the block */
    uint32_t need; /* how many bytes from the block's start must have arrived; at least 1 */
    /* The block is new, and this reader must start its fill. `done` follows from that. */
    void (*fill)(struct cache_request *request, struct block *block);
    /* Exactly once: with a pinned block, or with an error that lasts for the call. */
    void (*done)(struct cache_request *request, struct block *block, const struct error *err);
    bool repeated; /* the same read has asked before, so this is neither a hit nor a miss */
    bool is_order; /* a user's, and no read. Without room it fails with -EAGAIN, and never waits */
    /* What the reader takes, by which the policy follows a pass over the block. */
    uint32_t offset, length;

    /* For `done`. They stay zeroed if it did not have to wait for these. */
    int64_t room_wait_ns;
    struct supply supply;

    SLIST_ENTRY(cache_request) waiting_link;
    STAILQ_ENTRY(cache_request) parked_link;
    int64_t parked_ns;
};

struct cache_stats {
    uint64_t capacity_bytes;
    uint64_t used_bytes;
    uint64_t blocks;
    uint64_t busy_blocks; /* pinned by a reader or a fill; a user's pin only keeps */
    uint64_t filling_blocks;
    uint64_t hits;   /* requests whose bytes were there */
    uint64_t misses; /* requests that had to wait */
    uint64_t evictions;
    uint64_t filled_bytes;
    uint64_t refilled_bytes;       /* of blocks that had been evicted; see refills.h */
    struct roster_reads by_roster; /* by other processes' mounts; these are among the hits */
    struct roster_reads by_shims;  /* and so are these */
    uint64_t kept_bytes;           /* this and the next are sums of cache_cost() */
    uint64_t keepable_bytes;
    uint64_t ahead_bytes;      /* how far readers may load ahead just now, all together */
    uint64_t seats;            /* at the roster, taken */
    uint64_t recovered_blocks; /* from an earlier process */
    uint64_t unchecked_blocks; /* of those */
    uint64_t damaged_blocks;   /* found not to match their checksums */
    uint64_t holds;            /* blocks and seats that wait for an earlier process's mounts */
};

int cache_create(const struct cache_config *config, struct cache **out, struct error *err);

/* Once no block is pinned. NULL is allowed. */
void cache_destroy(struct cache *cache);

const struct region *cache_region(const struct cache *cache);

/* For readers in this process, until cache_destroy(). NULL if the arena is private. */
const struct roster_view *cache_roster(const struct cache *cache);

/*
 * Gets a block for a reader. If pins leave no room for it, the request is parked until they do, in
 * order of arrival. If it is or may come to be, the result is true, and the caller sees to
 * cache_expire().
 */
bool cache_get(struct cache *cache, struct cache_request *request);

/* As cache_get() if the bytes are there. If not it returns false, and does nothing at all. */
bool cache_get_if_there(struct cache *cache, struct cache_request *request);

void cache_unpin(struct cache *cache, struct block *block);

/* Gives parked requests another try, and fails those parked before `before_ms` with -ENOBUFS.
 * Returns whether any are left, or may yet come. */
bool cache_expire(struct cache *cache, int64_t before_ms);

/* Fails parked requests, and from now on every request for a new or unchecked block, with
 * -ECANCELED. Loans stay on record for the next process. It waits for checks; not in a callback. */
void cache_stop(struct cache *cache);

/*
 * Adds a block that nobody waits for yet; the caller must fill it. -EEXIST if it is there or on its
 * way, and -ENOSPC if there is no room or a reader is waiting for room.
 */
int cache_reserve(struct cache *cache, const struct block_id *id, uint32_t size, enum motive motive,
                  struct block **out);

/* Whether the block is there or on its way. */
bool cache_knows(struct cache *cache, const struct block_id *id);

/* Whether the whole block is there. Asking does not count as using it. */
bool cache_holds(struct cache *cache, const struct block_id *id);

/* The room that a block of this size takes. */
uint64_t cache_cost(uint32_t size);

/* Exempts a whole, pinned block from eviction until cache_release(). -ENOSPC if that would leave
 * readers too little. */
int cache_keep(struct cache *cache, struct block *block);
void cache_release(struct cache *cache, const struct block_id *id);
bool cache_keeps(struct cache *cache, const struct block_id *id);

/* Frees a block: at once, or when its readers let go. -ENOENT, or -EPERM if it is kept. */
int cache_drop(struct cache *cache, const struct block_id *id);

/* Of a block that is pinned or being filled. */
uint8_t *cache_data(const struct cache *cache, const struct block *block);

/*
 * Another process is to read a pinned block in place. That is put on record until its last pin
 * ends, so that no later worker reuses the space meanwhile. False if it cannot be: the bytes must
 * be copied.
 */
bool cache_lend(struct cache *cache, struct block *block);

/*
 * For bytes of a pinned block that have arrived; see checksum.h. Where it can, it goes by the sums
 * that were taken as they did, and reads whole parts only if it `looks_again`. 0 if it finds that
 * the block has changed since, which is then dropped.
 */
uint64_t cache_checksum(struct cache *cache, struct block *block, uint32_t offset, uint32_t length,
                        bool looks_again);

/* Copies the block's next `size` bytes into place. It may wait for the kernel to give memory. */
void cache_fill(struct cache *cache, struct block *block, const void *bytes, uint32_t size,
                struct supply supply);

/* The steps before and after that copy, for a filler that puts the bytes in place itself. */
void cache_fill_prepare(struct cache *cache, const struct block *block, uint32_t size);
void cache_fill_advance(struct cache *cache, struct block *block, uint32_t size,
                        struct supply supply);

/* Ends a fill. `err` says why if bytes are missing; the block is then dropped. Returns whether any
 * request has been given that error. */
bool cache_fill_end(struct cache *cache, struct block *block, struct supply supply,
                    const struct error *err);

struct cache_stats cache_stats(struct cache *cache);

/* For a mount that maps the arena; see roster.h. NULL if there is no roster, or no free seat. */
struct roster_seat *cache_take_seat(struct cache *cache);
void cache_give_seat(struct cache *cache, struct roster_seat *seat);
