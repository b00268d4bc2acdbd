#include "tests/client/replay.h"

#include <stdlib.h>

#include "tests/support/support.h"

#define READ_BYTES (512 * KIB)
#define READERS_MAX 64

struct cursor {
    uint32_t number;
    uint64_t offset;
    uint64_t size;
};

struct ask {
    struct cache_request request;
    struct replay *replay;
    bool is_done;
};

static uint64_t seed_of(const struct fileset *files, uint32_t number)
{
    return (uint64_t)files->name << 32 | number;
}

static uint64_t size_of(const struct fileset *files, uint32_t number)
{
    uint64_t state = ~seed_of(files, number);

    return files->min_bytes + random_next(&state) % (files->max_bytes - files->min_bytes + 1);
}

static struct block_id block_of(const struct fileset *files, uint32_t number, uint64_t offset)
{
    struct file_key key;

    pattern_fill(seed_of(files, number), 0, key.bytes, sizeof key.bytes);
    return block_id_at(key, offset);
}

struct fileset fileset_of(uint32_t name, uint64_t total_bytes, uint64_t min_bytes,
                          uint64_t max_bytes)
{
    struct fileset files = {name, 0, min_bytes, max_bytes};

    for (uint64_t bytes = 0; (bytes += size_of(&files, files.count)) <= total_bytes;)
        files.count++;
    return files;
}

uint64_t fileset_bytes(const struct fileset *files)
{
    uint64_t bytes = 0;

    for (uint32_t number = 0; number < files->count; number++)
        bytes += size_of(files, number);
    return bytes;
}

struct replay replay_start(struct replay_config config)
{
    struct replay replay = {.config = config, .random = 1};
    struct error err;

    replay.config.readers = MAX(config.readers, 1);
    cr_assert_leq(config.readers, READERS_MAX);
    assert_ok(cache_create(&(struct cache_config){config.cache_bytes, config.roster, config.policy},
                           &replay.cache, &err),
              err);
    assert_ok(readahead_create(config.cache_bytes, &replay.readahead, &err), err);
    if (config.roster)
        assert_ok(roster_view_open(&replay.view, cache_region(replay.cache),
                                   cache_take_seat(replay.cache), sizeof *replay.view.seat, &err),
                  err);
    return replay;
}

void replay_end(struct replay *replay)
{
    struct cache_stats stats = cache_stats(replay->cache);

    cr_assert_eq(stats.busy_blocks, 0);
    cr_assert_leq(stats.used_bytes, stats.capacity_bytes);
    readahead_destroy(replay->readahead);
    cache_destroy(replay->cache);
}

static void fill(struct replay *replay, struct block *block, uint32_t size)
{
    replay->fetched_bytes += size;
    cache_fill_advance(replay->cache, block, size, (struct supply){0});
    cache_fill_end(replay->cache, block, (struct supply){0}, NULL);
}

static void on_fill(struct cache_request *request, struct block *block)
{
    fill(CONTAINER_OF(request, struct ask, request)->replay, block, request->size);
}

static void on_done(struct cache_request *request, struct block *block, const struct error *err)
{
    struct ask *ask = CONTAINER_OF(request, struct ask, request);

    ask->is_done = block;
    if (block)
        cache_unpin(ask->replay->cache, block);
}

static void read_piece(struct replay *replay, struct block_id id, uint32_t size, uint32_t length,
                       uint32_t offset)
{
    struct ask ask = {{id, size, size, on_fill, on_done, .offset = offset, .length = length},
                      replay};
    const uint8_t *data;
    int claim = replay->config.roster ? roster_view_claim(&replay->view, &id, size, &data) : -1;

    if (claim >= 0) {
        roster_view_release(&replay->view, claim);
        return;
    }
    if (!cache_get_if_there(replay->cache, &ask.request))
        cache_get(replay->cache, &ask.request);
    if (!ask.is_done)
        cr_assert_fail("a read found no room");
}

