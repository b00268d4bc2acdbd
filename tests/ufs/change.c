/* What holds for changes to every kind of under-store, against MinIO and a real directory. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/ufs/writing.h"

#define ON(suite, kind, name)                                       \
    Test(suite, name)                                               \
    {                                                               \
        struct store store;                                         \
        store_create_with(&store, kind, "--rw", SMALL_PARTS, NULL); \
        name(&store);                                               \
        store_finish(&store);                                       \
    }

#define ON_BOTH(name)                      \
    static void name(struct store *store); \
    ON(change_s3, STORE_S3, name)          \
    ON(change_local, STORE_LOCAL, name)    \
    static void name(struct store *store)

static int make_directory(struct store *store, const char *name, struct error *err)
{
    struct stored stored;

    return ufs_make_directory(store->ufs, store_path(store, name), NO_ATTRIBUTES, &stored, err);
}

static bool is_empty_directory(struct store *store, const char *name)
{
    struct found found;
    struct error err;

    return store_stat(store, name, &found, &err) == 0 && S_ISDIR(found.mode) &&
           store_list(store, name, &found, 1, &err) == 0;
}

ON_BOTH(a_file_of_any_size_arrives_under_the_version_of_a_stat)
{
    const uint64_t sizes[] = {0, 1, MIB + 1, PART, PART + 1, 2 * PART};
    struct staged staged;

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        staged_open(&staged, store, "a b+c%20&<\xc3\xa9>?");
        staged_write(&staged, i, 0, sizes[i]);
        staged_finish(&staged);
    }
}

ON_BOTH(parts_go_while_writing_goes_on_and_the_old_file_stays)
{
    struct staged staged;
    struct found found[2];
    struct error err;

    staged_open(&staged, store, "first");
    staged_write(&staged, 2, 0, 2 * PART + 1);
    wait_until(staged_bytes_sent(&staged) >= 2 * PART);
    cr_assert(store_holds(store, "first", 1, 1));
    cr_assert_eq(store_list(store, "", found, 2, &err), 1);
    staged_finish(&staged);
}

ON_BOTH(a_part_that_changes_after_it_has_gone_is_sent_again)
{
    struct staged staged;

    staged_open(&staged, store, "file");
    staged_write(&staged, 2, 0, 3 * PART + 1);
    wait_until(staged_bytes_sent(&staged) >= 3 * PART);
    staged_write(&staged, 3, 0, 100);
    staged_resize(&staged, PART + 7); /* what was sent beyond it must come back as zeros */
    staged_resize(&staged, 3 * PART + 9);
    staged_finish(&staged);
}

ON_BOTH(a_file_may_shrink_to_less_than_what_has_gone)
{
    const uint64_t sizes[] = {0, PART + 1};
    struct staged staged;

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        staged_open(&staged, store, "file");
        staged_write(&staged, 2, 0, 2 * PART + 1);
        wait_until(staged_bytes_sent(&staged) >= 2 * PART);
        staged_resize(&staged, sizes[i]);
        staged_finish(&staged);
    }
}

ON_BOTH(writes_and_truncations_may_race_with_the_parts)
{
    struct staged staged;

    for (uint64_t seed = 0; seed < 4; seed++) {
        uint64_t state = seed;
        staged_open(&staged, store, "file");
        staged_write(&staged, seed, 0, 3 * PART);
        for (int i = 0; i < 40; i++) {
            uint64_t offset = random_next(&state) % (4 * PART);
            if (random_next(&state) % 8 == 0)
                staged_resize(&staged, offset);
            else
                staged_write(&staged, state, offset, random_next(&state) % PART);
        }
        staged_finish(&staged);
    }
}

ON_BOTH(bytes_that_were_never_noted_are_sent)
{
    struct staged staged;

    staged_open(&staged, store, "file");
    cr_assert_eq(pwrite(staged.fd, "unnoted", 7, PART + 3), 7);
    staged_finish(&staged);
}

ON_BOTH(a_local_file_that_is_too_short_publishes_nothing)
{
    struct staged staged;
    struct error err;

    staged_open(&staged, store, "first");
    staged_write(&staged, 2, 0, PART + 1);
    assert_error(upload_publish(staged.upload, PART + 2, NO_ATTRIBUTES, &staged.stored, &err), err,
                 -EIO, "shrunk");
    staged_close(&staged);
    cr_assert(store_holds(store, "first", 1, 1));
}

