#include "worker/tiers.h"

#include <errno.h>

#include "worker/fill.h"

unsigned tiers_holding(struct tiers *tiers, const struct block_id *id)
{
    if (cache_keeps(tiers->cache, id))
        return TIER_RAM | TIER_KEPT;
    return cache_holds(tiers->cache, id) ? TIER_RAM : 0;
}

struct tiers_room tiers_room(struct tiers *tiers)
{
    struct cache_stats stats = cache_stats(tiers->cache);

    return (struct tiers_room){stats.capacity_bytes, stats.keepable_bytes, stats.kept_bytes};
}

uint64_t tiers_cost(const struct tiers *tiers, uint32_t size)
{
    return cache_cost(size);
}

static void start_fill(struct cache_request *request, struct block *block)
{
    struct tiers_order *order = CONTAINER_OF(request, struct tiers_order, request);

    order->was_fetched = true;
    fill_start(&(struct fill_order){.cache = order->tiers->cache,
                                    .block = block,
                                    .id = order->id,
                                    .store = order->store,
                                    .relay = order->relay,
                                    .file = &order->file});
}

static void arrived(struct cache_request *request, struct block *block, const struct error *err)
{
    static const struct error full = {-ENOSPC, "no more can be pinned; raise --cache-size"};
    struct tiers_order *order = CONTAINER_OF(request, struct tiers_order, request);

    if (block && order->keep && cache_keep(order->tiers->cache, block) < 0)
        err = &full;
    if (block)
        cache_unpin(order->tiers->cache, block);
    order->done(order, err);
}

void tiers_fetch(struct tiers *tiers, struct tiers_order *order)
{
    uint32_t size = block_size(&order->id, order->file.size);

    order->tiers = tiers;
    order->was_fetched = false;
    order->request =
        (struct cache_request){order->id, size, size, start_fill, arrived, .is_order = true};
    cache_get(tiers->cache, &order->request);
}

void tiers_release(struct tiers *tiers, const struct block_id *id)
{
    cache_release(tiers->cache, id);
}

int tiers_drop(struct tiers *tiers, const struct block_id *id)
{
    return cache_drop(tiers->cache, id);
}
