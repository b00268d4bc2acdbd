/* A mount's side of one handshake: it connects by one transport, under a deadline. On one loop. */
#pragma once

#include "transport/handshake.h"
#include "transport/link.h"

struct greeting {
    /* Its owner's to use. */
    LIST_ENTRY(greeting) siblings;
    void *owner;
    int rail;
    unsigned place; /* among the links of that rail */

    enum transport_kind kind;
    struct transport_offer offer; /* once it has succeeded */
    struct error error;           /* once it has failed */

    void (*done)(struct greeting *greeting, struct link *link);
    struct connect_request request;
    union address address; /* the request's */
    enum { GREETING_PLAIN, GREETING_QUEUED, GREETING_ADMITTED } stage;
    TAILQ_ENTRY(greeting) in_queue;
    struct link *link; /* NULL while it is queued, or if it then could not connect */
    struct event *timer;
    struct handshake handshake;
    bool welcomed;
};

/*
 * `done` is called from the loop, never from within a link. The link is then the callee's, with its
 * credits agreed, and may wait as it is until it gets events; or it is NULL. NULL on failure.
 * The request's offer outlives the greeting.
 */
struct greeting *greeting_start(enum transport_kind kind, const struct connect_request *request,
                                const struct keyring *keys,
                                void (*done)(struct greeting *greeting, struct link *link),
                                struct error *err);

/* In or after `done`, or before it to give up. */
void greeting_free(struct greeting *greeting);
