/* What holds for changes to S3 alone, against MinIO. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/ufs/writing.h"

static struct store store;
static struct staged staged;
static struct error err;

static void start(struct ufs_limits limits)
{
    store_create_with(&store, STORE_S3, "--rw", limits, NULL);
}

static bool head_says(const char *name, const char *words)
{
    struct writer head = {0};

    cr_assert_eq(store_request(&(struct store_request){"HEAD", store_url(&store, name)}, &head),
                 200);
    bool is_said = strcasestr((char *)head.data, words);
    writer_free(&head);
    return is_said;
}

Test(change_s3, parts_grow_until_the_largest_object_fits)
{
    start((struct ufs_limits){.parts = {.bytes = PART, .bytes_max = 2 * PART, .count_max = 3}});
    cr_assert_eq(ufs_file_bytes_max(store.ufs), 6 * PART);
    staged_open(&staged, &store, "file");
    staged_write(&staged, 2, 0, 3 * PART);
    wait_until(staged_bytes_sent(&staged) >= 2 * PART);
    staged_write(&staged, 2, 3 * PART, 3 * PART);
    wait_until(staged_bytes_sent(&staged) >= 4 * PART);
    staged_finish(&staged);
    cr_assert(head_says("file", "-3\"") && head_says("file", "type: application/octet-stream"));

    staged_open(&staged, &store, "file");
    staged_write(&staged, 3, 6 * PART, 1);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EFBIG, "31457280");
    staged_close(&staged);
    store_finish(&store);
}

Test(change_s3, a_name_must_be_a_key)
{
    char name[1100];

    start((struct ufs_limits){0});
    cr_assert_eq(ufs_file_bytes_max(store.ufs), 50000 * GIB);
    for (size_t i = 0; i < sizeof name; i++)
        name[i] = i % 200 == 199 ? '/' : 'x';
    size_t room = 1024 - strlen(store_path(&store, "")) - 1;
    name[room] = name[room - 1] = 'x';
    name[room + 1] = '\0';
    assert_error(ufs_check_name(store.ufs, store_path(&store, name), &err), err, -ENAMETOOLONG,
                 "1024");
    name[room] = '\0';
    assert_ok(ufs_check_name(store.ufs, store_path(&store, name), &err), err);
    assert_error(ufs_make_directory(store.ufs, store_path(&store, name), NO_ATTRIBUTES,
                                    &staged.stored, &err),
                 err, -ENAMETOOLONG, "1024");
    assert_error(ufs_check_name(store.ufs, store_path(&store, "\xff"), &err), err, -EILSEQ,
                 "UTF-8");
    store_finish(&store);
}

Test(change_s3, a_move_keeps_the_type_and_metadata)
{
    const size_t sizes[] = {1, 2 * PART + 1};
    char *bytes = calloc(1, sizes[1]);

    start(SMALL_PARTS);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        const struct store_request put = {
            "PUT",
            store_url(&store, "from"),
            bytes,
            sizes[i],
            {"Content-Type: image/png", "x-amz-meta-a: one  two", "x-amz-meta-b: three"}};
        struct writer reply = {0};
        cr_assert_eq(store_request(&put, &reply), 200, "%s", reply.data);
        writer_free(&reply);
        assert_ok(store_move(&store, "from", "to", store_version(&store, "from"),
                             &(struct moving){0}, &err),
                  err);
        cr_assert(head_says("to", "type: image/png") && head_says("to", "meta-a: one  two") &&
                  head_says("to", "meta-b: three"));
    }
    cr_assert(head_says("to", "-3\""));
    free(bytes);
    store_finish(&store);
}

static void meddle(struct store *meddled)
{
    store_put(meddled, "from/changed", 3, 1);
    store_put(meddled, "from/added", 4, 1);
}

Test(change_s3, a_move_deletes_nothing_that_it_has_not_copied)
{
    start(SMALL_PARTS);
    store_put(&store, "from/changed", 2, 1);
    store_put(&store, "from/same", 2, 1);
    assert_ok(store_move(&store, "from", "to", NULL, &(struct moving){.on_arrival = meddle}, &err),
              err);
    cr_assert(store_holds(&store, "from/changed", 3, 1) && store_holds(&store, "from/added", 4, 1));
    cr_assert(store_holds(&store, "to/changed", 2, 1) && !store_has(&store, "from/same"));

    store_put(&store, "from/changed", 2, 1);
    assert_ok(store_move(&store, "from/changed", "file", store_version(&store, "from/changed"),
                         &(struct moving){.on_arrival = meddle}, &err),
              err);
    cr_assert(store_holds(&store, "from/changed", 3, 1) && store_holds(&store, "file", 2, 1));
    store_finish(&store);
}

Test(change_s3, a_directory_of_more_than_a_page_moves)
{
    char name[32];

    start(SMALL_PARTS);
    for (int i = 0; i < 1002; i++) {
        (void)snprintf(name, sizeof name, "from/%d/%d", i % 2, i);
        store_put(&store, name, 2, 1);
    }
    assert_ok(store_move(&store, "from", "to", NULL, &(struct moving){0}, &err), err);
    cr_assert_eq(store_count_keys(&store, "from"), 0);
    cr_assert(store_count_keys(&store, "to/0") == 501 && store_count_keys(&store, "to/1") == 501);
    store_finish(&store);
}

Test(change_s3, a_file_and_a_directory_of_one_name_are_removed_apart)
{
    start(SMALL_PARTS);
    store_put(&store, "name/", 0, 0);
    store_put(&store, "name/inner", 2, 1);
    store_put(&store, "name", 3, 1);
    assert_ok(ufs_remove_file(store.ufs, store_path(&store, "name"), &err), err);
    cr_assert(!store_has(&store, "name") && store_count_keys(&store, "name") == 2);

    store_remove(&store, "name/inner");
    store_put(&store, "name", 3, 1);
    assert_ok(ufs_remove_directory(store.ufs, store_path(&store, "name"), &err), err);
    cr_assert(store_holds(&store, "name", 3, 1) && !store_has(&store, "name/"));
    store_finish(&store);
}

Test(change_s3, a_journal_of_a_later_format_stays_and_a_damaged_one_goes)
{
    const char *journal = path_in(temp_folder(), "journal");

    start(SMALL_PARTS);
    write_file(journal, "WFUJ\2\0", 6);
    assert_error(upload_abort_left(store.ufs, journal, &err), err, -ENXIO, "format 2");
    cr_assert_eq(access(journal, F_OK), 0);
    write_file(journal, "WFUJ\1\0", 6);
    assert_ok(upload_abort_left(store.ufs, journal, &err), err);
    cr_assert_neq(access(journal, F_OK), 0);
    store_finish(&store);
}
