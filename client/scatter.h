/*
 * One question for many workers at once. Its items are packed into as few calls as will hold them,
 * each worker's apart. Nothing is repeated or sent elsewhere: a lost worker's calls just fail.
 */
#pragma once

#include "client/cluster.h"

/* The caller fills in the first part and zeroes the rest. One thread adds, and then ends it. */
struct scatter {
    enum op op;
    enum call_class class;
    size_t reply_limit;
    /* Optional. For each call, failed ones too, and perhaps on several threads at once. */
    void (*answered)(struct scatter *scatter, struct peer *peer, const struct call *call);
    /* Exactly once, after the last of those and scatter_end(). NULL for scatter_wait(). */
    void (*done)(struct scatter *scatter);

    bool fell_short;         /* an item had no worker, or no memory */
    _Atomic long unanswered; /* less one, once it has been ended */
    SLIST_HEAD(, parcel) open;
    struct latch *finished;
};

/* Takes over the hold on `peer`, which may be NULL. An empty item makes an empty call. */
void scatter_add(struct scatter *scatter, struct peer *peer, const struct writer *item);

/* Adds the range's blocks, each for its worker. */
void scatter_add_range(struct scatter *scatter, struct cluster *cluster, struct file_key key,
                       unsigned replicas, const struct range *range);

void scatter_end(struct scatter *scatter);

/* Ends it, and returns once every call has been answered. */
void scatter_wait(struct scatter *scatter);
