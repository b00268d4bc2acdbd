/* A medium that is warmfs's client in this process: all of warmfs but FUSE. */
#pragma once

#include "bench/layers/workload.h"
#include "client/client.h"

struct client_medium_config {
    const struct sources *sources;
    const char *state_dir;
    struct transport_config transport; /* with a NULL address, the worker is embedded */
    uint64_t cache_bytes;              /* of that one */
};

struct client_medium {
    struct medium medium;
    struct worker *worker;
    struct cluster *cluster;
    struct client *client;
    uint64_t *inodes; /* of each node of the tree */
};

/* The client's source shows `tree`. On failure too, the close is due. */
int client_medium_open(struct client_medium *out, const struct client_medium_config *config,
                       const struct snapshot *tree, struct error *err);

/* Does nothing to a zeroed one. */
void client_medium_close(struct client_medium *medium);
