/*
 * The workers that a process reads from, and which of them has what. Placement counts only those
 * that are up, so a worker's loss gives each of its keys to the next in rank, and its return takes
 * them back. Any thread, unless a function says otherwise.
 */
#pragma once

#include "cache/block_id.h"
#include "client/peer.h"

#define CLUSTER_THREADS_MAX 64

struct cluster;

/* All that it points to outlives the cluster. */
struct cluster_config {
    bool has_members;   /* otherwise `own` is the only worker */
    struct worker *own; /* this process's, or NULL. Among members it counts only as one of them. */
    const union address *advertised; /* where others reach `own`, or NULL */

    /* Of channels. A zero takes the default. */
    struct transport_config transport; /* without an address */
    uint64_t buffer_bytes;
    unsigned threads;
    int64_t silence_ms;

    int64_t patience_ms; /* for cluster_wait(); with 0 nothing waits */
    bool is_unlisted;    /* it is made for a moment, and kept out of the metrics */
    bool verifies;       /* every read, by its checksum */
    bool has_berths;     /* in its pool */
};

int cluster_start(const struct cluster_config *config, struct cluster **out, struct error *err);

/* Ends what is in flight on channels, and what waits. Later calls fail at once. NULL is allowed. */
void cluster_stop(struct cluster *cluster);

/* After cluster_stop(), and after stopping what answers in this process: waits for every trip. */
void cluster_drain(struct cluster *cluster);

/* After cluster_stop(), once nobody uses it and every lease is released. NULL is allowed. */
void cluster_free(struct cluster *cluster);

/* As members_config's `changed`, with the cluster as `arg`. Those that stay keep their links. */
void cluster_set_members(void *arg, const struct member *list, size_t count);

/*
 * Where calls go while no worker is up, unless one has refused our key. It fails them with
 * -ENOTCONN if it cannot help. Before the first call, and it lasts until the last.
 */
int cluster_set_last_resort(struct cluster *cluster, struct service *service, struct error *err);

const struct cluster_config *cluster_config(const struct cluster *cluster);

/* Has `changed` called whenever a worker comes or goes, until it is replaced, perhaps by NULL. It
 * must not block or use the cluster. */
void cluster_watch(struct cluster *cluster, void (*changed)(void *arg), void *arg);

struct census {
    size_t members;
    size_t up;       /* distinct workers */
    size_t down;     /* members */
    size_t untried;  /* members whose first attempt is under way */
    size_t refusing; /* members that refuse our key */
    size_t near;     /* workers in this process or on this host */
    uint64_t capacity_bytes;
};

struct census cluster_census(struct cluster *cluster);

/* Why no more workers are up, in the words of the member that has most to say. */
void cluster_explain(struct cluster *cluster, int code, struct error *err);

/* Up to `room` members from the `first`, in order of name, each held. Returns how many. */
size_t cluster_peers(struct cluster *cluster, size_t first, struct peer **out, size_t room);

/* The workers that are up, by index, each held; NULL after the last. */
struct peer *cluster_worker(struct cluster *cluster, size_t index);

struct contender;

/* Up to `room` of them, each held, and what placement knows of each. Returns how many. */
size_t cluster_contenders(struct cluster *cluster, struct peer **peers, struct contender *out,
                          size_t room);

struct choice {
    struct peer *peer; /* held; NULL if there is none */
    double score;
    bool is_replica; /* another ranks before it */
};

/*
 * One of the first `replicas` whose score for `key` is above `after`: the nearest, and otherwise
 * one that depends on this process, so that readers spread out.
 */
struct choice cluster_choose(struct cluster *cluster, uint64_t key, unsigned replicas,
                             double after);

/* The choice for the block at `offset`. It cuts `length` to the blocks in a row that share it. */
struct choice cluster_choose_run(struct cluster *cluster, struct file_key file, unsigned replicas,
                                 uint64_t offset, uint64_t *length);

/* The loop through which every read passes, or NULL if there is no such one. */
struct loop *cluster_reply_loop(struct cluster *cluster);

/* NULL without members. */
struct pool *cluster_pool(struct cluster *cluster);

/* UINT64_MAX if replies need none. */
uint64_t cluster_buffer_bytes(struct cluster *cluster);

struct cluster_traffic *cluster_traffic(struct cluster *cluster);

/* The rest is for trips. */

/* This process's worker, member or not. Held; NULL if there is none. */
struct peer *cluster_own(struct cluster *cluster);

/* Held. NULL if there is none, or if it may not be used. */
struct peer *cluster_last_resort(struct cluster *cluster);

struct cluster_waiter {
    /* Exactly once, perhaps at once: 0 if the workers have changed, -ENOTCONN or -ECANCELED. */
    void (*wake)(struct cluster_waiter *waiter, int code);
    uint64_t seen;  /* cluster_generation() from before it looked */
    int64_t end_ms; /* 0 begins a new wait, and the cluster then sets it */
    TAILQ_ENTRY(cluster_waiter) link;
};

/* Grows whenever a worker comes or goes. */
uint64_t cluster_generation(struct cluster *cluster);

/* Until `patience_ms` after the last worker was lost, or after the start if none has been up. */
void cluster_wait(struct cluster *cluster, struct cluster_waiter *waiter);

bool cluster_is_stopped(const struct cluster *cluster);
