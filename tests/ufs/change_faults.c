/* Changes to MinIO through a relay that adds the faults which MinIO will not produce. */
#include <string.h>
#include <unistd.h>

#include "tests/ufs/relay.h"
#include "tests/ufs/writing.h"

#define ERROR(code) "<?xml version=\"1.0\"?>\n<Error><Code>" code "</Code></Error>"
#define REFUSE(times, status, code) HARM_ANSWER, times, status, ERROR(code)
#define DENY REFUSE(0, "403 Forbidden", "AccessDenied")

/* A method, and words that tell the request from others. */
#define BEGINNING "POST", "uploads="
#define COMPLETION "POST", "uploadId="
#define PART_NUMBER(number) "PUT", "partNumber=" #number "&"
#define COPYING "PUT", "x-amz-copy-source"

static struct store store;
static struct staged staged;
static struct error err;

static void start_with(struct rule *rules, struct ufs_limits limits)
{
    store_create_with(&store, STORE_S3, "--rw", limits, relay_start(rules));
}

static void start(struct rule *rules)
{
    start_with(rules, SMALL_PARTS);
}

static void finish(void)
{
    store_finish(&store);
    relay_stop();
}

static void stage(const char *name, uint64_t size)
{
    staged_open(&staged, &store, name);
    staged_write(&staged, 2, 0, size);
}

Test(change_faults, every_step_of_an_upload_outlasts_a_passing_fault)
{
    struct rule rules[] = {{BEGINNING, REFUSE(1, "500 Oops", "InternalError")},
                           {PART_NUMBER(1), REFUSE(1, "503 Busy", "SlowDown")},
                           {PART_NUMBER(2), HARM_LOSE_REPLY, 1},
                           {COMPLETION, REFUSE(1, "200 OK", "InternalError")},
                           {COMPLETION, HARM_ANSWER, 1, "200 OK", "  "},
                           {0}};

    start(rules);
    stage("file", PART + 1);
    staged_finish(&staged);
    cr_assert(rules[0].seen == 2 && rules[1].seen == 2 && rules[2].seen == 2 && rules[3].seen == 3);
    finish();
}

Test(change_faults, a_completion_that_fails_under_a_200_publishes_nothing)
{
    struct rule rules[] = {{COMPLETION, REFUSE(0, "200 OK", "EntityTooLarge")}, {0}};

    start(rules);
    stage("first", PART + 1);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EFBIG, "200 EntityTooLarge");
    staged_close(&staged);
    cr_assert(store_holds(&store, "first", 1, 1));
    finish();
}

Test(change_faults, spaces_and_a_slow_body_are_progress)
{
    struct rule rules[] = {{"PUT", "partNumber=1&", HARM_CRAWL},
                           {COMPLETION, HARM_TRICKLE, 1, NULL, ERROR("InternalError")},
                           {0}};

    /* Each takes longer than the deadline. */
    start_with(rules,
               (struct ufs_limits){.deadline_ms = RELAY_SLOW_MS - 500, .parts.bytes = 50 * MIB});
    stage("file", 50 * MIB + 1);
    staged_finish(&staged);
    cr_assert_eq(rules[1].seen, 2);
    finish();
}

Test(change_faults, a_completion_whose_reply_is_lost_is_not_sent_all_over_again)
{
    struct rule rules[] = {{BEGINNING}, {COMPLETION, HARM_LOSE_REPLY, 1}, {0}};

    start(rules);
    stage("file", PART + 1);
    staged_finish(&staged);
    cr_assert(rules[0].seen == 1 && rules[1].seen == 2);
    finish();
}

Test(change_faults, the_object_of_another_writer_is_not_taken_for_a_lost_completion)
{
    struct rule rules[] = {{COMPLETION, REFUSE(1, "404 Not Found", "NoSuchUpload")}, {0}};

    start(rules);
    store_put(&store, "file", 3, PART + 1);
    stage("file", PART + 1);
    staged_finish(&staged);
    finish();
}

/* As AWS may answer, if the key has been deleted since the upload began. */
Test(change_faults, a_completion_that_leaves_no_object_is_no_success)
{
    struct rule rules[] = {{COMPLETION, HARM_ANSWER, 1, "200 OK",
                            "<CompleteMultipartUploadResult><ETag>x-2</ETag>"
                            "</CompleteMultipartUploadResult>"},
                           {0}};

    start(rules);
    stage("file", PART + 1);
    staged_finish(&staged);
    finish();
}

