#include "worker/fetcher.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crew.h"

/* Of the under-stores' 512 transfers, read-ahead may take 320. A directory has only 64 threads. */
#define SLOTS 160U
#define SLOTS_PER_LOCAL_FETCH 4U

#define BYTES_MAX (256 * MIB)
#define SHARE_OF_UNPINNED 4
#define UNPINNED_SHARE_MIN 10 /* of RAM, since pins may lie on disk */

/* Replicas wait for other workers, whose own replicas may be waiting for room here. */
#define REPLICA_SHARE 2

/* While readers hold all the room. */
#define NAP_MS 5
#define PATIENCE_MS 30000

struct fetcher {
    struct fetcher_config config;
    struct relay *_Atomic relay;
    struct crew *napper;
    struct task nap;

    pthread_mutex_t lock; /* over the rest */
    STAILQ_HEAD(, fetch) queue;
    unsigned slots;
    uint64_t bytes, replica_bytes, bytes_max;
    int64_t crowded_ms; /* since when there has been no room; else 0 */
    bool is_pumping, is_napping, is_stopped;
};

static unsigned slots_of(const struct fetch *fetch)
{
    return fetch->order.store->traits->reads_on_threads ? SLOTS_PER_LOCAL_FETCH : 1;
}

static uint64_t replica_bytes_of(const struct fetch *fetch)
{
    return fetch->order.relay ? fetch->block.length : 0;
}

static bool has_room_for(const struct fetcher *fetcher, const struct fetch *fetch)
{
    return fetcher->slots == 0 ||
           (fetcher->slots + slots_of(fetch) <= SLOTS &&
            fetcher->bytes + fetch->block.length <= fetcher->bytes_max &&
            fetcher->replica_bytes + replica_bytes_of(fetch) <= fetcher->bytes_max / REPLICA_SHARE);
}

/* Drops the lock meanwhile. One thread does it for all, so fetches that end at once never nest. */
static void pump(struct fetcher *fetcher)
{
    if (fetcher->is_pumping)
        return;
    fetcher->is_pumping = true;
    for (struct fetch *fetch; !fetcher->is_napping && (fetch = STAILQ_FIRST(&fetcher->queue)) &&
                              has_room_for(fetcher, fetch);) {
        STAILQ_REMOVE_HEAD(&fetcher->queue, link);
        fetcher->slots += slots_of(fetch);
        fetcher->bytes += fetch->block.length;
        fetcher->replica_bytes += replica_bytes_of(fetch);
        pthread_mutex_unlock(&fetcher->lock);
        tiers_fetch(fetcher->config.tiers, &fetch->order);
        pthread_mutex_lock(&fetcher->lock);
    }
    fetcher->is_pumping = false;
}

static void take_nap(struct task *task)
{
    struct fetcher *fetcher = CONTAINER_OF(task, struct fetcher, nap);

    clock_sleep_ms(NAP_MS);
    pthread_mutex_lock(&fetcher->lock);
    fetcher->is_napping = false;
    pump(fetcher);
    pthread_mutex_unlock(&fetcher->lock);
}

/* Under the lock. Returns whether the fetch has gone back to the queue. */
static bool try_again_later(struct fetcher *fetcher, struct fetch *fetch)
{
    if (fetcher->crowded_ms == 0)
        fetcher->crowded_ms = clock_now_ms();
    if (fetcher->is_stopped || clock_now_ms() - fetcher->crowded_ms > PATIENCE_MS)
        return false;
    STAILQ_INSERT_HEAD(&fetcher->queue, fetch, link);
    if (!fetcher->is_napping)
        crew_post(fetcher->napper, &fetcher->nap);
    fetcher->is_napping = true;
    return true;
}

/* An unpin that came while the block was on its way found nothing to release. */
static void release_if_unpinned(const struct fetcher_config *config, struct tiers_order *order)
{
    struct error ignored; /* it stays kept */

    if (order->keep && ledger_has(config->ledger, &order->file, &order->id, &ignored) == 0) {
        tiers_release(config->tiers, &order->id);
        order->keep = false;
    }
}

