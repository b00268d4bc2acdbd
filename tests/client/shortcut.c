#include "client/await.h"
#include "client/client.h"
#include "client/reports.h"
#include "tests/support/support.h"

static struct cluster *cluster;

struct reply {
    struct latch came;
    bool is_right;
    uint64_t busy_blocks; /* while it was held */
};

static void take_reply(void *arg, const struct read_result *result)
{
    struct reply *reply = arg;

    reply->is_right = result->size == 4 && memcmp(result->pieces[0].iov_base, "four", 4) == 0;
    reply->busy_blocks = reports_add_up(cluster, "busy_blocks");
    latch_open(&reply->came);
}

static void read_cold_and_warm(struct client *client)
{
    struct error err;
    struct awaited_answer found = AWAITED_ANSWER_INIT(&err);
    struct node_copy file;

    catalog_lookup(client_catalog(client), NAMESPACE_ROOT, "file", FOREVER_MS, awaited_answer_take,
                   &found);
    assert_ok(awaited_answer_wait(&found), err);
    assert_ok(namespace_get(client_names(client), found.ino, &file, &err), err);
    for (uint64_t hits = 0; hits < 2; hits++) {
        struct reply reply = {LATCH_INIT};

        client_read(client, &file.node, 0, 4, take_reply, &reply);
        latch_wait(&reply.came);
        cr_assert(reply.is_right);
        cr_assert_eq(reply.busy_blocks, 1 - hits);
        cr_assert_eq(reports_add_up(cluster, "hits"), hits);
        wait_until(reports_add_up(cluster, "busy_blocks") == 0);
    }
}

Test(shortcut, a_hit_in_an_embedded_worker_is_counted_and_takes_no_pin, .timeout = 60)
{
    const char *folder = temp_folder();
    struct sources sources = {0};
    struct worker *worker;
    struct client *client;
    struct error err;

    write_text(path_in(folder, "file"), "four");
    assert_ok(sources_add(&sources, NULL, folder, NULL, &err), err);
    assert_ok(worker_start(&(struct worker_config){&sources, 8 * MIB, .shares_arena = true},
                           &worker, &err),
              err);
    assert_ok(cluster_start(&(struct cluster_config){.own = worker}, &cluster, &err), err);
    assert_ok(
        client_start(&(struct client_config){cluster, &sources, temp_folder()}, &client, &err),
        err);
    read_cold_and_warm(client);
    client_stop(client);
    client_free(client);
    cluster_free(cluster);
    worker_free(worker);
    sources_free(&sources);
}