Test(change_faults, a_body_that_is_corrupted_on_the_way_is_refused_and_sent_again)
{
    struct rule rules[] = {{PART_NUMBER(1), HARM_CORRUPT, 2},
                           {"PUT", "/small", HARM_CORRUPT, 1},
                           {"PUT", "/first", HARM_CORRUPT},
                           {0}};

    start(rules);
    stage("large", PART + 1);
    staged_finish(&staged);
    stage("small", 10);
    staged_finish(&staged);
    cr_assert(rules[0].seen == 3 && rules[1].seen == 2);
    stage("first", 10);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EIO, "BadDigest");
    staged_close(&staged);
    cr_assert(store_holds(&store, "first", 1, 1));
    finish();
}

Test(change_faults, an_old_attempt_of_a_part_that_lands_last_does_not_get_into_the_file)
{
    struct rule rules[] = {{BEGINNING}, {PART_NUMBER(1), HARM_DELAY, 1}, {0}};

    start(rules);
    stage("file", PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    staged_write(&staged, 3, 0, 100);
    staged_finish(&staged);
    cr_assert_eq(rules[0].seen, 2);
    finish();
}

Test(change_faults, an_attempt_that_is_given_up_is_not_delivered_when_the_network_heals)
{
    struct rule rules[] = {{"PUT", "/file", HARM_STALL, 1}, {0}};

    start_with(rules, (struct ufs_limits){.deadline_ms = 9000});
    stage("file", 400 * KIB); /* more than the relay's window, and less than our socket takes */
    staged_finish(&staged);
    store_put(&store, "file", 3, 1);
    relay_release();
    wait_until(rules[0].ended == 1);
    cr_assert(store_holds(&store, "file", 3, 1));
    finish();
}

Test(change_faults, a_part_that_changes_while_its_reply_is_awaited_is_sent_again)
{
    struct rule rules[] = {{PART_NUMBER(1), HARM_HOLD}, {0}};

    start(rules);
    stage("file", PART + 1);
    wait_until(rules[0].seen == 1);
    upload_note_write(staged.upload, 0, 1); /* the bytes still match their checksum */
    relay_release();
    staged_finish(&staged);
    cr_assert_eq(rules[0].seen, 2);
    finish();
}

Test(change_faults, a_file_that_has_its_size_first_is_sent_in_large_parts_from_the_start)
{
    struct rule rules[] = {{PART_NUMBER(1)}, {0}};

    start_with(rules, (struct ufs_limits){.parts = {PART, .bytes_max = 2 * PART, .count_max = 2}});
    staged_open(&staged, &store, "file");
    upload_free(staged.upload);
    cr_assert_eq(ftruncate(staged.fd, 2 * PART + 1), 0);
    const struct upload_config config = {store_path(&store, "file"), staged.fd, staged.journal};
    assert_ok(upload_create(store.ufs, &config, &staged.upload, &err), err);
    staged_write(&staged, 2, 0, 2 * PART);
    wait_until(staged_bytes_sent(&staged) >= PART);
    staged_finish(&staged);
    cr_assert_eq(rules[0].seen, 1);
    finish();
}

Test(change_faults, a_writer_that_roams_sends_no_part_more_than_twice)
{
    struct rule rules[] = {{PART_NUMBER(1)}, {0}};

    start(rules);
    stage("file", PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    for (uint64_t seed = 0; seed < 20; seed++)
        staged_write(&staged, seed, 0, PART);
    staged_finish(&staged);
    cr_assert_eq(rules[0].seen, 2);
    finish();
}

Test(change_faults, parts_that_hang_hold_up_neither_other_files_nor_their_own_end)
{
    struct rule rules[] = {{"PUT", "/stuck", HARM_HOLD}, {0}};
    struct staged stuck;

    start_with(rules,
               (struct ufs_limits){.deadline_ms = FOREVER_MS, .parts = {PART, .in_flight = 2}});
    staged_open(&stuck, &store, "stuck");
    staged_write(&stuck, 2, 0, 4 * PART + 1);
    wait_until(rules[0].seen == 2);
    stage("small", 1);
    staged_finish(&staged);
    stage("large", 2 * PART + 1);
    staged_finish(&staged);
    staged_close(&stuck);
    cr_assert_eq(rules[0].seen, 2);
    finish();
}

Test(change_faults, a_publish_that_has_failed_waits_for_no_other_part)
{
    struct rule rules[] = {{PART_NUMBER(1), HARM_HOLD},
                           {PART_NUMBER(2), REFUSE(1, "503 Busy", "SlowDown")},
                           {PART_NUMBER(2), DENY},
                           {0}};

    start_with(rules, (struct ufs_limits){.deadline_ms = FOREVER_MS, .parts.bytes = PART});
    stage("file", PART + 1);
    wait_until(rules[0].seen == 1);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EACCES, "part 2");
    staged_close(&staged);
    cr_assert_eq(rules[0].seen, 1);
    finish();
}

Test(change_faults, a_refusal_names_the_right_that_is_missing)
{
    struct rule rules[] = {{"PUT", "", DENY}, {"DELETE", "", DENY}, {0}};

    start(rules);
    store_put(&store, "second", 2, 1);
    stage("file", 2 * MIB);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EACCES, "s3:PutObject");
    staged_close(&staged);
    assert_error(ufs_remove_file(store.ufs, store_path(&store, "first"), &err), err, -EACCES,
                 "s3:DeleteObject");
    finish();
}

