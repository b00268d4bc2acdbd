/* The metrics of a worker's tiers. */
#include "base/metrics.h"
#include "worker/tiers.h"

static void put_tier(struct sheet *sheet, enum provenance tier, uint64_t capacity_bytes,
                     uint64_t used_bytes, uint64_t evicted)
{
    static const struct metric capacity = {"warmfs_cache_capacity_bytes", METRIC_GAUGE,
                                           "What a tier can hold."};
    static const struct metric used = {"warmfs_cache_used_bytes", METRIC_GAUGE,
                                       "What a tier holds."};
    static const struct metric evictions = {"warmfs_cache_evictions_total", METRIC_COUNTER,
                                            "Blocks that had to make room."};
    const char *const *labels = LABELS("tier", provenance_names[tier]);

    sheet_put_count(sheet, &capacity, labels, capacity_bytes);
    sheet_put_count(sheet, &used, labels, used_bytes);
    sheet_put_count(sheet, &evictions, labels, evicted);
}

void tiers_collect(struct tiers *tiers, struct sheet *sheet)
{
    static const struct metric filled = {"warmfs_cache_filled_bytes_total", METRIC_COUNTER,
                                         "Bytes brought into RAM."};
    static const struct metric refilled = {"warmfs_cache_refilled_bytes_total", METRIC_COUNTER,
                                           "Bytes brought into RAM again after an eviction."};
    static const struct metric disk_errors = {"warmfs_disk_errors_total", METRIC_COUNTER,
                                              "Faults of the disk cache."};
    static const struct metric recovered = {"warmfs_cache_recovered_blocks", METRIC_GAUGE,
                                            "Blocks that were in RAM from before the start."};
    static const struct metric damaged = {"warmfs_cache_damaged_blocks_total", METRIC_COUNTER,
                                          "Blocks in RAM that did not match their checksums."};
    const struct cache_stats ram = cache_stats(tiers->cache);
    const struct disk_stats disk = tiers->disk ? disk_stats(tiers->disk) : (struct disk_stats){0};

    metrics_put_memory(sheet, "cache", ram.used_bytes, ram.capacity_bytes);
    put_tier(sheet, FROM_RAM, ram.capacity_bytes, ram.used_bytes, ram.evictions);
    if (tiers->disk)
        put_tier(sheet, FROM_DISK, disk.capacity_bytes, disk.used_bytes, disk.evictions);
    sheet_put_count(sheet, &filled, NULL, ram.filled_bytes);
    sheet_put_count(sheet, &refilled, NULL, ram.refilled_bytes);
    sheet_put_count(sheet, &recovered, NULL, ram.recovered_blocks);
    sheet_put_count(sheet, &damaged, NULL, ram.damaged_blocks);
    sheet_put_count(sheet, &disk_errors, NULL, disk.errors);

    /* Reads by the roster make no call, so the server cannot count them. */
    tier_counts_put(
        sheet, &(struct tier_counts){.hits[FROM_RAM] = ram.by_roster.hits + ram.by_shims.hits,
                                     .bytes[FROM_RAM] = ram.by_roster.bytes + ram.by_shims.bytes});
}
