#include "bench/layers/client_medium.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "client/await.h"

#define BUFFER_BYTES (32 * MIB)

static int64_t open_file(struct medium *medium, size_t node)
{
    return (int64_t)CONTAINER_OF(medium, struct client_medium, medium)->inodes[node];
}

static ssize_t read_file(struct medium *medium, int64_t file, void *buffer, size_t size,
                         uint64_t offset)
{
    struct client *client = CONTAINER_OF(medium, struct client_medium, medium)->client;
    struct node_copy found;
    struct error err;

    if (namespace_get(client_names(client), (uint64_t)file, &found, &err) < 0)
        return err.code;
    return client_await_read(client, &found.node, offset, buffer, size, &err);
}

static void close_file(struct medium *medium, int64_t file)
{
}

static int reach_worker(struct client_medium *out, const struct transport_config *transport,
                        struct error *err)
{
    const struct cluster_config config = {
        .has_members = true, .transport = *transport, .buffer_bytes = BUFFER_BYTES};
    struct member member;

    (void)snprintf(member.name, sizeof member.name, "%s", transport->address);
    if (address_resolve(member.name, &member.addresses, err) < 0 ||
        cluster_start(&config, &out->cluster, err) < 0)
        return err->code;
    cluster_set_members(out->cluster, &member, 1);
    while (cluster_census(out->cluster).untried > 0)
        clock_sleep_ms(1);
    return 0;
}

static int embed_worker(struct client_medium *out, const struct client_medium_config *config,
                        struct error *err)
{
    int rc = worker_start(&(struct worker_config){config->sources, config->cache_bytes},
                          &out->worker, err);

    return rc < 0 ? rc
                  : cluster_start(&(struct cluster_config){.own = out->worker}, &out->cluster, err);
}

static int start_client(struct client_medium *out, const struct client_medium_config *config,
                        struct error *err)
{
    int rc = config->transport.address ? reach_worker(out, &config->transport, err)
                                       : embed_worker(out, config, err);
    const struct client_config client = {out->cluster, config->sources, config->state_dir,
                                         .prefetch = true};

    return rc < 0 ? rc : client_start(&client, &out->client, err);
}

int client_medium_open(struct client_medium *out, const struct client_medium_config *config,
                       const struct snapshot *tree, struct error *err)
{
    *out = (struct client_medium){{open_file, read_file, close_file},
                                  .inodes = calloc(tree->count, sizeof *out->inodes)};
    int rc = out->inodes ? start_client(out, config, err) : error_no_memory(err);

    if (rc != 0)
        return rc;
    out->inodes[0] = NAMESPACE_ROOT;
    for (size_t node = 1; node < tree->count; node++) {
        struct awaited_answer found = AWAITED_ANSWER_INIT(err);

        catalog_lookup(client_catalog(out->client), out->inodes[tree->nodes[node].parent],
                       tree->nodes[node].name, FOREVER_MS, awaited_answer_take, &found);
        if (awaited_answer_wait(&found) < 0)
            return error_wrap(err, "%s", tree->nodes[node].path);
        out->inodes[node] = found.ino;
    }
    return 0;
}

void client_medium_close(struct client_medium *medium)
{
    if (medium->client) {
        client_stop(medium->client);
        client_free(medium->client);
    }
    cluster_stop(medium->cluster);
    worker_stop(medium->worker);
    cluster_free(medium->cluster);
    worker_free(medium->worker);
    free(medium->inodes);
    *medium = (struct client_medium){0};
}