Test(change_faults, a_body_follows_no_redirect)
{
    struct rule rules[] = {{"", "/elsewhere"},
                           {"PUT", "", HARM_ANSWER, 0, "307 Moved\r\nLocation: /elsewhere", ""},
                           {0}};

    start(rules);
    stage("file", 1);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EIO, "HTTP 307");
    staged_close(&staged);
    cr_assert_eq(rules[0].seen, 0);
    finish();
}

Test(change_faults, an_upload_that_cannot_be_aborted_is_left_to_its_journal)
{
    struct rule rules[] = {{"DELETE", "uploadId=", REFUSE(1, "403 Forbidden", "AccessDenied")},
                           {0}};
    struct store other;

    start(rules);
    stage("file", PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    upload_free(staged.upload);
    staged.upload = NULL;
    store_create_with(&other, STORE_S3, "--rw", SMALL_PARTS, source_endpoint(store.sources.items));
    assert_error(upload_abort_left(other.ufs, staged.journal, &err), err, -ENXIO, "another source");
    store_finish(&other);
    cr_assert_eq(store_unfinished(&store, "file"), 1);
    assert_ok(upload_abort_left(store.ufs, staged.journal, &err), err);
    staged_close(&staged);
    finish();
}

Test(change_faults, a_copy_in_parts_has_a_journal_until_it_ends)
{
    struct rule rules[] = {{COPYING, REFUSE(3, "403 Forbidden", "AccessDenied")},
                           {"DELETE", "uploadId=", REFUSE(1, "403 Forbidden", "AccessDenied")},
                           {0}};
    const char *journal = path_in(temp_folder(), "journal");

    start(rules);
    store_put(&store, "from", 2, 2 * PART + 1);
    const char *version = store_version(&store, "from");
    assert_error(
        store_move(&store, "from", "to", version, &(struct moving){.journal = journal}, &err), err,
        -EACCES, "AccessDenied");
    cr_assert_eq(store_unfinished(&store, "to"), 1);
    assert_ok(upload_abort_left(store.ufs, journal, &err), err);
    cr_assert_eq(store_unfinished(&store, "to"), 0);

    rules[0].seen = rules[0].times;
    assert_ok(store_move(&store, "from", "to", version, &(struct moving){.journal = journal}, &err),
              err);
    cr_assert_neq(access(journal, F_OK), 0);
    finish();
}

Test(change_faults, a_copy_that_fails_under_a_200_deletes_nothing)
{
    struct rule rules[] = {{COPYING, REFUSE(0, "200 OK", "AccessDenied")}, {0}};
    const size_t sizes[] = {1, 2 * PART + 1};
    struct moving moving = {0};

    start(rules);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        store_put(&store, "from", 2, sizes[i]);
        assert_error(store_move(&store, "from", "to", store_version(&store, "from"), &moving, &err),
                     err, -EACCES, "200 AccessDenied");
        cr_assert(store_holds(&store, "from", 2, sizes[i]) && !store_has(&store, "to"));
    }
    cr_assert(moving.arrivals == 0 && store_unfinished(&store, "to") == 0);
    finish();
}

