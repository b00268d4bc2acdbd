/*
 * A client: one tree of files over one or more sources, with its names in a catalog and its bytes
 * from a cluster of workers. It knows nothing of FUSE. Any thread, unless a function says
 * otherwise.
 */
#pragma once

#include <sys/uio.h>

#include "base/estate.h"
#include "cache/catalog.h"
#include "client/cluster.h"
#include "client/readahead.h"

#define CLIENT_READ_BYTES_MAX CALL_REPLY_MAX

struct client;

struct client_config {
    struct cluster *cluster; /* outlives the client, and has no other */
    /* They make the tree: one without a name as the whole, or each as a subdirectory. */
    const struct sources *sources;
    const char *state_dir;
    bool prefetch;
    bool origin_fallback;
    bool writes; /* to the sources that allow it, through a desk */
    uint64_t salt;
    struct estate *estate;
    bool is_stateless; /* it leaves no name in `state_dir`, which others may use too */
};

/*
 * Blocks until the workers have shown that they can serve every source. An heir asks nobody: it has
 * its predecessor's inodes, and its sources under the same indexes.
 */
int client_start(const struct client_config *config, struct client **out, struct error *err);

/* Once no more reads begin. Stops the cluster and its own worker, and so all that is in flight. */
void client_stop(struct client *client);

/* After client_stop(), once nobody else uses it. The catalog's last answers come from within it. */
void client_free(struct client *client);

struct names *client_names(const struct client *client);
struct catalog *client_catalog(const struct client *client);
struct cluster *client_cluster(const struct client *client);

/* What it has asked of the origin itself, for want of a worker. */
struct fallback_counters {
    uint64_t reads, read_bytes, queries;
    uint64_t origin_bytes; /* whole blocks; 0 where the process's own worker counts them */
};

struct fallback_counters client_fallback_counters(const struct client *client);

struct tree_change {
    const struct sources *sources; /* outlives the client; named if the first ones were */
    void (*outdated)(void *arg,
                     uint64_t ino); /* optional: the top of a source that is no longer shown */
    void *arg;
};

/* Shows these sources and no others. Blocks while it asks the workers, whose refusal changes
 * nothing. One at a time. */
int client_change_tree(struct client *client, const struct tree_change *change, struct error *err);

/* The tops of removed sources, of which a predecessor may not have told the kernel. */
void client_report_outdated(struct client *client, void (*outdated)(void *arg, uint64_t ino),
                            void *arg);

/* NULL for the top of a tree of several sources. */
const struct source *client_source(const struct client *client, const struct node *node);

/* The store in which the node is changed, or NULL if it is read-only. */
struct ufs *client_outlet(const struct client *client, const struct node *node);

/* As catalog_list(), for a reader, whose next listings it may guess. */
void client_list(struct client *client, uint64_t directory, catalog_done *done, void *arg);

/* It lasts only for the callback. */
struct read_result {
    uint64_t ino;
    struct iovec pieces[2];
    int piece_count;
    size_t size;
    const struct error *error; /* NULL on success; -ESTALE if the file has changed or gone */
    const char *server,
        *tier;      /* as a trace_event's, of the slower piece; NULL if nobody was asked */
    bool is_direct; /* an RDMA Write has put the bytes at their destination */
};

/* Called exactly once, on any thread, perhaps before the read returns. It must not block. */
typedef void client_read_done(void *arg, const struct read_result *result);

/* Gives all `size` bytes, or those up to the end of the file, or an error. Never waits. */
void client_read(struct client *client, const struct node *file, uint64_t offset, size_t size,
                 client_read_done *done, void *arg);

/*
 * As client_read(), for bytes that cross no multiple of CLIENT_READ_BYTES_MAX. Unless it fails they
 * are at the destination by `done`. Either way, nothing is written there afterwards.
 */
void client_read_into(struct client *client, const struct node *file, struct stretch wanted,
                      struct destination destination, client_read_done *done, void *arg);

struct refresh_request {
    uint64_t ino;
    bool (*is_cancelled)(void *arg);
    /* A node that has been replaced or removed, which is now stale; or a directory. */
    void (*outdated)(void *arg, uint64_t ino);
    void *arg;
};

/* Asks the origin again about a node and all that is known below it. Blocks meanwhile. */
int client_refresh(struct client *client, const struct refresh_request *request, struct error *err);