ON_BOTH(a_file_arrives_although_its_journal_cannot_be_written)
{
    struct staged staged;

    staged_open(&staged, store, "file");
    cr_assert(unlink(path_in(staged.folder, "data")) == 0 && rmdir(staged.folder) == 0);
    staged_write(&staged, 2, 0, PART + 1);
    staged_finish(&staged);
}

ON_BOTH(an_abandoned_upload_leaves_nothing)
{
    struct staged staged;

    staged_open(&staged, store, "file");
    staged_write(&staged, 2, 0, PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    staged_write(&staged, 2, PART, 2 * PART);
    staged_close(&staged);
    cr_assert_not(store_has(store, "file"));
}

ON_BOTH(two_writers_of_one_path_never_mix)
{
    struct staged one, other;
    struct error err;

    staged_open(&one, store, "file");
    staged_open(&other, store, "file");
    staged_write(&one, 2, 0, 2 * PART + 1);
    staged_write(&other, 3, 0, 2 * PART + 1);
    assert_ok(staged_publish(&one, NO_ATTRIBUTES, &err), err);
    cr_assert(store_holds(store, "file", 2, 2 * PART + 1));
    staged_finish(&other);
    staged_close(&one);
    cr_assert_str_neq(one.stored.version, other.stored.version);
}

ON_BOTH(a_stopped_engine_cancels_every_change)
{
    struct staged staged;
    struct error err;

    staged_open(&staged, store, "file");
    ufs_engine_stop(store->engine);
    staged_write(&staged, 2, 0, PART + 1);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -ECANCELED, "file");
    staged_close(&staged);
    assert_error(make_directory(store, "folder", &err), err, -ECANCELED, "folder");
    assert_error(ufs_remove_file(store->ufs, store_path(store, "first"), &err), err, -ECANCELED,
                 "first");
}

ON_BOTH(only_the_present_version_is_confirmed)
{
    const char *version = store_version(store, "first");
    const char *path = store_path(store, "first");
    struct error err;

    assert_ok(ufs_confirm(store->ufs, path, version, &err), err);
    store_put(store, "first", 2, 1);
    assert_error(ufs_confirm(store->ufs, path, version, &err), err, -ESTALE, "changed");
    store_remove(store, "first");
    assert_error(ufs_confirm(store->ufs, path, version, &err), err, -ESTALE, "first");
}

ON_BOTH(a_directory_is_removed_only_when_empty)
{
    const char *path = store_path(store, "folder");
    struct found found;
    struct error err;

    assert_ok(make_directory(store, "folder", &err), err);
    cr_assert(store_has(store, "folder/") && is_empty_directory(store, "folder"));
    assert_ok(make_directory(store, "folder/inner", &err), err);
    assert_error(ufs_remove_directory(store->ufs, path, &err), err, -ENOTEMPTY, "folder");
    assert_ok(ufs_remove_directory(store->ufs, store_path(store, "folder/inner"), &err), err);
    store_put(store, "folder/file", 2, 1);
    assert_error(ufs_remove_directory(store->ufs, path, &err), err, -ENOTEMPTY, "folder");
    store_remove(store, "folder/file");
    for (int again = 0; again < 2; again++)
        assert_ok(ufs_remove_directory(store->ufs, path, &err), err);
    cr_assert_eq(store_stat(store, "folder", &found, &err), -ENOENT);
}

ON_BOTH(a_directory_outlasts_its_last_entry)
{
    struct error err;

    store_put(store, "a/b/file", 2, 1);
    store_put(store, "c/file", 2, 1);
    store_put(store, "d/e/file", 2, 1);
    for (int again = 0; again < 2; again++)
        assert_ok(ufs_remove_file(store->ufs, store_path(store, "a/b/file"), &err), err);
    cr_assert(is_empty_directory(store, "a/b"));
    assert_ok(ufs_remove_directory(store->ufs, store_path(store, "a/b"), &err), err);
    assert_ok(store_move(store, "c/file", "file", store_version(store, "c/file"),
                         &(struct moving){0}, &err),
              err);
    assert_ok(store_move(store, "d/e", "e", NULL, &(struct moving){0}, &err), err);
    cr_assert(is_empty_directory(store, "a") && is_empty_directory(store, "c") &&
              is_empty_directory(store, "d"));
}