static void move_large(void)
{
    store_put(&store, "from", 2, 2 * PART + 1);
    assert_ok(
        store_move(&store, "from", "to", store_version(&store, "from"), &(struct moving){0}, &err),
        err);
    cr_assert(store_holds(&store, "to", 2, 2 * PART + 1) && !store_has(&store, "from"));
    cr_assert_eq(store_unfinished(&store, "to"), 0);
}

Test(change_faults, a_store_that_copies_no_parts_copies_the_whole)
{
    struct rule rules[] = {{"PUT", "copy-source-range", REFUSE(0, "400 No", "InvalidArgument")},
                           {0}};

    start(rules);
    move_large();
    finish();
}

Test(change_faults, a_store_that_copies_parts_on_no_condition_is_asked_without)
{
    struct rule rules[] = {{"PUT", "copy-source-if-match", REFUSE(0, "501 No", "NotImplemented")},
                           {0}};

    start(rules);
    move_large();
    finish();
}

Test(change_faults, parts_are_not_joined_if_their_source_has_changed_meanwhile)
{
    struct rule rules[] = {{"HEAD", "/from", HARM_NONE, 2}, /* a stat's, and the copy's first */
                           {"HEAD", "/from", HARM_ANSWER, 0, "200 OK\r\nETag: \"new\"", ""},
                           {0}};

    start(rules);
    store_put(&store, "from", 2, 2 * PART + 1);
    assert_error(
        store_move(&store, "from", "to", store_version(&store, "from"), &(struct moving){0}, &err),
        err, -ESTALE, "changed");
    cr_assert(!store_has(&store, "to") && store_unfinished(&store, "to") == 0);
    finish();
}

Test(change_faults, a_copy_is_conditional_on_the_version)
{
    /* The HEAD tells of the old version, as if the change came just after it. */
    struct rule rules[] = {{"HEAD", "/first", HARM_ANSWER, 1, "200 OK\r\nETag: \"old\"", ""}, {0}};

    start(rules);
    assert_error(store_move(&store, "first", "to", "old", &(struct moving){0}, &err), err, -ESTALE,
                 "412");
    cr_assert(store_has(&store, "first") && !store_has(&store, "to"));
    finish();
}

Test(change_faults, a_directory_whose_move_fails_stays_whole_and_leaves_no_copies)
{
    struct rule rules[] = {{"PUT", "/to/z", DENY}, {COPYING}, {0}};
    const char *names[] = {"from/", "from/a/", "from/b", "from/c/d", "from/z", "to/"};
    struct moving moving = {0};

    start_with(rules, (struct ufs_limits){.parts.in_flight = 1});
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        store_put(&store, names[i], 2, *path_name(names[i]) ? 1 : 0);
    assert_error(store_move(&store, "from", "to", NULL, &moving, &err), err, -EACCES, "from/z");
    cr_assert(rules[1].seen > 0 && moving.arrivals == 0 && moving.copies == 0);
    cr_assert_eq(store_count_keys(&store, "from"), 5);
    cr_assert(store_count_keys(&store, "to") == 1 && store_has(&store, "to/"));
    finish();
}

static void *move_folder(void *rc)
{
    struct error fault;

    *(int *)rc = store_move(&store, "from", "to", NULL, &(struct moving){0}, &fault);
    return NULL;
}

/* Moves "a" and "b", of which the one is copied and the other is held by the second rule. */
static int move_while_removing(struct rule *rules, const char *original)
{
    pthread_t mover;
    int rc;

    start(rules);
    store_put(&store, "from/a", 2, 1);
    store_put(&store, "from/b", 3, 1);
    assert_ok(thread_start(&mover, "mover", move_folder, &rc, &err), err);
    wait_until(rules[0].ended == 1 && rules[1].seen == 1);
    store_remove(&store, original);
    relay_release();
    pthread_join(mover, NULL);
    return rc;
}

