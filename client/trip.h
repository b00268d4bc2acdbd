/*
 * A call that finds its own way: to the first in rank for its key, and if that worker is lost or
 * lacks the source, to the next. With none left it goes to the cluster's last resort, and failing
 * that it waits for a worker to come back.
 */
#pragma once

#include "client/cluster.h"

/* The caller fills in the call's first part but for `done`, then this first part, and zeroes the
 * rest. */
struct trip {
    struct call call;
    struct cluster *cluster;
    uint64_t key;
    unsigned replicas;
    bool is_hasty; /* it never waits, and its last resort is this process's own worker */
    double before; /* if not 0, it takes only workers whose scores are lower, and no last resort */
    /* Optional: the call is about to go to a new `choice`, and may be adapted to that. */
    void (*aim)(struct trip *trip);
    /* Optional: the call has succeeded. True if it has been changed, and the same worker is to be
     * asked again as part of the same request. If not, it may have given the call an error. */
    bool (*goes_on)(struct trip *trip);
    /* As a call's. An error names its worker. trip_end() is then due. */
    void (*done)(struct trip *trip);

    struct choice choice;
    struct account account; /* of all the calls to that choice */
    double after;           /* the score of the last worker that was passed over */
    unsigned losses;
    bool has_asked_another;
    bool has_tried_last_resort;
    struct cluster_waiter waiter;
};

void trip_start(struct trip *trip);

/* Releases the reply. It may be called again, and does nothing then. */
void trip_end(struct trip *trip);

/* Makes a hasty trip and waits for it. `reply` starts zeroed and needs freeing. */
int trip_make(struct cluster *cluster, uint64_t key, enum op op, const struct writer *body,
              size_t reply_limit, struct writer *reply, struct error *err);
