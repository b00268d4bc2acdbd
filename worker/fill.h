/* Fetches one block into the arena: from an under-store, or first from another worker. */
#pragma once

#include "cache/cache.h"
#include "worker/relay.h"
#include "worker/stores.h"

/* All of it is copied. */
struct fill_order {
    struct cache *cache;
    struct block *block; /* new, and the caller's to fill */
    struct block_id id;
    struct store *store;
    struct relay *relay; /* NULL unless it is a replica */
    const struct file_ref *file;
    /* If not NULL, called once the fill has ended either way: any thread, perhaps at once. */
    void (*ended)(void *arg, uint32_t size, bool failed);
    void *arg;
};

/* Whatever happens, the cache hears how the fill ended. */
void fill_start(const struct fill_order *order);
