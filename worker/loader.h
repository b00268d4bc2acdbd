/*
 * Fetches blocks that nobody waits for yet. Ranges take turns, a block each. Fills in flight are
 * limited in number and to a share of the cache, which leaves room and connections for readers.
 * It acts on advice, and drops what has no room; fetcher.h acts on orders, which wait for room.
 */
#pragma once

#include "worker/fill.h"

struct loader;

/* Ranges that go only into free room, and whose end is reported. */
struct load_group {
    _Atomic unsigned holds;  /* starts at 1, for its maker, who gives that up when all are added */
    _Atomic bool fell_short; /* a range found no room, or its fetch failed */
    void (*done)(struct load_group *group); /* any thread */
};

void load_group_let_go(struct load_group *group);

/* NULL if out of memory. `disk` may be NULL. */
struct loader *loader_create(struct cache *cache, struct disk *disk);

/* After the cache and the under-stores have stopped. NULL is allowed. */
void loader_destroy(struct loader *loader);

/* Any thread; never waits. It is advice: with a full queue or no room, the range is dropped.
 * `relay` and `group` may be NULL. */
void loader_add(struct loader *loader, struct store *store, struct relay *relay,
                const struct range *range, struct load_group *group);
