/* Offers a service to channels, over every transport that the configuration and the host allow. */
#pragma once

#include "base/region.h"
#include "transport/address.h"
#include "transport/service.h"
#include "transport/transport.h"

struct server;

struct server_config {
    /* Port 0 picks a free one. TRANSPORT_AUTO offers all that work here, and logs why any does not;
     * a transport given by name is the only one to carry calls, and must work. */
    struct transport_config transport;
    struct service *service;
    /* Replies that lie in it are delivered without a copy: shm clients map it, which needs it to be
     * shareable, and RDMA Writes start from it. Other replies are copied. */
    const struct region *arena;
    /* A link's further calls wait while its replies hold this much, so a stalled mount leaves room
     * for the others. 0 is no limit. */
    uint64_t leased_bytes_max;
    /* A testbed stands beside the process's own server: it has no metrics, and listens on this port
     * of the same address. */
    bool is_testbed;
    uint16_t testbed_port;
};

/* Where a server that is given this name listens, in numbers. */
int server_resolve(const char *name, struct address_text *out, struct error *err);

int server_start(const struct server_config *config, struct server **out, struct error *err);

/*
 * Closes every connection, waits for the calls that the service still has, releases every lease
 * and frees the server. A shm client may still be reading what it leased, so the service must
 * have stopped writing to the arena by now. NULL is allowed.
 */
void server_stop(struct server *server);

/* HOST:PORT, with the port that was bound. */
const char *server_address(const struct server *server);
uint16_t server_port(const struct server *server);

/* As of the start. RDMA may come and go later, with its devices. */
bool server_offers(const struct server *server, enum transport_kind kind);