static void load_ahead(struct replay *replay, const struct fileset *files,
                       const struct cursor *cursor, uint64_t length)
{
    struct stretch ahead =
        readahead_advise(replay->readahead, seed_of(files, cursor->number), cursor->size,
                         (struct stretch){cursor->offset, length}, replay->now_ms++);

    for (uint64_t at = ahead.offset; at < ahead.offset + ahead.length; at += BLOCK_BYTES) {
        struct block_id id = block_of(files, cursor->number, at);
        uint32_t size = block_size(&id, cursor->size);
        struct block *block;
        int rc = cache_reserve(replay->cache, &id, size, MOTIVE_AHEAD, &block);

        if (rc == 0)
            fill(replay, block, size);
        else if (rc != -EEXIST)
            break;
    }
    if (ahead.length > 0)
        readahead_limit(replay->readahead, cache_stats(replay->cache).ahead_bytes);
}

/* The small files that follow, for as long as there is free room. */
static void guess_neighbours(struct replay *replay, const struct fileset *files, uint32_t number)
{
    for (int rc = 0; rc != -ENOSPC && ++number < files->count;) {
        struct block_id id = block_of(files, number, 0);
        uint32_t size = (uint32_t)size_of(files, number);
        struct block *block;

        rc = cache_reserve(replay->cache, &id, size, MOTIVE_GUESS, &block);
        if (rc == 0)
            fill(replay, block, size);
    }
}

static uint64_t read_on(struct replay *replay, const struct fileset *files, struct cursor *cursor)
{
    struct block_id id = block_of(files, cursor->number, cursor->offset);
    uint32_t length = (uint32_t)MIN(READ_BYTES, cursor->size - cursor->offset);

    uint32_t size = block_size(&id, cursor->size);
    uint32_t offset = (uint32_t)(cursor->offset % BLOCK_BYTES);
    if (!replay->reads_halves)
        read_piece(replay, id, size, length, offset);
    else if (offset < size / 2)
        read_piece(replay, id, size, MIN(length, size / 2 - offset), offset);
    if (replay->config.prefetch && files->max_bytes > BLOCK_BYTES)
        load_ahead(replay, files, cursor, length);
    else if (replay->config.prefetch && random_next(&replay->random) % 1000 == 0)
        guess_neighbours(replay, files, cursor->number);
    cursor->offset += length;
    return length;
}

double replay_files(struct replay *replay, const struct fileset *files, const uint32_t *numbers,
                    size_t count)
{
    struct cursor cursors[READERS_MAX] = {0};
    uint64_t fetched_before = replay->fetched_bytes;
    uint64_t read_bytes = 0;
    size_t begun = 0;

    for (size_t ended = 0; ended < count;) {
        struct cursor *cursor = &cursors[random_next(&replay->random) % replay->config.readers];

        if (cursor->offset == cursor->size && begun < count) {
            *cursor = (struct cursor){numbers[begun], 0, size_of(files, numbers[begun])};
            begun++;
        }
        if (cursor->offset < cursor->size) {
            read_bytes += read_on(replay, files, cursor);
            ended += cursor->offset == cursor->size;
        }
    }
    return 1 - (double)(replay->fetched_bytes - fetched_before) / (double)read_bytes;
}

uint32_t *replay_shuffle(const struct fileset *files, uint64_t seed)
{
    uint32_t *order = calloc(files->count, sizeof *order);

    cr_assert(order);
    for (uint32_t i = 0; i < files->count; i++) {
        uint32_t other = (uint32_t)(random_next(&seed) % (i + 1));

        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

double replay_epoch(struct replay *replay, const struct fileset *files, uint64_t order_seed)
{
    uint32_t *order = replay_shuffle(files, order_seed);
    double hits = replay_files(replay, files, order, files->count);

    free(order);
    return hits;
}

uint64_t replay_cached_bytes(struct replay *replay, const struct fileset *files)
{
    uint64_t bytes = 0;

    for (uint32_t number = 0; number < files->count; number++) {
        for (uint64_t at = 0, size = size_of(files, number); at < size; at += BLOCK_BYTES) {
            struct block_id id = block_of(files, number, at);

            bytes += cache_holds(replay->cache, &id) ? block_size(&id, size) : 0;
        }
    }
    return bytes;
}
