/* A worker's end of one link: the handshake, then calls to the service. All on the server's loop.
 */
#pragma once

#include "transport/link.h"
#include "transport/served.h"

/* What a server's sessions share. */
struct sessions {
    struct loop *loop;
    struct service *service;
    const struct keyring *keys;
    uint64_t leased_bytes_max; /* by each */
    struct transport_offer offer;
    struct served served;

    LIST_HEAD(, session) open;
    unsigned count; /* with those that are closed and wait for the service */
    bool closing;
    struct latch all_gone;
};

/* Takes `link`. */
void sessions_accept(struct sessions *sessions, struct link *link);

/* Closes every link and refuses new ones. `all_gone` opens once the service has answered all. */
void sessions_close(struct sessions *sessions);
