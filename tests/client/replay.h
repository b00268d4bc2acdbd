/*
 * Replays reads through the real cache and the real read-ahead, as a mount and its worker would.
 * Fills end at once and write nothing, so a large cache costs no memory unless it has a roster.
 */
#pragma once

#include "cache/cache.h"
#include "cache/roster_view.h"
#include "client/readahead.h"

struct replay_config {
    uint64_t cache_bytes;
    const struct policy_ops *policy;
    unsigned readers; /* of different files, in turns; 0 is 1 */
    bool prefetch;
    bool roster;
};

struct replay {
    struct replay_config config;
    struct cache *cache;
    struct readahead *readahead;
    struct roster_view view;
    uint64_t random;
    uint64_t fetched_bytes;
    int64_t now_ms;
    bool reads_halves; /* only the first half of each block, as when columns are left out */
};

/* Files whose sizes are spread evenly from `min_bytes` to `max_bytes`. */
struct fileset {
    uint32_t name;
    uint32_t count;
    uint64_t min_bytes, max_bytes;
};

struct fileset fileset_of(uint32_t name, uint64_t total_bytes, uint64_t min_bytes,
                          uint64_t max_bytes);
uint64_t fileset_bytes(const struct fileset *files);

/* The numbers of all the files, from the heap. */
uint32_t *replay_shuffle(const struct fileset *files, uint64_t seed);

struct replay replay_start(struct replay_config config);
void replay_end(struct replay *replay);

/* Each of these returns the share of the bytes read that it did not fetch; waste counts against it.
 */
double replay_files(struct replay *replay, const struct fileset *files, const uint32_t *numbers,
                    size_t count);
double replay_epoch(struct replay *replay, const struct fileset *files, uint64_t order_seed);

uint64_t replay_cached_bytes(struct replay *replay, const struct fileset *files);
