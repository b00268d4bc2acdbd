/* Starts and stops a client, and builds the top of its tree. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "client/internal.h"
#include "client/neighbours.h"

#define START_TIMEOUT_MS 15000

/* Learns the worker's name for the source's store, and its TTL. */
static int resolve(struct client *client, const struct source *source,
                   struct catalog_source *served, struct error *err)
{
    struct writer body = {0};
    struct writer reply = {0};
    struct offer offer;

    place_put(&body, &(struct place){source->store, source->prefix});
    int rc =
        peer_call(client->peer, OP_RESOLVE, &body, OFFER_BYTES_MAX, START_TIMEOUT_MS, &reply, err);
    struct reader reader = reader_over(reply.data, reply.size);
    if (rc == 0 && !offer_get(&reader, &offer))
        rc = peer_malformed(client->peer, err);
    if (rc == 0) {
        int64_t own_ttl_ms = source->settings.metadata_ttl_ms;
        served->ttl_ms = own_ttl_ms == SOURCE_TTL_UNSET ? offer.ttl_ms : own_ttl_ms;
        served->store = strdup(offer.store);
        rc = served->store ? 0 : error_no_memory(err);
    }
    writer_free(&body);
    writer_free(&reply);
    return rc;
}

/* An embedded worker has these very sources, so there is nothing to ask. */
static int adopt(const struct source *source, struct catalog_source *served, struct error *err)
{
    int64_t ttl_ms = source->settings.metadata_ttl_ms;

    served->ttl_ms = ttl_ms == SOURCE_TTL_UNSET ? SOURCE_TTL_DEFAULT_MS : ttl_ms;
    served->store = strdup(source->store);
    return served->store ? 0 : error_no_memory(err);
}

/* The entry's strings are not to be used. */
static int stat_top(struct client *client, uint32_t index, struct entry *out, struct error *err)
{
    const struct source *source = &client->sources->items[index];
    struct query query = {.store = client->served[index].store,
                          .path = source->prefix,
                          .cursor = "",
                          .max_age_ms = MAX(client->served[index].ttl_ms, 1)};
    struct writer body = {0};
    struct writer reply = {0};

    query_put(&body, &query);
    int rc =
        peer_call(client->peer, OP_STAT, &body, ANSWER_BYTES_MIN, START_TIMEOUT_MS, &reply, err);
    struct reader reader = reader_over(reply.data, reply.size);
    if (rc == 0) {
        bool sound = answer_get(&reader, &query);
        reader = reader_over(query.entries.data, query.entries.size);
        if (!sound || !entry_get(&reader, out))
            rc = peer_malformed(client->peer, err);
    }
    if (rc == -ENOENT || (rc == 0 && !S_ISDIR(out->mode))) {
        char url[SOURCE_URL_MAX];
        source_format_url(url, source->store, source->prefix);
        rc = error_set(err, -ENOENT, "%.400s %s; name a folder that exists", url,
                       rc == 0 ? "is a file" : "is not there");
    }
    query_clear(&query);
    writer_free(&body);
    writer_free(&reply);
    return rc;
}

static int attach(struct client *client, uint32_t index, struct error *err)
{
    const struct source *source = &client->sources->items[index];
    struct catalog_source *served = &client->served[index];
    struct node top = {.ino = source->name ? 0 : NAMESPACE_ROOT,
                       .parent = NAMESPACE_ROOT,
                       .source = index,
                       .path = source->prefix,
                       .listed_ns = NODE_NEVER,
                       .seen_ns = NODE_ALWAYS};

    int rc = peer_is_embedded(client->peer) ? adopt(source, served, err)
                                            : resolve(client, source, served, err);
    if (rc == 0)
        rc = stat_top(client, index, &top.entry, err);
    if (rc < 0)
        return rc;
    top.entry.name = source->name ? source->name : "";
    top.entry.version = "";
    return namespace_graft(client->names, &top, err);
}

/* The directory that holds named sources. No store lists it, so it never gets old. */
static int graft_top(struct client *client, struct error *err)
{
    struct node top = {.ino = NAMESPACE_ROOT,
                       .parent = NAMESPACE_ROOT,
                       .source = (uint32_t)client->sources->count,
                       .entry = {.name = "",
                                 .version = "",
                                 .mtime_ns = time(NULL) * NS_PER_S,
                                 .mode = S_IFDIR | 0755,
                                 .uid = OWNER_UNKNOWN,
                                 .gid = OWNER_UNKNOWN},
                       .path = "",
                       .listed_ns = NODE_ALWAYS,
                       .seen_ns = NODE_ALWAYS};

    client->served[top.source] = (struct catalog_source){.store = "", .ttl_ms = FOREVER_MS};
    return namespace_graft(client->names, &top, err);
}

static int build_tree(struct client *client, const struct client_config *config, struct error *err)
{
    const struct sources *sources = client->sources;

    client->served = calloc(sources->count + 1, sizeof *client->served);
    if (!client->served)
        return error_no_memory(err);
    int rc = namespace_create(config->state_dir, true, &client->names, err);
    if (rc == 0 && sources->items[0].name)
        rc = graft_top(client, err);
    for (uint32_t i = 0; rc == 0 && i < sources->count; i++) {
        client->served[i].salt = config->salt;
        rc = attach(client, i, err);
    }
    if (rc < 0)
        return rc;

    const struct catalog_config catalog = {client->names, client->served, sources->count + 1,
                                           peer_query, client->peer};
    return catalog_start(&catalog, &client->catalog, err);
}

static int start_readahead(struct client *client, struct error *err)
{
    struct info info;

    int rc = peer_info(client->peer, START_TIMEOUT_MS, &info, err);
    if (rc == 0)
        rc = readahead_create(info_value(&info, "capacity_bytes"), &client->readahead, err);
    return rc < 0 ? rc : neighbours_start(client, &client->neighbours, err);
}

int client_start(const struct client_config *config, struct client **out, struct error *err)
{
    struct client *client = calloc(1, sizeof *client);

    if (!client)
        return error_no_memory(err);
    client->sources = config->peer.sources;
    int rc = peer_open(&config->peer, &client->peer, err);
    if (rc < 0) {
        free(client);
        return rc;
    }
    rc = build_tree(client, config, err);
    if (rc == 0 && config->prefetch)
        rc = start_readahead(client, err);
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
    peer_stop(client->peer);
}

void client_free(struct client *client)
{
    neighbours_stop(client->neighbours);
    catalog_stop(client->catalog);
    peer_free(client->peer);
    namespace_destroy(client->names);
    readahead_destroy(client->readahead);
    for (size_t i = 0; client->served && i < client->sources->count; i++)
        free((char *)client->served[i].store);
    free(client->served);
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

struct peer *client_peer(const struct client *client)
{
    return client->peer;
}

const struct source *client_source(const struct client *client, const struct node *node)
{
    return node->source < client->sources->count ? &client->sources->items[node->source] : NULL;
}
