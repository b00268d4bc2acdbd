/* A local manifest over a directory, as it is paged through, rewritten and shut down. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/ufs/store.h"

static struct store store;
static const char *manifest;

static void open_with(const char *text)
{
    char flag[PATH_LENGTH_MAX];
    struct error err;

    store = (struct store){.kind = STORE_LOCAL, .folder = temp_folder()};
    store_put(&store, "a", 1, 1);
    store_put(&store, "b", 2, 2);
    manifest = path_in(temp_folder(), "manifest");
    write_text(manifest, text);
    (void)snprintf(flag, sizeof flag, "--manifest=%s", manifest);
    assert_ok(store_open(&store, store.folder, flag, (struct ufs_limits){0}, &err), err);
}

static void finish(void)
{
    store_finish(&store);
}

TestSuite(manifest, .fini = finish);

struct question {
    struct query query;
    struct latch done;
};

static void answered(struct query *query)
{
    latch_open(&CONTAINER_OF(query, struct question, query)->done);
}

static void ask(struct question *question, const char *name, int64_t max_age_ms)
{
    const struct source *source = store.sources.items;

    *question = (struct question){
        {QUERY_STAT, source->store, path_in(source->prefix, "%s", name), "", max_age_ms, answered},
        LATCH_INIT};
    ufs_query(store.ufs, &question->query);
}

static int outcome(struct question *question)
{
    latch_wait(&question->done);
    int rc = question->query.error.code;
    query_clear(&question->query);
    return rc;
}

Test(manifest, a_large_directory_comes_in_pages_with_each_name_once)
{
    enum { FOLDERS = 9000 };
    struct found *found = calloc(FOLDERS + 1, sizeof *found);
    struct writer text = {0};
    char line[64];
    struct error err;

    for (int i = 0; i < FOLDERS; i++)
        put_bytes(&text, line, (size_t)snprintf(line, sizeof line, "d%d/x\nd%d/y/z\n", i, i));
    put_bytes(&text, "a", 2);
    open_with((char *)text.data);
    cr_assert_eq(store_list(&store, "", found, FOLDERS + 1, &err), FOLDERS + 1);
    for (int i = 1; i <= FOLDERS; i++)
        cr_assert(S_ISDIR(found[i].mode) && strcmp(found[i - 1].name, found[i].name) < 0);
    assert_error(store_list(&store, "d", found, 1, &err), err, -ENOENT, "does not list");
    writer_free(&text);
    free(found);
}

Test(manifest, a_file_that_is_being_rewritten_is_not_taken_half_written)
{
    struct question question;
    struct found found;
    struct error err;

    clock_shift_date_ms(-WAIT_LIMIT_MS); /* so that it is new however late the load begins */
    open_with("a\n");
    clock_shift_date_ms(0);
    FILE *file = fopen(manifest, "we");
    cr_assert(file && fputs("b\n", file) >= 0 && fflush(file) == 0);
    assert_error(store_stat(&store, "a", &found, &err), err, -EIO, "still being written");
    ask(&question, "a", FOREVER_MS);
    latch_wait(&question.done);
    cr_assert_geq(question.query.age_ms, 900, "the load waited for the file to settle");
    cr_assert_eq(outcome(&question), 0);

    cr_assert(fputs("a\n", file) >= 0 && fclose(file) == 0);
    assert_ok(store_stat(&store, "a", &found, &err), err);
    assert_ok(store_stat(&store, "b", &found, &err), err);
}

Test(manifest, one_reload_serves_all_who_wait)
{
    static struct question questions[50];

    open_with("a\n");
    write_text(manifest, "b\n");
    clock_skip_ms(1000);
    clock_hold(true);
    uint64_t before = ufs_engine_counters(store.engine).requests;
    for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
        ask(&questions[i], "a", 500);
    for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
        cr_assert_eq(outcome(&questions[i]), -ENOENT);
    cr_assert_eq(ufs_engine_counters(store.engine).requests - before, 1);
}

Test(manifest, a_stopped_engine_cancels_what_needs_a_reload)
{
    struct question question;

    open_with("a\n");
    ufs_engine_stop(store.engine);
    ask(&question, "a", 0);
    cr_assert_eq(outcome(&question), -ECANCELED);
}
