/* What holds on every kind of under-store, against real servers and a real directory. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/ufs/store.h"

#define ON(suite, kind, name)       \
    Test(suite, name)               \
    {                               \
        struct store store;         \
        store_create(&store, kind); \
        name(&store);               \
        store_finish(&store);       \
    }

#define ON_EVERY_STORE(name)               \
    static void name(struct store *store); \
    ON(s3, STORE_S3, name)                 \
    ON(html, STORE_HTML, name)             \
    ON(json, STORE_JSON, name)             \
    ON(apache, STORE_APACHE, name)         \
    ON(python, STORE_PYTHON, name)         \
    ON(local, STORE_LOCAL, name)           \
    static void name(struct store *store)

ON_EVERY_STORE(stat_and_list_agree)
{
    struct found listed[4];
    struct found found;
    struct error err;

    store_put(store, "empty", 2, 0);
    store_put(store, "folder/deep/file", 3, 10);
    store_put(store, "large", 4, 1234567);
    cr_assert_eq(store_list(store, "", listed, 4, &err), 4);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(store_stat(store, listed[i].name, &found, &err), err);
        cr_assert_str_eq(found.name, listed[i].name);
        cr_assert_str_eq(found.version, listed[i].version);
        cr_assert(found.size == listed[i].size && found.mode == listed[i].mode);
    }
    cr_assert(S_ISREG(listed[0].mode) && listed[0].size == 0);
    cr_assert(S_ISDIR(listed[2].mode) && listed[3].size == 1234567);
    assert_ok(store_stat(store, "", &found, &err), err);
    cr_assert(S_ISDIR(found.mode));
}

ON_EVERY_STORE(what_is_not_there_is_enoent)
{
    struct found found;
    struct error err;

    assert_error(store_stat(store, "firs", &found, &err), err, -ENOENT, "firs");
    assert_error(store_stat(store, "no/such", &found, &err), err, -ENOENT, "no/such");
    assert_error(store_list(store, "none", &found, 1, &err), err, -ENOENT, "none");
}

ON_EVERY_STORE(any_range_reads_back)
{
    const uint64_t size = BLOCK_BYTES + 1;
    const uint64_t ranges[][2] = {{0, size},        {0, 1},           {1, size - 1},
                                  {BLOCK_BYTES, 1}, {0, BLOCK_BYTES}, {77, 0}};
    struct found file;
    struct error err;

    store_put(store, "file", 5, size);
    assert_ok(store_stat(store, "file", &file, &err), err);
    uint64_t bytes = size;
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
        assert_ok(store_read(store, "file", &file, 5, ranges[i][0], ranges[i][1], &err), err);
        bytes += ranges[i][1];
    }
    assert_ok(store_read(store, "file", &file, 5, 0, size, &err), err);
    cr_assert_eq(ufs_engine_counters(store->engine).bytes, bytes);
    assert_error(store_read(store, "file", &file, 5, size, 1, &err), err, -EIO, "beyond the end");
}

ON_EVERY_STORE(a_changed_or_removed_file_is_stale)
{
    struct found old;
    struct found new;
    struct error err;

    store_put(store, "file", 6, 5000);
    assert_ok(store_stat(store, "file", &old, &err), err);
    store_put(store, "file", 7, 5000);
    assert_error(store_read(store, "file", &old, 6, 10, 100, &err), err, -ESTALE, "changed");
    assert_ok(store_stat(store, "file", &new, &err), err);
    assert_ok(store_read(store, "file", &new, 7, 10, 100, &err), err);
    store_put(store, "file", 8, 5);
    assert_error(store_read(store, "file", &new, 7, 10, 100, &err), err, -ESTALE, "changed");
    store_remove(store, "file");
    assert_error(store_read(store, "file", &new, 7, 0, 5000, &err), err, -ESTALE, "file");
}

ON_EVERY_STORE(names_are_text)
{
    const char *const names[] = {
        "100% x", "a b",  "a&amp;b",          "a+b", "a:b", "h#x", "q?x=1", "%41",
        "<i>\"'", "~(*)", "\xc3\xa9t\xc3\xa9"};
    struct found listed[2];
    struct found found;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *path = path_in(names[i], "%s", names[i]);
        store_put(store, path, i, 20);
        assert_ok(store_stat(store, names[i], &found, &err), err);
        cr_assert(S_ISDIR(found.mode));
        cr_assert_eq(store_list(store, names[i], listed, 2, &err), 1, "%s", names[i]);
        cr_assert_str_eq(listed[0].name, names[i]);
        assert_ok(store_read(store, path, listed, i, 0, 20, &err), err);
    }
    cr_assert_eq(store_list(store, "", listed, 2, &err), ARRAY_SIZE(names) + 1);
}

ON_EVERY_STORE(a_folder_of_several_pages_is_listed_and_read_at_once)
{
    const size_t count = 1100;
    struct found *listed = calloc(count, sizeof *listed);
    struct reading *readings = calloc(count, sizeof *readings);
    struct error err;

    for (size_t i = 0; i < count; i++)
        store_put(store, path_in("many", "%04zu", i), i, 10);
    cr_assert_eq(store_list(store, "many", listed, count, &err), (int)count);
    for (size_t i = 0; i < count; i++)
        reading_start(&readings[i], store, path_in("many", "%s", listed[i].name), &listed[i], i, 0,
                      10);
    for (size_t i = 0; i < count; i++)
        assert_ok(reading_finish(&readings[i], &err), err);
    free(listed);
    free(readings);
}

ON_EVERY_STORE(nothing_outside_the_prefix_is_served_or_after_a_stop)
{
    struct found found;
    struct error err;

    assert_error(store_stat(store, "../other", &found, &err), err, -EACCES, "outside the source");
    ufs_engine_stop(store->engine);
    assert_error(store_stat(store, "first", &found, &err), err, -ECANCELED, "shutting down");
}
