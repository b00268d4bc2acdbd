/* Reads of a cache, and mounts that borrow from it. Block N holds pattern N. */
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

/* Checks that no pin is left. */
void rig_close(struct cache *cache);

/* The bytes from `from` to `to` arrive. */
void rig_fill(struct cache *cache, struct block *block, uint32_t number, uint32_t from,
              uint32_t to);

void rig_fill_whole(struct cache *cache, struct block *block, uint32_t number, uint32_t size);

/* A request that leaves its fill to the test. */
struct asker {
    struct cache_request request;
    struct block *to_fill;
    struct block *block;
    int code;
    _Atomic bool done;
};

struct asker rig_asker(uint32_t number, uint32_t size, uint32_t need);

/* Returns what cache_get() does. */
bool rig_ask(struct cache *cache, struct asker *asker, uint32_t number, uint32_t size,
             uint32_t need);

struct got {
    struct block *block; /* pinned, and with the right bytes; NULL if there was no room */
    bool was_fetched;
};

struct got rig_get(struct cache *cache, uint32_t number, uint32_t size);

/* As that, where there must be room. */
struct block *rig_pin(struct cache *cache, uint32_t number, uint32_t size);

/* As that, and unpins it. Returns whether it had to be fetched. */
bool rig_read(struct cache *cache, uint32_t number, uint32_t size);

bool rig_holds(struct cache *cache, uint32_t number);

uint64_t rig_offset(struct cache *cache, const struct block *block);

#define RIG_CHURNED 200

uint32_t rig_churned_size(uint32_t number);

/* Reads blocks below RIG_CHURNED at random, on any thread. Returns how many were wrong. */
int rig_churn(struct cache *cache, uint64_t *seed);

/* A mount's mapping, with its lock, and its seat. */
struct borrower {
    struct region arena;
    struct roster_seat *seat; /* in the mapping of the worker that lent it */
    struct roster_view view;
};

struct borrower rig_borrow(struct cache *cache);

/* Reads the seat anew. */
int rig_open_view(struct cache *cache, struct borrower *mount, struct error *err);
