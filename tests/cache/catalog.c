/* The catalog over a real namespace, with an upstream of one directory that the test scripts. */
#include "cache/catalog.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "tests/support/support.h"

#define TTL_MS 3600000
#define FILE_ENTRY(name, version)            \
    {                                        \
        name, version, 10, 0, S_IFREG | 0644 \
    }
#define DIRECTORY_ENTRY(name)          \
    {                                  \
        name, "", 0, 0, S_IFDIR | 0755 \
    }

struct outcome {
    struct latch done;
    int code;
    uint64_t ino;
    uint32_t mode;
    int64_t valid_ms;
};

static struct {
    struct entry entries[8]; /* a list gives one a page */
    int64_t age_ms;
    const char *failing_cursor;
    _Atomic int stats, lists;
    bool holds_next;
    struct query *held; /* has its answer, which the test is to deliver */
} upstream;

static const struct catalog_source source = {"store", 0, TTL_MS};
static struct names *names;
static struct catalog *catalog;

static void answer(void *arg, struct query *query)
{
    query->age_ms = upstream.age_ms;
    if (upstream.failing_cursor && strcmp(upstream.failing_cursor, query->cursor) == 0) {
        error_set(&query->error, -EIO, "upstream is down");
    } else if (query->kind == QUERY_STAT) {
        const struct entry *entry = upstream.entries;
        upstream.stats++;
        while (entry->name && strcmp(entry->name, path_name(query->path)) != 0)
            entry++;
        if (entry->name)
            entry_put(&query->entries, entry);
        else
            error_set(&query->error, -ENOENT, "not there");
    } else {
        long page = strtol(query->cursor, NULL, 10);
        upstream.lists += page == 0;
        if (upstream.entries[page].name) {
            entry_put(&query->entries, &upstream.entries[page]);
            query->next_cursor = strdup((char[]){(char)('1' + page), '\0'});
        }
    }
    if (upstream.holds_next) {
        upstream.holds_next = false;
        upstream.held = query;
    } else {
        query->done(query);
    }
}

static void start(void)
{
    struct node root = {.ino = NAMESPACE_ROOT,
                        .entry = DIRECTORY_ENTRY(""),
                        .path = "top",
                        .listed_ns = NODE_NEVER};
    struct error err;

    assert_ok(namespace_open(&(struct namespace_config){temp_folder(), true}, &names, &err), err);
    assert_ok(namespace_graft(names, &root, &err), err);
    assert_ok(catalog_start(&(struct catalog_config){names, &source, 1, answer}, &catalog, &err),
              err);
}

static void stop(void)
{
    catalog_stop(catalog);
    namespace_close(names);
}

TestSuite(catalog, .init = start, .fini = stop);

static void on_answer(void *arg, const struct catalog_answer *result)
{
    struct outcome *outcome = arg;

    outcome->code = result->error ? result->error->code : 0;
    outcome->ino = result->node ? result->node->ino : 0;
    outcome->mode = result->node ? result->node->entry.mode : 0;
    outcome->valid_ms = result->valid_ms;
    latch_open(&outcome->done);
}

/* With a NULL name, lists the directory. */
static struct outcome ask(const char *name, int64_t max_age_ms)
{
    struct outcome outcome = {LATCH_INIT};

    if (name)
        catalog_lookup(catalog, NAMESPACE_ROOT, name, max_age_ms, on_answer, &outcome);
    else
        catalog_list(catalog, NAMESPACE_ROOT, max_age_ms, on_answer, &outcome);
    cr_assert(latch_wait_ms(&outcome.done, WAIT_LIMIT_MS));
    return outcome;
}

static bool append_name(void *arg, const struct node *node)
{
    put_bytes(arg, node->entry.name, strlen(node->entry.name));
    return true;
}

static void expect_names(const char *joined)
{
    char text[64] = "";
    struct writer writer = writer_over(text, sizeof text - 1);
    struct error err;

    assert_ok(namespace_scan(names, NAMESPACE_ROOT, "", append_name, &writer, &err), err);
    cr_assert_str_eq(text, joined);
}

#define SERVE(...) memcpy(upstream.entries, (struct entry[8]){__VA_ARGS__}, sizeof upstream.entries)

Test(catalog, one_listing_answers_look_ups_until_it_is_too_old)
{
    SERVE(FILE_ENTRY("b", "1"), FILE_ENTRY("a", "1"), FILE_ENTRY("..", "1"), DIRECTORY_ENTRY("c"));
    cr_assert_eq(ask(NULL, FOREVER_MS).code, 0);
    expect_names("abc");
    cr_assert(ask(NULL, FOREVER_MS).code == 0 && ask("a", FOREVER_MS).code == 0);
    cr_assert(upstream.lists == 1 && upstream.stats == 0);
    cr_assert(ask("a", 0).code == 0 && upstream.stats == 1);
}

