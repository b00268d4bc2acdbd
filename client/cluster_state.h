/* What the cluster's own files share. */
#pragma once

#include "client/lineup.h"
#include "client/shortcut.h"

TAILQ_HEAD(waiters, cluster_waiter);

struct cluster {
    struct cluster_config config;
    uint64_t seed;
    struct pool *pool;
    struct loop *loops[CLUSTER_THREADS_MAX];
    struct event *checker;     /* on the first loop; NULL without members */
    struct event *nudger;      /* likewise */
    struct shortcut *shortcut; /* to this process's worker, if it has one */
    struct peer *own;
    struct peer *last_resort;
    struct collector collector;
    struct cluster_traffic traffic;

    pthread_mutex_t change_lock; /* one change of members at a time; over these */
    unsigned started_count;
    struct peer **retired;
    size_t retired_count, retired_capacity;

    pthread_mutex_t lock; /* over the rest; `peers` changes under both */
    _Atomic bool is_stopped;
    struct peer **peers; /* in order of name */
    size_t count;
    struct lineup lineup;
    _Atomic uint64_t generation;
    int64_t emptied_ms; /* when the last worker was lost; 0 while one is up */
    struct waiters waiters;
    unsigned nudges_left;
    void (*changed)(void *watcher);
    void *watcher;
};

/* cluster.c */

/* Under `lock`, after a change in `peers` or in the status of one. */
void cluster_redraw(struct cluster *cluster);

/* A peer's `changed`; `arg` is the cluster. */
void cluster_note_change(void *arg);

/* cluster_metrics.c */

void cluster_collect(struct collector *collector, struct sheet *sheet);

/* cluster_peers.c */

/* NULL if out of memory. */
struct peer *cluster_embed_own(struct cluster *cluster, const struct member *member,
                               const char *reason);

/* Under `change_lock`, or before anybody else has the cluster. */
int cluster_change_members(struct cluster *cluster, const struct member *list, size_t count,
                           struct error *err);
