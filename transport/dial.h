/*
 * Gets a mount authenticated links to a worker. It greets the worker over TCP and learns what is on
 * offer. Then it tries shm, or else every queue pair that is lacking at once, and hands over the
 * TCP link too if that may carry calls. All on one loop.
 */
#pragma once

#include "transport/greeting.h"

struct dial {
    /* Its owner fills in this part, and zeroes the rest. */
    struct loop *loop;
    struct pool *pool;
    const struct keyring *keys;
    const struct rdma_settings *rdma;
    enum transport_kind wanted;
    struct addresses addresses;
    int64_t silence_ms; /* the channel's */
    /* Both are called from the loop, never from within dial_start(). */
    int (*linked)(struct dial *dial, struct link *link, int rail, struct error *err); /* takes it */
    void (*done)(struct dial *dial);

    bool is_busy;       /* from dial_start() until `done` */
    struct error error; /* in `done`: why there was no link, or 0 */

    struct transport_offer offer;
    char absences[TRANSPORT_TCP + 1][304]; /* why each transport is not to be had */
    unsigned on_rail[RAILS_MAX];           /* links handed over and not lost, or under way */
    unsigned on_rail_max;
    unsigned turn;

    /* Of the dial under way. */
    struct event *timer;
    LIST_HEAD(, greeting) greetings;
    unsigned address;     /* which of `addresses` is being tried */
    struct link *greeted; /* the TCP link, until it is handed over */
    unsigned failed_rails;
    bool is_mending;
    bool has_linked;
};

int dial_init(struct dial *dial, struct error *err);

/* Unless it is busy. `is_mending` if the owner still has a link, which then is not shm. */
void dial_start(struct dial *dial, bool is_mending);

/* A link that was handed over is gone. A stream's rail is negative. */
void dial_note_loss(struct dial *dial, int rail, const struct error *cause);

/* Whether to dial again though there is a link. `stream` is TRANSPORT_AUTO if there is none. */
bool dial_lacks(const struct dial *dial, enum transport_kind stream);

unsigned dial_queue_pairs_wanted(const struct dial *dial);

/* Why calls go by `kind`. */
void dial_explain(const struct dial *dial, enum transport_kind kind, char *out, size_t size);

/* Drops whatever is under way, without `done`. */
void dial_destroy(struct dial *dial);