Test(catalog, only_what_is_left_of_the_ttl_is_passed_on)
{
    SERVE(FILE_ENTRY("a", "1"));
    upstream.age_ms = TTL_MS - 60000;
    int64_t valid_ms = ask("a", FOREVER_MS).valid_ms;
    cr_assert(valid_ms > 0 && valid_ms <= 60000);
}

Test(catalog, a_changed_file_gets_a_new_inode_and_the_old_one_stays_readable)
{
    struct node_copy old;
    struct error err;

    SERVE(FILE_ENTRY("a", "1"), FILE_ENTRY("b", "1"), DIRECTORY_ENTRY("c"), FILE_ENTRY("d", "1"));
    ask(NULL, 0);
    const uint64_t before[] = {ask("a", TTL_MS).ino, ask("b", TTL_MS).ino, ask("c", TTL_MS).ino};
    SERVE(FILE_ENTRY("a", "2"), FILE_ENTRY("b", "1"), DIRECTORY_ENTRY("c"));
    ask(NULL, 0);
    expect_names("abc");
    cr_assert(ask("a", TTL_MS).ino != before[0] && ask("b", TTL_MS).ino == before[1] &&
              ask("c", TTL_MS).ino == before[2]);
    assert_ok(namespace_get(names, before[0], &old, &err), err);
    cr_assert_str_eq(old.node.entry.version, "1");
    cr_assert_str_eq(old.node.path, "top/a");
    cr_assert_eq(namespace_get(names, before[0] + 1000, &old, &err), -ESTALE);
}

Test(catalog, a_stale_file_is_asked_about_again_within_the_ttl)
{
    struct error err;

    SERVE(FILE_ENTRY("a", "1"));
    uint64_t old = ask("a", FOREVER_MS).ino;
    SERVE(FILE_ENTRY("a", "2"));
    cr_assert_eq(ask("a", FOREVER_MS).ino, old);
    assert_ok(namespace_set_stale(names, old, NODE_ALWAYS, &err), err);
    cr_assert_neq(ask("a", FOREVER_MS).ino, old);
}

Test(catalog, a_directory_wins_over_a_file_of_its_name_on_any_page)
{
    SERVE(FILE_ENTRY("a", "1"), DIRECTORY_ENTRY("a"), DIRECTORY_ENTRY("b"), FILE_ENTRY("b", "1"));
    ask(NULL, 0);
    uint64_t ino = ask("a", TTL_MS).ino;
    ask(NULL, 0);
    expect_names("ab");
    cr_assert(S_ISDIR(ask("a", TTL_MS).mode) && S_ISDIR(ask("b", TTL_MS).mode));
    cr_assert_eq(ask("a", TTL_MS).ino, ino);
    SERVE(FILE_ENTRY("a", "1"));
    ask(NULL, 0);
    cr_assert(S_ISREG(ask("a", TTL_MS).mode));
}

Test(catalog, a_failure_is_never_taken_for_absence)
{
    SERVE(FILE_ENTRY("a", "1"), FILE_ENTRY("b", "1"));
    ask(NULL, 0);
    upstream.failing_cursor = "1";
    cr_assert_eq(ask(NULL, 0).code, -EIO);
    expect_names("ab");
    upstream.failing_cursor = "";
    cr_assert_eq(ask("b", 0).code, -EIO);
    upstream.failing_cursor = NULL;
    cr_assert_eq(ask("z", 0).code, -ENOENT);
}

Test(catalog, a_name_that_a_listing_left_out_is_still_asked_for)
{
    ask(NULL, 0);
    SERVE(FILE_ENTRY(".hidden", "1"));
    cr_assert_eq(ask(".hidden", FOREVER_MS).code, 0);
}

Test(catalog, a_slow_listing_does_not_bring_a_name_that_has_been_seen_to_be_gone)
{
    struct outcome listed = {LATCH_INIT};

    SERVE(FILE_ENTRY("a", "1"));
    upstream.holds_next = true;
    catalog_list(catalog, NAMESPACE_ROOT, 0, on_answer, &listed);
    SERVE({0});
    cr_assert_eq(ask("a", 0).code, -ENOENT);
    upstream.held->done(upstream.held);
    cr_assert(latch_wait_ms(&listed.done, WAIT_LIMIT_MS));
    expect_names("");
    SERVE(FILE_ENTRY("a", "2"));
    cr_assert_eq(ask("a", 0).code, 0);
    expect_names("a");
}

Test(catalog, one_look_up_lists_nothing_but_several_do)
{
    SERVE(FILE_ENTRY("a", "1"), FILE_ENTRY("b", "1"), FILE_ENTRY("c", "1"), FILE_ENTRY("d", "1"));
    ask("a", FOREVER_MS);
    cr_assert_eq(upstream.lists, 0);
    ask("b", FOREVER_MS);
    ask("c", FOREVER_MS);
    ask("d", FOREVER_MS);
    cr_assert_eq(upstream.lists, 1);
}
