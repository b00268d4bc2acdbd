/*
 * A read-through cache of names: it answers from the namespace while that is fresh, and otherwise
 * asks upstream and records the answer. A worker keeps one over its under-stores, and a mount one
 * over its worker.
 *
 * A look-up costs a fixed number of queries however large its directory is. Once a few have missed
 * in one directory, it is listed in the background. A directory is listed once for all who wait.
 * Names that are in use are renewed in the background before they expire.
 *
 * Where the origin fails, or takes over 3 s to answer, what is known is given however old it is;
 * but never to a question whose `max_age_ms` is 0. health.h says when that happens without asking.
 */
#pragma once

#include "cache/namespace.h"

/* An absence carries no age, so it is believed for a quarter of the TTL, and no longer than this.
 */
#define CATALOG_ABSENCE_MS_MAX 1000

struct catalog;

/* What a node's `source` indexes. */
struct catalog_source {
    const char *store;
    uint64_t salt;
    _Atomic int64_t ttl_ms;
};

struct catalog_config {
    struct names *names;                  /* outlives the catalog */
    const struct catalog_source *sources; /* as does this; each is set before a node has it */
    size_t source_count;
    void (*ask)(void *upstream, struct query *query); /* any thread; never waits */
    void *upstream;
};

/* All of it lasts only for the callback. */
struct catalog_answer {
    const struct node *node;   /* the name's node, or the listed directory; NULL on an error */
    const struct error *error; /* NULL, or -ENOENT if the name is not there, or another cause */
    int64_t valid_ms;          /* how long the node, or the name's absence, may be relied on */
};

/* Called exactly once: before the question returns, or on the catalog's thread. Must not wait. */
typedef void catalog_done(void *arg, const struct catalog_answer *answer);

int catalog_start(const struct catalog_config *config, struct catalog **out, struct error *err);

/* Once nobody asks, and upstream has answered all and fails the rest at once. NULL is allowed. */
void catalog_stop(struct catalog *catalog);

/* Any thread; never waits. The answer is no older than `max_age_ms` or the source's TTL. */
void catalog_lookup(struct catalog *catalog, uint64_t directory, const char *name,
                    int64_t max_age_ms, catalog_done *done, void *arg);

/* As catalog_lookup(), for a whole directory, which namespace_scan() then reads. */
void catalog_list(struct catalog *catalog, uint64_t directory, int64_t max_age_ms,
                  catalog_done *done, void *arg);

bool catalog_is_listing(struct catalog *catalog, uint64_t directory);

/* From now on, upstream may answer about the source only with what it has learnt since. */
void catalog_distrust_upstream(struct catalog *catalog, uint32_t source);

/* How long a node that was found by name may be relied on: what is left of its TTL, at most. */
int64_t catalog_valid_ms(const struct catalog *catalog, const struct node *node);
