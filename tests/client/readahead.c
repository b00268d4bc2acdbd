#include "client/readahead.h"

#include "base/file_ref.h"
#include "tests/support/support.h"

#define FILE_BYTES (100 * GIB)
#define READ_BYTES (128 * KIB)

struct reader_at {
    uint64_t ino;
    uint64_t offset;
    uint64_t loaded_end;
};

static struct readahead *readahead_of(uint64_t cache_bytes)
{
    struct readahead *state = NULL;
    struct error err;

    assert_ok(readahead_create(cache_bytes, &state, &err), err);
    return state;
}

/* Returns how far ahead of the reader has been loaded. */
static uint64_t read_on(struct readahead *state, struct reader_at *reader, uint64_t bytes,
                        int64_t now_ms)
{
    for (uint64_t end = reader->offset + bytes; reader->offset < end;
         reader->offset += READ_BYTES) {
        struct stretch advice = readahead_advise(
            state, reader->ino, FILE_BYTES, (struct stretch){reader->offset, READ_BYTES}, now_ms);
        if (advice.length == 0)
            continue;
        cr_assert(advice.offset % BLOCK_BYTES == 0 && advice.offset >= reader->loaded_end);
        reader->loaded_end = advice.offset + advice.length;
        cr_assert_leq(reader->loaded_end, FILE_BYTES);
    }
    return reader->loaded_end - MIN(reader->offset, reader->loaded_end);
}

Test(readahead, the_window_grows_with_the_run_up_to_its_limit_and_the_end)
{
    struct readahead *state = readahead_of(64 * GIB);
    struct reader_at reader = {2};
    struct reader_at near_end = {2, FILE_BYTES - 64 * MIB};

    cr_assert_eq(read_on(state, &reader, 256 * KIB, 0), 0, "a look at a header loads nothing");
    cr_assert_geq(read_on(state, &reader, 4 * MIB, 0), 32 * MIB);
    cr_assert_eq(read_on(state, &reader, GIB - reader.offset, 0), 256 * MIB);
    cr_assert_eq(read_on(state, &near_end, 32 * MIB, 0), 32 * MIB);
    readahead_destroy(state);
}

Test(readahead, random_reads_load_nothing)
{
    struct readahead *state = readahead_of(64 * GIB);
    uint64_t random = 1;
    uint64_t loaded = 0;

    for (int i = 0; i < 10000; i++) {
        struct stretch read = {BLOCK_BYTES + random_next(&random) % (10 * GIB), READ_BYTES};
        loaded += readahead_advise(state, 2, FILE_BYTES, read, 0).length;
    }
    cr_assert_eq(loaded, 0);
    readahead_destroy(state);
}

Test(readahead, readers_of_one_file_share_a_quarter_of_the_cache_while_they_read)
{
    struct readahead *state = readahead_of(256 * MIB);
    struct reader_at readers[] = {{2, 0}, {2, GIB}, {2, 2 * GIB}, {2, 3 * GIB}};

    for (int round = 0; round < 200; round++)
        for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
            read_on(state, &readers[i], MIB, 0);
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
        cr_assert_eq(read_on(state, &readers[i], 0, 0), 16 * MIB);
    cr_assert_eq(read_on(state, &readers[0], 4 * MIB, 60000), 64 * MIB);
    readahead_destroy(state);
}
