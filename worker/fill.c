#include "worker/fill.h"

#include <stdlib.h>

#include "base/log.h"

struct fill {
    struct fill_order order;
    struct ufs_read read;
    char strings[];
};

size_t file_ref_bytes(const struct file_ref *file)
{
    return strlen(file->store) + strlen(file->path) + strlen(file->version) + 3;
}

static const char *keep(char **room, const char *text)
{
    size_t size = strlen(text) + 1;
    const char *copy = memcpy(*room, text, size);

    *room += size;
    return copy;
}

struct file_ref file_ref_copy(const struct file_ref *file, char *room)
{
    struct file_ref copy = *file;

    copy.store = keep(&room, file->store);
    copy.path = keep(&room, file->path);
    copy.version = keep(&room, file->version);
    return copy;
}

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
    };
    fill->order = *order;
    fill->order.file = &fill->read.file;
    ufs_read(order->ufs, &fill->read);
}
