/*
 * Pins that bridge the moment between the reply to an AWAIT and the read that follows it. Without
 * them a full cache would evict the block just then, and fetch it twice. Any thread.
 */
#pragma once

#include "base/loop.h"
#include "cache/cache.h"

struct handover;

/* NULL if out of memory. `timers` outlives it. */
struct handover *handover_create(struct cache *cache, struct loop *timers);

/* Unpins what is left. Not on the loop. NULL is allowed. */
void handover_destroy(struct handover *handover);

/* Takes a pin over, and ends it in a second or two if nobody comes for it. */
void handover_keep(struct handover *handover, const struct block_id *id, struct block *block);

/* The reader has come, and has its own pin by now: ends one that was kept for that block. */
void handover_end(struct handover *handover, const struct block_id *id);