/* Another mount has made the same copies, and is deleting the originals. */
Test(change_faults, a_move_that_is_overtaken_leaves_the_copies)
{
    struct rule rules[] = {{"PUT", "/to/a"}, {"PUT", "/to/b", HARM_HOLD}, {0}};

    cr_assert_eq(move_while_removing(rules, "from/b"), -ESTALE);
    cr_assert(store_holds(&store, "to/a", 2, 1));
    finish();
}

Test(change_faults, a_move_that_fails_leaves_a_copy_whose_original_is_gone)
{
    struct rule rules[] = {
        {"PUT", "/to/a"}, {"PUT", "/to/b", HARM_HOLD, 1, "403 No", ERROR("AccessDenied")}, {0}};

    cr_assert_eq(move_while_removing(rules, "from/a"), -EACCES);
    cr_assert(store_holds(&store, "to/a", 2, 1));
    finish();
}

Test(change_faults, a_store_that_refuses_a_conditional_delete_is_asked_without)
{
    struct rule rules[] = {{"DELETE", "if-match", REFUSE(0, "501 No", "NotImplemented")}, {0}};
    const char *names[] = {"first", "second", "third"};

    start(rules);
    for (size_t i = 0; i < 2; i++)
        assert_ok(store_move(&store, names[i], names[i + 1], store_version(&store, names[i]),
                             &(struct moving){0}, &err),
                  err);
    cr_assert(rules[0].seen == 1 && store_count_keys(&store, "") == 1);
    finish();
}

/* As a versioned bucket answers, where it has to pass over many keys that were deleted. */
Test(change_faults, a_listing_that_is_cut_short_does_not_keep_a_directory_from_being_empty)
{
    char page[512];
    struct rule rules[] = {{"GET", "continuation-token", HARM_ANSWER, 0, "200 OK",
                            "<ListBucketResult></ListBucketResult>"},
                           {"GET", "%2Ffolder%2F", HARM_ANSWER, 0, "200 OK", page},
                           {0}};

    start(rules);
    store_put(&store, "folder/", 0, 0);
    (void)snprintf(page, sizeof page,
                   "<ListBucketResult><NextContinuationToken>next</NextContinuationToken>"
                   "<Contents><Key>%s</Key><Size>0</Size></Contents></ListBucketResult>",
                   store_path(&store, "folder/"));
    assert_ok(ufs_remove_directory(store.ufs, store_path(&store, "folder"), &err), err);
    cr_assert_not(store_has(&store, "folder/"));
    finish();
}

/* MinIO can hold neither key, so the relay answers for them. */
Test(change_faults, keys_that_no_mount_shows_move_as_they_are_spelt)
{
    const char *copied = "<CopyObjectResult><ETag>e</ETag></CopyObjectResult>";
    char page[512];
    struct rule rules[] = {{"GET", "%2Ffrom%2F", HARM_ANSWER, 0, "200 OK", page},
                           {"PUT", "/to//a ", HARM_ANSWER, 0, "200 OK", copied},
                           {"PUT", "/to/../first ", HARM_ANSWER, 0, "200 OK", copied},
                           {"HEAD", "/from/", HARM_ANSWER, 0, "200 OK\r\nETag: \"e\"", ""},
                           {"DELETE", "/from//a ", HARM_ANSWER, 0, "200 OK", ""},
                           {"DELETE", "/from/../first ", HARM_ANSWER, 0, "200 OK", ""},
                           {0}};

    start(rules);
    const char *from = store_path(&store, "from");
    (void)snprintf(page, sizeof page,
                   "<ListBucketResult>"
                   "<Contents><Key>%s//a</Key><Size>1</Size><ETag>e</ETag></Contents>"
                   "<Contents><Key>%s/../first</Key><Size>1</Size><ETag>e</ETag></Contents>"
                   "</ListBucketResult>",
                   from, from);
    assert_ok(store_move(&store, "from", "to", NULL, &(struct moving){0}, &err), err);
    cr_assert(rules[1].seen == 1 && rules[2].seen == 1 && rules[4].seen == 1 && rules[5].seen == 1);
    cr_assert(store_holds(&store, "first", 1, 1));
    finish();
}
