/* Caches that outlast their process, and mounts that outlast their worker. Block N holds pattern N.
 */
#pragma once

#include "cache/cache.h"
#include "cache/roster_view.h"
#include "cache/vault_layout.h"
#include "tests/support/support.h"

static inline struct block_id numbered(uint32_t number)
{
    return (struct block_id){{{(uint8_t)number, (uint8_t)(number >> 8), (uint8_t)(number >> 16)}},
                             number};
}

struct cache *rig_open(const struct cache_config *config);

/* The bytes from `from` to `to` arrive. */
void rig_fill(struct cache *cache, struct block *block, uint32_t number, uint32_t from,
              uint32_t to);

struct got {
    struct block *block; /* pinned, and with the right bytes; NULL if there was no room */
    bool was_fetched;
};

struct got rig_get(struct cache *cache, uint32_t number, uint32_t size);

/* As that, and unpins it. Returns whether it had to be fetched. */
bool rig_read(struct cache *cache, uint32_t number, uint32_t size);

bool rig_holds(struct cache *cache, uint32_t number);

uint64_t rig_offset(struct cache *cache, const struct block *block);

/* A mount's mapping, with its lock, and its seat. */
struct borrower {
    struct region arena;
    struct roster_seat *seat; /* in the mapping of the worker that lent it */
    struct roster_view view;
};

struct borrower rig_borrow(struct cache *cache);
