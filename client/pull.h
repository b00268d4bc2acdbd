/*
 * Brings the next blocks of a stream from their workers before the reader asks, so that one reader
 * draws on many workers at once. It takes only what is cached, only over a network, and into three
 * eighths of the buffers at most. Any thread; nothing waits.
 */
#pragma once

#include "cache/node.h"
#include "client/cluster.h"
#include "client/readahead.h"

/* What is pulled lies in chunks of this size, at its multiples. */
#define PULL_CHUNK_BYTES CALL_REPLY_MAX

struct pull;

int pull_create(struct cluster *cluster, struct pull **out, struct error *err);

/* After the cluster has stopped. Drops every chunk. NULL is allowed. */
void pull_stop(struct pull *pull);

/* Once the cluster has drained. NULL is allowed. */
void pull_free(struct pull *pull);

/* Takes note of a read, and pulls what should follow it. */
void pull_ahead(struct pull *pull, const struct node *file, const struct range *read,
                unsigned replicas);

/* Whether the chunk at `offset` is here or on its way, just now. */
bool pull_has(struct pull *pull, struct file_key file, uint64_t offset);

struct pull_taker {
    struct file_key file;
    struct stretch wanted; /* within one chunk */
    /* Exactly once, perhaps at once: with leased bytes, or with NULL if they must be asked for. */
    void (*done)(struct pull_taker *taker, const void *data, struct lease *lease);

    struct peer *peer; /* for `done`: who sent the bytes; it lasts as long as the lease */
    SLIST_ENTRY(pull_taker) link;
};

void pull_take(struct pull *pull, struct pull_taker *taker);