static void order_ended(struct tiers_order *order, const struct error *err)
{
    struct fetch *fetch = CONTAINER_OF(order, struct fetch, order);
    struct fetcher *fetcher = fetch->fetcher;
    bool is_crowded = err && err->code == -EAGAIN;

    if (!err)
        release_if_unpinned(&fetcher->config, order);
    pthread_mutex_lock(&fetcher->lock);
    fetcher->slots -= slots_of(fetch);
    fetcher->bytes -= fetch->block.length;
    fetcher->replica_bytes -= replica_bytes_of(fetch);
    if (!is_crowded)
        fetcher->crowded_ms = 0;
    bool is_queued = is_crowded && try_again_later(fetcher, fetch);
    pump(fetcher);
    pthread_mutex_unlock(&fetcher->lock);
    if (!is_queued)
        fetch->done(fetch, err);
}

static uint64_t bytes_allowed(const struct fetcher_config *config)
{
    uint64_t pinned = config->ledger ? tiers_room(config->tiers).kept_bytes : 0;
    uint64_t unpinned = MAX(config->ram_bytes - MIN(pinned, config->ram_bytes),
                            config->ram_bytes / UNPINNED_SHARE_MIN);

    return MIN(unpinned / SHARE_OF_UNPINNED, BYTES_MAX);
}

static int prepare(struct fetcher *fetcher, struct fetch *fetch, struct error *err)
{
    const struct fetcher_config *config = &fetcher->config;
    const struct file_ref *file = &fetch->block.file;
    struct tiers_order *order = &fetch->order;

    fetch->fetcher = fetcher;
    *order =
        (struct tiers_order){.store = stores_find(config->stores, file->store, file->path, err),
                             .relay = fetch->block.is_replica ? fetcher->relay : NULL,
                             .file = *file,
                             .id = ledger_id_of(&fetch->block),
                             .done = order_ended};
    if (!order->store)
        return err->code;
    int is_pinned = config->ledger ? ledger_has(config->ledger, file, &order->id, err) : 0;
    order->keep = is_pinned > 0;
    return MIN(is_pinned, 0);
}

void fetcher_add(struct fetcher *fetcher, struct fetch *fetch)
{
    uint64_t bytes_max = bytes_allowed(&fetcher->config);
    struct error err;

    int rc = prepare(fetcher, fetch, &err);
    pthread_mutex_lock(&fetcher->lock);
    if (rc == 0 && fetcher->is_stopped)
        rc = error_set(&err, -ECANCELED, "the worker is stopping");
    if (rc == 0) {
        fetcher->bytes_max = bytes_max;
        STAILQ_INSERT_TAIL(&fetcher->queue, fetch, link);
        pump(fetcher);
    }
    pthread_mutex_unlock(&fetcher->lock);
    if (rc < 0)
        fetch->done(fetch, &err);
}

int fetcher_start(const struct fetcher_config *config, struct fetcher **out, struct error *err)
{
    struct fetcher *fetcher = calloc(1, sizeof *fetcher);

    if (!fetcher)
        return error_no_memory(err);
    fetcher->config = *config;
    fetcher->nap.run = take_nap;
    pthread_mutex_init(&fetcher->lock, NULL);
    STAILQ_INIT(&fetcher->queue);

    int rc = crew_start("warmfs-nap", 1, &fetcher->napper, err);
    if (rc < 0)
        free(fetcher);
    else
        *out = fetcher;
    return rc;
}

void fetcher_stop(struct fetcher *fetcher)
{
    if (!fetcher)
        return;
    pthread_mutex_lock(&fetcher->lock);
    bool was_stopped = fetcher->is_stopped;
    fetcher->is_stopped = true;
    pthread_mutex_unlock(&fetcher->lock);
    if (!was_stopped)
        crew_stop(fetcher->napper);
}

void fetcher_free(struct fetcher *fetcher)
{
    free(fetcher);
}

void fetcher_set_relay(struct fetcher *fetcher, struct relay *relay)
{
    fetcher->relay = relay;
}
