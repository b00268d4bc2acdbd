#include "worker/worker.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/memory.h"
#include "base/metrics.h"
#include "base/units.h"
#include "transport/pattern.h"
#include "transport/reply.h"
#include "worker/blocks.h"
#include "worker/listings.h"
#include "worker/resident.h"
#include "worker/steward.h"
#include "worker/tiers.h"

/* In less, replicas' fills could leave no room for those that other workers' replicas wait for. */
#define RELAYING_CACHE_BYTES_MIN (8 * BLOCK_BYTES)

#define DISK_BACKLOG_SHARE_OF_CACHE 8
#define DISK_BACKLOG_BYTES_MAX GIB

struct worker {
    struct service service;
    struct collector collector;
    struct identity identity;
    struct stores stores;
    struct cache *cache;
    struct disk *disk;
    struct tiers tiers;
    struct blocks *blocks;
    struct listings *listings;
    struct steward *steward;
};

static void resolve(struct worker *worker, struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    uint8_t memory[OFFER_BYTES_MAX];
    struct writer reply = writer_over(memory, sizeof memory);
    struct place place;

    if (!place_get(&body, &place)) {
        reply_malformed(call, "RESOLVE");
        return;
    }
    const struct store *store = stores_resolve(&worker->stores, &place, &call->error);
    if (!store) {
        call_fail(call);
        return;
    }
    const struct offer offer = store_offer(store);
    offer_put(&reply, &offer);
    reply_copy(call, &reply);
}

static void identify(const struct worker *worker, struct call *call)
{
    uint8_t memory[IDENTITY_BYTES_MAX];
    struct writer reply = writer_over(memory, sizeof memory);

    identity_put(&reply, &worker->identity);
    reply_copy(call, &reply);
}

static void describe_disk(struct info *info, struct disk_stats disk)
{
    info_add(info, "disk_capacity_bytes", disk.capacity_bytes);
    info_add(info, "disk_used_bytes", disk.used_bytes);
    info_add(info, "disk_kept_bytes", disk.kept_bytes);
    info_add(info, "disk_blocks", disk.blocks);
    info_add(info, "disk_hits", disk.hits);
    info_add(info, "disk_read_bytes", disk.read_bytes);
    info_add(info, "disk_written_bytes", disk.written_bytes);
    info_add(info, "disk_queued_bytes", disk.queued_bytes);
    info_add(info, "disk_skipped_writes", disk.skipped_writes);
    info_add(info, "disk_evictions", disk.evictions);
    info_add(info, "disk_errors", disk.errors);
    info_add(info, "disk_failed_folders", disk.failed_folders);
}

static void describe_origin(struct info *info, struct ufs_counters origin)
{
    info_add(info, "origin_requests", origin.requests);
    info_add(info, "origin_retries", origin.retries);
    info_add(info, "origin_bytes", origin.bytes);
    info_add(info, "origin_raced_bytes", origin.raced_bytes);
    info_add(info, "origin_throttled", origin.throttled);
    info_add(info, "origin_denied", origin.denied);
    info_add(info, "origin_errors", origin.errors);
    info_add(info, "origin_in_flight", origin.in_flight);
    info_add(info, "origin_first_byte_ns", origin.first_byte_ns);
    info_add(info, "origin_first_bytes", origin.first_bytes);
}

static void describe(struct worker *worker, struct call *call)
{
    struct cache_stats cache = cache_stats(worker->cache);
    struct info info = {.version = WARMFS_VERSION};
    uint8_t memory[INFO_BYTES_MAX];
    struct writer reply = writer_over(memory, sizeof memory);

    info_add(&info, "capacity_bytes", cache.capacity_bytes);
    info_add(&info, "used_bytes", cache.used_bytes);
    info_add(&info, "blocks", cache.blocks);
    info_add(&info, "busy_blocks", cache.busy_blocks);
    info_add(&info, "pinned_bytes", steward_pinned_bytes(worker->steward));
    info_add(&info, "filling_blocks", cache.filling_blocks);
    info_add(&info, "hits", cache.hits);
    info_add(&info, "misses", cache.misses);
    info_add(&info, "evictions", cache.evictions);
    info_add(&info, "filled_bytes", cache.filled_bytes);
    info_add(&info, "refilled_bytes", cache.refilled_bytes);
    info_add(&info, "roster_seats", cache.seats);
    info_add(&info, "shim_hits", cache.by_shims.hits);
    info_add(&info, "shim_bytes", cache.by_shims.bytes);
    info_add(&info, "recovered_blocks", cache.recovered_blocks);
    info_add(&info, "unchecked_blocks", cache.unchecked_blocks);
    info_add(&info, "damaged_blocks", cache.damaged_blocks);
    info_add(&info, "held_for_old_mounts", cache.holds);
    describe_origin(&info, ufs_engine_counters(worker->stores.engine));
    if (worker->disk)
        describe_disk(&info, disk_stats(worker->disk));
    info_put(&reply, &info);
    reply_copy(call, &reply);
}

