#include "worker/fill.h"

#include <stdlib.h>

#include "base/log.h"

struct fill {
    struct fill_order order;
    struct ufs_read read;
    char strings[];
};

static void end(const struct fill_order *order, uint32_t size, const struct error *err)
{
    cache_fill_end(order->cache, order->block, err);
    if (order->ended)
        order->ended(order->arg, size, err->code < 0);
}

static void bytes_arrived(struct ufs_read *read, const void *bytes, size_t size)
{
    struct fill *fill = CONTAINER_OF(read, struct fill, read);

    cache_fill_advance(fill->order.cache, fill->order.block, (uint32_t)size);
}

static void read_ended(struct ufs_read *read)
{
    struct fill *fill = CONTAINER_OF(read, struct fill, read);

    if (read->error.code < 0)
        log_debug("fetch block %u of %s: %s", fill->order.id.index, read->file.path,
                  read->error.text);
    end(&fill->order, (uint32_t)read->length, &read->error);
    free(fill);
}

/* A block that the store sends anyway is kept if there is free room. */
static void catch_passing(struct ufs_read *read, uint64_t offset)
{
    const struct fill_order *behind = &CONTAINER_OF(read, struct fill, read)->order;
    struct fill_order order = {.cache = behind->cache,
                               .id = block_id_at(behind->id.file, offset),
                               .ufs = behind->ufs,
                               .file = behind->file};

    if (cache_reserve(order.cache, &order.id, block_size(&order.id, order.file->size), false,
                      &order.block) == 0)
        fill_start(&order);
}

void fill_start(const struct fill_order *order)
{
    uint32_t size = block_size(&order->id, order->file->size);
    struct fill *fill = malloc(sizeof *fill + file_ref_bytes(order->file));

    if (!fill) {
        struct error err;

        error_no_memory(&err);
        end(order, size, &err);
        return;
    }
    fill->read = (struct ufs_read){
        .file = file_ref_copy(order->file, fill->strings),
        .offset = block_start(&order->id),
        .length = size,
        .buffer = cache_data(order->cache, order->block),
        .progress = bytes_arrived,
        .done = read_ended,
        .passing = catch_passing,
    };
    fill->order = *order;
    fill->order.file = &fill->read.file;
    ufs_read(order->ufs, &fill->read);
}
