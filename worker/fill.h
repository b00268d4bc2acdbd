/*
 * Fetches one block into the arena: from the disk, else from another worker, else from an
 * under-store. What did not come from the disk is written to it. The fill lasts until then, which
 * holds the block in place; its readers are answered as its bytes arrive.
 */
#pragma once

#include "cache/cache.h"
#include "cache/disk.h"
#include "worker/relay.h"
#include "worker/stores.h"

/* All of it is copied. */
struct fill_order {
    struct cache *cache;
    struct disk *disk;   /* may be NULL */
    struct block *block; /* new, and the caller's to fill */
    struct block_id id;
    struct store *store;
    struct relay *relay; /* NULL unless it is a replica */
    const struct file_ref *file;
    bool caller_writes; /* it to the disk */
    /*
     * If not NULL, called once the block has come or failed: any thread, perhaps at once. While the
     * disk's backlog is full that waits for the write, so the caller's bound on fills bounds those
     * blocks too, and a disk that keeps nearly up with the origin gets every block.
     */
    void (*ended)(void *arg, uint32_t size, bool failed);
    void *arg;
};

/* Whatever happens, the cache hears how the fill ended. */
void fill_start(const struct fill_order *order);
