/* Serves the calls about bytes. A reply to READ lies in the arena, pinned by its lease. */
#pragma once

#include "cache/cache.h"
#include "cache/disk.h"
#include "transport/service.h"
#include "worker/relay.h"
#include "worker/stores.h"

struct blocks;

/* `cache`, `disk` and `stores` outlive it. `disk` may be NULL. */
int blocks_start(struct cache *cache, struct disk *disk, struct stores *stores, struct blocks **out,
                 struct error *err);

/* After the cache and the under-stores have stopped. NULL is allowed. */
void blocks_free(struct blocks *blocks);

void blocks_set_relay(struct blocks *blocks, struct relay *relay);

void blocks_read(struct blocks *blocks, struct call *call);
void blocks_load(struct blocks *blocks, struct call *call);
void blocks_prefetch(struct blocks *blocks, struct call *call);
void blocks_lend_seat(struct blocks *blocks, struct call *call);
