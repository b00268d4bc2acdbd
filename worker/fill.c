#include "worker/fill.h"

#include <stdlib.h>

#include "base/failures.h"
#include "base/log.h"

struct fill {
    struct fill_order order;
    struct ufs_read read;
    union {
        struct disk_read recall;
        struct disk_write write;
    };
    struct opening *opening; /* once the under-store is asked */
    uint32_t arrived;
    enum provenance from;
    char strings[];
};

static struct supply supply_of(const struct fill *fill)
{
    return (struct supply){fill->from, fill->read.placed_ms};
}

static void note_unheard(const struct file_ref *file, const struct error *err)
{
    char url[FILE_URL_MAX];

    file_url(url, file->store, file->path);
    failures_note(
        &(struct failure){.op = "prefetch", .path = url, .code = err->code, .cause = err->text});
}

static void end(const struct fill_order *order, uint32_t size, struct supply supply,
                const struct error *err)
{
    bool is_heard = cache_fill_end(order->cache, order->block, supply, err);

    if (!is_heard && err->code < 0 && err->code != -ECANCELED)
        note_unheard(order->file, err);
    if (order->ended)
        order->ended(order->arg, size, err->code < 0);
}

/* A block that is dropped on its way to the disk must not turn up there afterwards. */
static bool is_still_held(struct disk_write *write)
{
    const struct fill_order *order = &CONTAINER_OF(write, struct fill, write)->order;

    return cache_holds(order->cache, &order->id);
}

static void written(struct disk_write *write, int result)
{
    struct fill *fill = CONTAINER_OF(write, struct fill, write);

    if (!write->is_urgent)
        fill->order.ended = NULL; /* write_through() has seen to it */
    end(&fill->order, write->size, supply_of(fill), &fill->read.error);
    free(fill);
}

/* Returns whether the disk has taken the fill over. */
static bool write_through(struct fill *fill)
{
    const struct fill_order order = fill->order;
    uint32_t size = fill->arrived;

    if (!order.disk || order.caller_writes || fill->read.error.code < 0)
        return false;
    fill->write = (struct disk_write){.id = order.id,
                                      .size = size,
                                      .data = cache_data(order.cache, order.block),
                                      .is_wanted = is_still_held,
                                      .done = written};

    enum disk_write_answer answer = disk_write(order.disk, &fill->write);
    if (answer == DISK_WRITE_QUEUED && order.ended)
        order.ended(order.arg, size, false);
    return answer != DISK_WRITE_REFUSED;
}

static void bytes_arrived(struct ufs_read *read, const void *bytes, size_t size)
{
    struct fill *fill = CONTAINER_OF(read, struct fill, read);

    fill->arrived += (uint32_t)size;
    cache_fill(fill->order.cache, fill->order.block, bytes, (uint32_t)size, supply_of(fill));
}

static void log_outcome(const struct fill *fill)
{
    log_debug("fill block %u of %s from %s: %s", fill->order.id.index, fill->read.file.path,
              provenance_names[fill->from],
              fill->read.error.code < 0 ? fill->read.error.text : "done");
}

static void read_ended(struct ufs_read *read)
{
    struct fill *fill = CONTAINER_OF(read, struct fill, read);

    log_outcome(fill);
    if (fill->opening)
        opening_let_go(fill->opening);
    if (write_through(fill))
        return;
    end(&fill->order, block_size(&fill->order.id, read->file.size), supply_of(fill), &read->error);
    free(fill);
}

/* A block that the store sends anyway is kept if there is free room. */
static void catch_passing(struct ufs_read *read, uint64_t offset)
{
    const struct fill_order *behind = &CONTAINER_OF(read, struct fill, read)->order;
    struct fill_order order = {.cache = behind->cache,
                               .disk = behind->disk,
                               .id = block_id_at(behind->id.file, offset),
                               .store = behind->store,
                               .file = behind->file};

    if (cache_reserve(order.cache, &order.id, block_size(&order.id, order.file->size), MOTIVE_GUESS,
                      &order.block) == 0)
        fill_start(&order);
}

static void ask_store(struct fill *fill)
{
    fill->from = FROM_ORIGIN;
    fill->read.done = read_ended;
    fill->opening = store_hold(fill->order.store, &fill->read.error);
    if (fill->opening)
        ufs_read(fill->opening->ufs, &fill->read);
    else
        read_ended(&fill->read);
}

/* The under-store gives whatever the other worker has not. */
static void relay_ended(struct ufs_read *read)
{
    struct fill *fill = CONTAINER_OF(read, struct fill, read);

    if (read->error.code == 0 || read->error.code == -ESTALE) {
        read_ended(read);
        return;
    }
    log_outcome(fill);
    read->offset += fill->arrived;
    read->length -= fill->arrived;
    ask_store(fill);
}

static void ask_afar(struct fill *fill)
{
    fill->from = FROM_PEER;
    if (fill->order.relay)
        fill->order.relay->fetch(fill->order.relay, &fill->read);
    else
        ask_store(fill);
}

static void prepare_recall(struct disk_read *recall)
{
    struct fill *fill = CONTAINER_OF(recall, struct fill, recall);

    cache_fill_prepare(fill->order.cache, fill->order.block, recall->size);
}

/* Readers hear of no byte until the whole block has passed its check. */
static void recalled(struct disk_read *recall, bool is_good)
{
    struct fill *fill = CONTAINER_OF(recall, struct fill, recall);

    if (!is_good) {
        ask_afar(fill);
        return;
    }
    log_outcome(fill);
    cache_fill_advance(fill->order.cache, fill->order.block, recall->size, supply_of(fill));
    end(&fill->order, recall->size, supply_of(fill), &fill->read.error);
    free(fill);
}

void fill_start(const struct fill_order *order)
{
    uint32_t size = block_size(&order->id, order->file->size);
    struct fill *fill = malloc(sizeof *fill + file_ref_bytes(order->file));

    if (!fill) {
        struct error err;

        error_no_memory(&err);
        end(order, size, (struct supply){0}, &err);
        return;
    }
    fill->read = (struct ufs_read){
        .file = file_ref_copy(order->file, fill->strings),
        .offset = block_start(&order->id),
        .length = size,
        .progress = bytes_arrived,
        .done = relay_ended,
        .passing = catch_passing,
    };
    fill->order = *order;
    fill->order.file = &fill->read.file;
    fill->opening = NULL;
    fill->arrived = 0;
    fill->from = FROM_DISK;
    fill->recall = (struct disk_read){order->id, size, cache_data(order->cache, order->block),
                                      recalled, prepare_recall};
    if (!order->disk || !disk_read(order->disk, &fill->recall))
        ask_afar(fill);
}