ON_BOTH(the_top_outlasts_its_last_entry_and_cannot_be_removed)
{
    struct error err;

    assert_ok(ufs_remove_file(store->ufs, store_path(store, "first"), &err), err);
    assert_error(ufs_remove_directory(store->ufs, store_path(store, ""), &err), err, -EPERM, "top");
    cr_assert(is_empty_directory(store, ""));
}

ON_BOTH(a_file_moves_over_another_and_its_new_version_is_told)
{
    const size_t sizes[] = {0, 1000, 2 * PART + 1};
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        struct moving moving = {.witness = "x+ \xc3\xa9%.tmp"};
        store_put(store, moving.witness, 2, sizes[i]);
        const char *version = store_version(store, moving.witness);
        assert_ok(store_move(store, moving.witness, "first", version, &moving, &err), err);
        cr_assert(store_holds(store, "first", 2, sizes[i]) && !store_has(store, moving.witness));
        cr_assert_str_eq(store_version(store, "first"),
                         moving.copies ? moving.new_version : version);
        cr_assert_eq(moving.witness_was_there, store->kind == STORE_S3);
    }
}

ON_BOTH(a_file_that_has_changed_or_gone_does_not_move)
{
    const char *version = store_version(store, "first");
    struct moving moving = {0};
    struct error err;

    store_put(store, "first", 2, 1);
    assert_error(store_move(store, "first", "to", version, &moving, &err), err, -ESTALE, "changed");
    assert_error(store_move(store, "none", "to", version, &moving, &err), err, -ESTALE, "none");
    cr_assert(moving.arrivals == 0 && !store_has(store, "to") && store_holds(store, "first", 2, 1));
}

ON_BOTH(a_directory_moves_whole_onto_an_empty_one_only)
{
    struct moving moving = {0};
    struct found found;
    struct error err;

    assert_ok(make_directory(store, "from", &err), err);
    assert_ok(make_directory(store, "from/empty", &err), err);
    store_put(store, "from/deep/large", 2, 2 * PART + 1);
    store_put(store, "from/none", 3, 0);
    store_put(store, "from.not", 4, 1);
    assert_ok(make_directory(store, "to", &err), err);
    store_put(store, "to/file", 5, 1);
    assert_error(store_move(store, "from", "to", NULL, &moving, &err), err, -ENOTEMPTY, "to");
    assert_error(store_move(store, "from", "from/in", NULL, &moving, &err), err, -EINVAL, "under");
    assert_error(store_move(store, "no", "other", NULL, &moving, &err), err, -ENOENT, "no");
    store_remove(store, "to/file");

    const char *version = store_version(store, "from/deep/large");
    assert_ok(store_move(store, "from", "to", NULL, &moving, &err), err);
    cr_assert(store_holds(store, "to/deep/large", 2, 2 * PART + 1));
    cr_assert(store_holds(store, "to/none", 3, 0) && store_holds(store, "from.not", 4, 1));
    cr_assert(is_empty_directory(store, "to/empty"));
    cr_assert_eq(store_stat(store, "from", &found, &err), -ENOENT);
    cr_assert_str_eq(moving.below, store->kind == STORE_S3 ? "deep/large" : "");
    cr_assert_str_eq(store_version(store, "to/deep/large"),
                     moving.copies ? moving.new_version : version);
}

ON_BOTH(nothing_outside_the_source_is_changed)
{
    const char *beside = path_in(store->sources.items->prefix, "../beside");
    char name[NAME_LENGTH_MAX + 2] = "";
    struct error err;

    assert_error(ufs_check_name(store->ufs, beside, &err), err, -EACCES, "outside");
    assert_error(ufs_remove_file(store->ufs, "elsewhere", &err), err, -EACCES, "outside");
    memset(name, 'x', NAME_LENGTH_MAX + 1);
    assert_error(make_directory(store, name, &err), err, -ENAMETOOLONG, "at most");
}

Test(change_local, a_source_without_rw_is_not_changed)
{
    struct store store;
    struct error err;

    store_create(&store, STORE_LOCAL);
    assert_error(ufs_remove_file(store.ufs, store_path(&store, "first"), &err), err, -EROFS,
                 "read-only");
    cr_assert(store_has(&store, "first"));
    store_finish(&store);
}
