#include "client/usage.h"

#include "cache/amend.h"
#include "client/await.h"
#include "tests/support/support.h"

static struct sources sources;
static struct worker *worker;
static struct cluster *cluster;
static struct client *client;
static struct error err;

static void start(void)
{
    const char *folder = temp_folder();

    write_text(path_in(folder, "asked/moved/file"), "four");
    assert_ok(sources_add(&sources, NULL, folder, NULL, &err), err);
    assert_ok(worker_start(&(struct worker_config){&sources, 8 * MIB}, &worker, &err), err);
    assert_ok(cluster_start(&(struct cluster_config){.own = worker}, &cluster, &err), err);
    assert_ok(
        client_start(&(struct client_config){cluster, &sources, temp_folder()}, &client, &err),
        err);
}

static void stop(void)
{
    client_stop(client);
    client_free(client);
    cluster_free(cluster);
    worker_free(worker);
    sources_free(&sources);
}

TestSuite(usage, .init = start, .fini = stop, .timeout = 60);

static uint64_t look_up(uint64_t directory, const char *name)
{
    struct awaited_answer found = AWAITED_ANSWER_INIT(&err);

    catalog_lookup(client_catalog(client), directory, name, FOREVER_MS, awaited_answer_take,
                   &found);
    assert_ok(awaited_answer_wait(&found), err);
    return found.ino;
}

/* The walk asks this between listing each directory and visiting what is in it. */
static bool move_at_the_second(void *turns)
{
    if (++*(int *)turns != 2)
        return false;
    const struct renaming renaming = {look_up(look_up(NAMESPACE_ROOT, "asked"), "moved"),
                                      NAMESPACE_ROOT, "moved", sources.items[0].store};
    int64_t seen_ns;

    assert_ok(namespace_hold(client_names(client), renaming.ino, &seen_ns, &err), err);
    assert_ok(catalog_rename(client_catalog(client), &renaming, &err), err);
    return false;
}

Test(usage, a_count_ends_though_a_directory_is_moved_out_from_under_it)
{
    int turns = 0;
    const struct usage_request request = {look_up(NAMESPACE_ROOT, "asked"), 10, move_at_the_second,
                                          &turns};
    struct usage_report report;

    assert_ok(usage_gather(client, &request, &report, &err), err);
    cr_assert_eq(turns, 2);
    cr_assert(report.total.files == 1 && report.total.bytes == 4);
    cr_assert(report.item_count == 1 && report.children[0].usage.files == 0);
    usage_report_free(&report);
}
