#include "worker/loader.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define QUEUED_MAX 4096
#define FILLS_MAX 320 /* of the under-stores' 512 transfers */
#define FILL_BYTES_MAX (256 * MIB)
#define FILL_SHARE_OF_CACHE 4

struct load {
    struct loader *loader;
    struct load_group *group;
    _Atomic unsigned holds; /* one while it is queued, and one for each fill */
    struct store *store;
    struct relay *relay;
    struct file_ref file;
    struct file_key key;
    uint64_t next; /* in the block to fetch next */
    uint64_t end;
    STAILQ_ENTRY(load) link;
    char strings[];
};

struct loader {
    struct cache *cache;
    struct disk *disk;
    uint64_t fill_bytes_max;
    pthread_mutex_t lock; /* guards all below */
    STAILQ_HEAD(, load) queue;
    unsigned queued;
    unsigned fills;
    uint64_t fill_bytes;
    bool pumping; /* a thread is in pump() */
};

struct loader *loader_create(struct cache *cache, struct disk *disk)
{
    struct loader *loader = calloc(1, sizeof *loader);

    if (!loader)
        return NULL;
    loader->cache = cache;
    loader->disk = disk;
    loader->fill_bytes_max =
        MIN(cache_stats(cache).capacity_bytes / FILL_SHARE_OF_CACHE, FILL_BYTES_MAX);
    pthread_mutex_init(&loader->lock, NULL);
    STAILQ_INIT(&loader->queue);
    return loader;
}

void loader_destroy(struct loader *loader)
{
    assert(!loader || (loader->fills == 0 && loader->queued == 0));
    free(loader);
}

static void pump(struct loader *loader);

void load_group_let_go(struct load_group *group)
{
    if (group && --group->holds == 0)
        group->done(group);
}

static void fall_short(struct load_group *group)
{
    if (group)
        group->fell_short = true;
}

/* Without the lock. */
static void let_go(struct load *load)
{
    if (--load->holds == 0) {
        load_group_let_go(load->group);
        free(load);
    }
}

static void fill_ended(void *arg, uint32_t size, bool failed)
{
    struct load *load = arg;
    struct loader *loader = load->loader;

    if (failed)
        fall_short(load->group);
    let_go(load);
    pthread_mutex_lock(&loader->lock);
    loader->fills--;
    loader->fill_bytes -= size;
    pump(loader);
    pthread_mutex_unlock(&loader->lock);
}

/* Sees to the load's next block, without the lock meanwhile. Returns whether to go on with it. */
static bool advance(struct loader *loader, struct load *load)
{
    struct fill_order order = {
        .cache = loader->cache,
        .disk = loader->disk,
        .id = block_id_at(load->key, load->next),
        .store = load->store,
        .relay = load->relay,
        .file = &load->file,
        .ended = fill_ended,
        .arg = load,
    };
    uint32_t size = block_size(&order.id, load->file.size);
    int rc = cache_reserve(loader->cache, &order.id, size,
                           load->group ? MOTIVE_GUESS : MOTIVE_AHEAD, &order.block);

    if (rc < 0 && rc != -EEXIST)
        fall_short(load->group);
    if (rc == 0) {
        load->holds++;
        loader->fills++;
        loader->fill_bytes += size;
        pthread_mutex_unlock(&loader->lock);
        fill_start(&order);
        pthread_mutex_lock(&loader->lock);
    }
    load->next = block_start(&order.id) + size;
    return (rc == 0 || rc == -EEXIST) && load->next < load->end;
}

/* One thread does it for all, so fills that end at once never nest. */
static void pump(struct loader *loader)
{
    if (loader->pumping)
        return;
    loader->pumping = true;
    while (!STAILQ_EMPTY(&loader->queue) && loader->fills < FILLS_MAX &&
           loader->fill_bytes < loader->fill_bytes_max) {
        struct load *load = STAILQ_FIRST(&loader->queue);

        STAILQ_REMOVE_HEAD(&loader->queue, link);
        if (advance(loader, load)) {
            STAILQ_INSERT_TAIL(&loader->queue, load, link);
        } else {
            loader->queued--;
            pthread_mutex_unlock(&loader->lock);
            let_go(load);
            pthread_mutex_lock(&loader->lock);
        }
    }
    loader->pumping = false;
}

void loader_add(struct loader *loader, struct store *store, struct relay *relay,
                const struct range *range, struct load_group *group)
{
    struct load *load = malloc(sizeof *load + file_ref_bytes(&range->file));

    if (!load) {
        fall_short(group);
        return;
    }
    load->loader = loader;
    load->group = group;
    load->holds = 1;
    load->store = store;
    load->relay = relay;
    load->file = file_ref_copy(&range->file, load->strings);
    load->key = file_key_of(&range->file);
    load->next = range->offset;
    load->end = range->offset + range->length;

    pthread_mutex_lock(&loader->lock);
    if (loader->queued < QUEUED_MAX) {
        loader->queued++;
        if (group)
            group->holds++;
        STAILQ_INSERT_TAIL(&loader->queue, load, link);
        pump(loader);
    } else {
        fall_short(group);
        free(load);
    }
    pthread_mutex_unlock(&loader->lock);
}
