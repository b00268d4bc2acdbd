/* Starts and stops a client. */
#include <stdlib.h>

#include "client/fallback.h"
#include "client/internal.h"
#include "client/neighbours.h"
#include "client/pull.h"

/* Many mounts share a cluster, so each runs ahead as it would with one worker to itself. */
static int start_readahead(struct client *client, struct error *err)
{
    struct census census = cluster_census(client->cluster);
    struct worker *own = cluster_config(client->cluster)->own;
    uint64_t own_bytes = own ? worker_identity(own).capacity_bytes : BLOCK_BYTES;

    int rc = readahead_create(census.up > 0 ? census.capacity_bytes / census.up : own_bytes,
                              &client->readahead, err);
    if (rc == 0 && cluster_config(client->cluster)->has_members)
        rc = pull_create(client->cluster, &client->pull, err);
    return rc < 0 ? rc : neighbours_start(client, &client->neighbours, err);
}

static int start(struct client *client, const struct client_config *config, struct error *err)
{
    const struct namespace_config names = {config->state_dir, true, config->estate,
                                           .is_nameless = config->is_stateless};
    int rc = namespace_open(&names, &client->names, err);

    if (rc == 0)
        rc = branches_plant(client, config->sources, err);
    if (rc == 0 && config->origin_fallback && cluster_config(client->cluster)->has_members)
        rc = fallback_start(client, config->is_stateless ? NULL : config->state_dir,
                            &client->fallback, err);
    if (rc < 0)
        return rc;

    const struct catalog_config catalog = {
        client->names, client->served, ARRAY_SIZE(client->served), client_query, client->cluster};
    rc = catalog_start(&catalog, &client->catalog, err);
    return rc == 0 && config->prefetch ? start_readahead(client, err) : rc;
}

int client_start(const struct client_config *config, struct client **out, struct error *err)
{
    struct client *client = calloc(1, sizeof *client);

    if (!client)
        return error_no_memory(err);
    client->cluster = config->cluster;
    client->salt = config->salt;
    client->writes = config->writes;
    client->estate = config->estate;
    int rc = start(client, config, err);
    if (rc < 0) {
        client_stop(client);
        client_free(client);
        return rc;
    }
    *out = client;
    return 0;
}

void client_stop(struct client *client)
{
    cluster_stop(client->cluster);
    pull_stop(client->pull);
    fallback_stop(client->fallback);
    worker_stop(cluster_config(client->cluster)->own);
    cluster_drain(client->cluster);
}

void client_free(struct client *client)
{
    neighbours_stop(client->neighbours);
    fallback_free(client->fallback);
    catalog_stop(client->catalog);
    namespace_close(client->names);
    pull_free(client->pull);
    readahead_destroy(client->readahead);
    branches_clear(client);
    free(client);
}

struct names *client_names(const struct client *client)
{
    return client->names;
}

struct catalog *client_catalog(const struct client *client)
{
    return client->catalog;
}

struct cluster *client_cluster(const struct client *client)
{
    return client->cluster;
}

struct fallback_counters client_fallback_counters(const struct client *client)
{
    return fallback_counters(client->fallback);
}
