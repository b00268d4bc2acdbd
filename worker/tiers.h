/*
 * A worker's tiers as the one place that users steer: what is where, and orders to fetch, keep and
 * drop blocks. A block that a user has pinned is "kept". Any thread.
 */
#pragma once

#include "cache/cache.h"
#include "cache/disk.h"
#include "worker/relay.h"
#include "worker/stores.h"

struct tiers {
    struct cache *cache;
    struct disk *disk;   /* NULL if there is none */
    bool is_disk_larger; /* so that blocks are kept there */
};

void tiers_init(struct tiers *tiers, struct cache *cache, struct disk *disk);

/* Bits. */
enum tier {
    TIER_RAM = 1,
    TIER_DISK = 2,
    TIER_KEPT = 4, /* with either: it is never evicted from there */
};

/* Which tiers hold the whole block; 0 if none does. Asking does not count as using it. */
unsigned tiers_holding(struct tiers *tiers, const struct block_id *id);

/* All are sums of tiers_cost(). */
struct tiers_room {
    uint64_t load_bytes; /* how much can be resident at once, with what is kept */
    uint64_t keep_bytes; /* how much can be kept, which leaves room for readers */
    uint64_t kept_bytes;
};

struct tiers_room tiers_room(struct tiers *tiers);

void tiers_collect(struct tiers *tiers, struct sheet *sheet);

/* The room that a block of this size takes. */
uint64_t tiers_cost(const struct tiers *tiers, uint32_t size);

/* The caller fills in the first part, and keeps it and the file's strings alive until `done`. */
struct tiers_order {
    struct store *store;
    struct relay *relay; /* NULL unless it is a replica */
    struct file_ref file;
    struct block_id id;
    bool keep;
    /*
     * Exactly once, on any thread, perhaps at once; it must not block. `err` is NULL if the block
     * is resident, and kept if that was asked. -ENOSPC: no more can be kept. -EAGAIN: readers hold
     * all the room just now.
     */
    void (*done)(struct tiers_order *order, const struct error *err);

    bool was_fetched; /* for `done`: it was not resident, nor on its way */

    struct tiers *tiers;
    struct cache_request request;
    struct block *block;
    struct disk_write write;
    bool is_on_disk;
};

/*
 * Makes a block resident, in place of whatever is idlest; one that is resident counts as just used.
 * It never waits. Each order in flight holds a block of RAM and a transfer, so the caller bounds
 * them. With a disk, it ends once the block is there, unless the disk fails; a block that is there
 * already is read only into free RAM.
 */
void tiers_fetch(struct tiers *tiers, struct tiers_order *order);

/* The block may be evicted again. Keeps are not counted: one release undoes any number. */
void tiers_release(struct tiers *tiers, const struct block_id *id);

/* Drops a block from every tier. -ENOENT if none holds it, and -EPERM if it is kept. */
int tiers_drop(struct tiers *tiers, const struct block_id *id);

/* Calls back once the orders that have ended would outlast a crash. Any thread, perhaps at once. */
void tiers_settle(struct tiers *tiers, struct disk_barrier *barrier);

/* The disk spares what was kept before the start until this says that it has been ordered again. */
void tiers_end_replay(struct tiers *tiers);