static void submit(struct service *service, struct call *call)
{
    struct worker *worker = CONTAINER_OF(service, struct worker, service);

    switch (call->op) {
    case OP_RESOLVE:
        resolve(worker, call);
        break;
    case OP_STAT:
    case OP_LIST:
        listings_query(worker->listings, call);
        break;
    case OP_DOUBT:
        listings_doubt(worker->listings, call);
        break;
    case OP_READ:
        blocks_read(worker->blocks, call);
        break;
    case OP_PREFETCH:
        blocks_prefetch(worker->blocks, call);
        break;
    case OP_LOAD:
        blocks_load(worker->blocks, call);
        break;
    case OP_RESIDENT:
        resident_answer(&worker->tiers, call);
        break;
    case OP_ROOM:
    case OP_SURVEY:
    case OP_FETCH:
    case OP_PIN:
    case OP_UNPIN:
    case OP_FREE:
    case OP_SETTLE:
        steward_submit(worker->steward, call);
        break;
    case OP_SEAT:
        blocks_lend_seat(worker->blocks, call);
        break;
    case OP_INFO:
        describe(worker, call);
        break;
    case OP_IDENTIFY:
        identify(worker, call);
        break;
    case OP_PATTERN:
        pattern_answer(call);
        break;
    default:
        error_set(&call->error, -ENOSYS, "warmfs " WARMFS_VERSION " has no call %u", call->op);
        call_fail(call);
    }
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    tiers_collect(&CONTAINER_OF(collector, struct worker, collector)->tiers, sheet);
}

static bool is_in_ram(void *cache, const struct block_id *id)
{
    return cache_holds(cache, id);
}

static void restore_pins(void *worker)
{
    steward_note_sources(((struct worker *)worker)->steward);
}

static int start_cache(struct worker *worker, const struct worker_config *config, struct error *err)
{
    const struct cache_config cache = {.bytes = config->cache_bytes,
                                       .shareable = config->shares_arena,
                                       .policy = config->eviction == EVICTION_LRU ? &policy_lru
                                                                                  : &policy_auto,
                                       .reserve_bytes = config->reserve_bytes,
                                       .file = config->arena_file,
                                       .estate = config->estate,
                                       .lost_kept = restore_pins,
                                       .owner = worker};

    return cache_create(&cache, &worker->cache, err);
}

static int start_tiers(struct worker *worker, const struct worker_config *config, struct error *err)
{
    struct disk_config disk = config->disk;

    disk.backlog_bytes =
        MIN(config->cache_bytes / DISK_BACKLOG_SHARE_OF_CACHE, DISK_BACKLOG_BYTES_MAX);
    disk.is_in_ram = is_in_ram;
    disk.arg = worker->cache;
    if (disk.folder_count > 0 && disk_start(&disk, &worker->disk, err) < 0)
        return err->code;
    tiers_init(&worker->tiers, worker->cache, worker->disk);
    return 0;
}

int worker_start(const struct worker_config *config, struct worker **out, struct error *err)
{
    const struct stores_config stores = {config->cache_bytes / 2, config->pins_dir,
                                         estate_is_inherited(config->estate), config->is_lasting};
    const struct namespace_config names = {config->state_dir, false, config->estate,
                                           config->is_lasting};
    uint64_t allowed_bytes = memory_allowed_bytes();

    if (config->cache_bytes > allowed_bytes)
        return error_set(err, -ENOMEM,
                         "a cache of %s is more than the %s of memory that this process may use; "
                         "lower --cache-size",
                         units_size(config->cache_bytes).text, units_size(allowed_bytes).text);

    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return error_no_memory(err);
    worker->service.submit = submit;
    worker->identity = (struct identity){config->id, .capacity_bytes = config->cache_bytes};

    int rc = getentropy(&worker->identity.instance, sizeof worker->identity.instance) == 0
                 ? start_cache(worker, config, err)
                 : error_sys(err, -errno, "cannot get random bytes");
    if (rc == 0)
        rc = start_tiers(worker, config, err);
    if (rc == 0)
        rc = stores_start(&worker->stores, &stores, err);
    if (rc == 0)
        rc = worker_set_sources(worker, config->sources, err);
    if (rc == 0)
        rc = blocks_start(worker->cache, worker->disk, &worker->stores, &worker->blocks, err);
    if (rc == 0)
        rc = listings_start(&worker->stores, &names, &worker->listings, err);
    if (rc == 0)
        rc = steward_start(&(struct steward_config){&worker->tiers, &worker->stores,
                                                    config->cache_bytes, config->pins_dir,
                                                    stores.is_heir},
                           &worker->steward, err);
    if (rc < 0) {
        worker_stop(worker);
        worker_free(worker);
        return rc;
    }
    metrics_register(&worker->collector, collect);
    *out = worker;
    return 0;
}

void worker_stop(struct worker *worker)
{
    if (!worker)
        return;
    if (worker->cache)
        cache_stop(worker->cache);
    stores_stop(&worker->stores);
    disk_stop(worker->disk);
    steward_stop(worker->steward);
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    metrics_unregister(&worker->collector);
    steward_free(worker->steward);
    listings_free(worker->listings);
    blocks_free(worker->blocks);
    stores_close(&worker->stores);
    disk_free(worker->disk);
    cache_destroy(worker->cache);
    free(worker);
}

int worker_set_sources(struct worker *worker, const struct sources *sources, struct error *err)
{
    int rc = stores_serve(&worker->stores, sources->items, sources->count, true, err);

    steward_note_sources(worker->steward);
    return rc;
}

int worker_add_source(struct worker *worker, const struct source *source, struct error *err)
{
    return stores_serve(&worker->stores, source, 1, false, err);
}

void worker_set_relay(struct worker *worker, struct relay *relay)
{
    if (worker->identity.capacity_bytes < RELAYING_CACHE_BYTES_MIN)
        return;
    blocks_set_relay(worker->blocks, relay);
    steward_set_relay(worker->steward, relay);
}

uint64_t worker_origin_bytes(const struct worker *worker)
{
    return ufs_engine_counters(worker->stores.engine).bytes;
}

struct identity worker_identity(const struct worker *worker)
{
    return worker->identity;
}

struct service *worker_service(struct worker *worker)
{
    return &worker->service;
}

const struct region *worker_arena(const struct worker *worker)
{
    return cache_region(worker->cache);
}

const struct roster_view *worker_roster(const struct worker *worker)
{
    return cache_roster(worker->cache);
}
