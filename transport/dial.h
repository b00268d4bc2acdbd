/*
 * Gets a mount an authenticated link to a worker. It greets the worker over TCP, learns what is on
 * offer, and then greets it again over each better transport until one works. All on one loop.
 */
#pragma once

#include "transport/handshake.h"
#include "transport/link.h"

struct dial {
    /* Its owner fills in this part, and zeroes the rest. */
    struct loop *loop;
    struct pool *pool;
    const struct keyring *keys;
    enum transport_kind wanted;
    struct addresses addresses;
    /*
     * Called from the loop, never from within dial_start(). The link is now the owner's, with its
     * credits agreed; or it is NULL, and `error` says why.
     */
    void (*done)(struct dial *dial, struct link *link);

    struct error error;
    char reason[512]; /* why the link is of its kind */

    struct event *timer;
    unsigned address;       /* which of `addresses` is being tried */
    struct link *greeted;   /* the TCP link, once its handshake is through */
    struct link *candidate; /* the link whose handshake is under way */
    struct handshake handshake;
    struct transport_offer offer;
    unsigned tried; /* how many transports have been tried since the greeting */
    bool welcomed;
};

int dial_init(struct dial *dial, struct error *err);

/* It may be started again once it is done. */
void dial_start(struct dial *dial);

/* Drops whatever is under way, without `done`. */
void dial_destroy(struct dial *dial);
