#include "worker/tiers.h"

#include <errno.h>

#include "worker/fill.h"

static const struct error cannot_keep = {
    -ENOSPC, "no more can be pinned; raise --cache-size, or --disk-cache-size"};

unsigned tiers_holding(struct tiers *tiers, const struct block_id *id)
{
    enum disk_holding on_disk = tiers->disk ? disk_holding(tiers->disk, id) : DISK_ABSENT;
    unsigned holding = (on_disk != DISK_ABSENT ? TIER_DISK : 0) | //
                       (on_disk == DISK_KEPT ? TIER_KEPT : 0);

    if (cache_keeps(tiers->cache, id))
        return holding | TIER_RAM | TIER_KEPT;
    return cache_holds(tiers->cache, id) ? holding | TIER_RAM : holding;
}

void tiers_init(struct tiers *tiers, struct cache *cache, struct disk *disk)
{
    *tiers = (struct tiers){
        cache, disk, disk && disk_stats(disk).keepable_bytes > cache_stats(cache).keepable_bytes};
}

struct tiers_room tiers_room(struct tiers *tiers)
{
    struct cache_stats ram = cache_stats(tiers->cache);

    if (!tiers->is_disk_larger)
        return (struct tiers_room){ram.capacity_bytes, ram.keepable_bytes, ram.kept_bytes};

    struct disk_stats disk = disk_stats(tiers->disk);
    return (struct tiers_room){MAX(disk.loadable_bytes, ram.capacity_bytes), disk.keepable_bytes,
                               disk.kept_bytes + ram.kept_bytes};
}

uint64_t tiers_cost(const struct tiers *tiers, uint32_t size)
{
    return tiers->is_disk_larger ? disk_cost(size) : cache_cost(size);
}

static struct fill_order fill_for(const struct tiers_order *order, struct block *block)
{
    return (struct fill_order){.cache = order->tiers->cache,
                               .disk = order->tiers->disk,
                               .block = block,
                               .id = order->id,
                               .store = order->store,
                               .relay = order->relay,
                               .file = &order->file};
}

static void start_fill(struct cache_request *request, struct block *block)
{
    struct tiers_order *order = CONTAINER_OF(request, struct tiers_order, request);
    struct fill_order fill = fill_for(order, block);

    order->was_fetched = !order->is_on_disk;
    fill.caller_writes = true;
    fill_start(&fill);
}

static bool keeps_on_disk(const struct tiers_order *order)
{
    return order->keep && order->tiers->is_disk_larger;
}

/* RAM stands in for a disk that fails, as far as it can. */
static void written(struct disk_write *write, int result)
{
    struct tiers_order *order = CONTAINER_OF(write, struct tiers_order, write);
    struct cache *cache = order->tiers->cache;
    const struct error *err = NULL;

    if (order->keep && (result < 0 || !write->keep) &&
        ((write->keep && result == -ENOSPC) || cache_keep(cache, order->block) < 0))
        err = &cannot_keep;
    cache_unpin(cache, order->block);
    order->done(order, err);
}

/* A block that is dropped on its way to the disk must not turn up there afterwards. */
static bool is_still_held(struct disk_write *write)
{
    struct tiers_order *order = CONTAINER_OF(write, struct tiers_order, write);

    return write->keep || cache_holds(order->tiers->cache, &order->id);
}

static void get(struct tiers_order *order);

/* The disk would give a block that has changed in RAM a checksum of its own. This drops it. */
static bool has_changed_in_ram(const struct tiers_order *order)
{
    return !order->was_fetched &&
           cache_checksum(order->tiers->cache, order->block, 0, order->request.size, true) == 0;
}

static void arrived(struct cache_request *request, struct block *block, const struct error *err)
{
    struct tiers_order *order = CONTAINER_OF(request, struct tiers_order, request);
    struct disk *disk = order->tiers->disk;

    if (!block) {
        order->done(order, err);
        return;
    }
    order->block = block;
    order->write = (struct disk_write){.id = order->id,
                                       .size = request->size,
                                       .data = cache_data(order->tiers->cache, block),
                                       .is_order = true,
                                       .keep = keeps_on_disk(order),
                                       .is_wanted = is_still_held,
                                       .done = written};

    int rc = disk ? disk_touch(disk, &order->id, order->write.keep) : -ENODEV;
    if (rc != -ENOENT) {
        written(&order->write, rc);
    } else if (has_changed_in_ram(order)) {
        cache_unpin(order->tiers->cache, block);
        get(order);
    } else if (disk_write(disk, &order->write) == DISK_WRITE_REFUSED) {
        written(&order->write, -EIO);
    }
}

static void get(struct tiers_order *order)
{
    uint32_t size = block_size(&order->id, order->file.size);

    order->request =
        (struct cache_request){order->id, size, size, start_fill, arrived, .is_order = true};
    cache_get(order->tiers->cache, &order->request);
}

/* If the copy on the disk proved bad and the origin failed too, the second try says why. */
static void warmed(void *arg, uint32_t size, bool failed)
{
    struct tiers_order *order = arg;

    if (failed)
        get(order);
    else
        order->done(order, NULL);
}

/* For a block that is on the disk, and kept there if that was asked. */
static void warm_if_free(struct tiers_order *order)
{
    struct fill_order fill = fill_for(order, NULL);

    fill.ended = warmed;
    fill.arg = order;
    int rc = cache_reserve(fill.cache, &order->id, block_size(&order->id, order->file.size),
                           MOTIVE_GUESS, &fill.block);
    if (rc == 0)
        fill_start(&fill);
    else if (rc == -EEXIST && cache_holds(fill.cache, &order->id))
        get(order); /* which counts it as used */
    else
        order->done(order, NULL);
}

void tiers_fetch(struct tiers *tiers, struct tiers_order *order)
{
    order->tiers = tiers;
    order->was_fetched = false;

    int rc = tiers->disk ? disk_touch(tiers->disk, &order->id, keeps_on_disk(order)) : -ENOENT;
    order->is_on_disk = rc == 0;
    if (rc == -ENOSPC)
        order->done(order, &cannot_keep);
    else if (order->is_on_disk && order->keep == keeps_on_disk(order))
        warm_if_free(order);
    else
        get(order);
}

void tiers_release(struct tiers *tiers, const struct block_id *id)
{
    cache_release(tiers->cache, id);
    if (tiers->disk)
        disk_release(tiers->disk, id);
}

int tiers_drop(struct tiers *tiers, const struct block_id *id)
{
    if (tiers->is_disk_larger && disk_holding(tiers->disk, id) == DISK_KEPT)
        return -EPERM;

    int rc = cache_drop(tiers->cache, id); /* first, so that a write on its way sees that */
    if (rc == -EPERM || !tiers->disk)
        return rc;
    int disk_rc = disk_drop(tiers->disk, id);
    return disk_rc == -ENOENT ? rc : disk_rc;
}

void tiers_settle(struct tiers *tiers, struct disk_barrier *barrier)
{
    if (tiers->disk)
        disk_settle(tiers->disk, barrier);
    else
        barrier->done(barrier);
}

void tiers_end_replay(struct tiers *tiers)
{
    if (tiers->disk)
        disk_end_replay(tiers->disk);
}
