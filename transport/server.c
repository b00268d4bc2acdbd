#include "transport/server.h"

#include <stdlib.h>

#include "base/log.h"
#include "transport/session.h"

struct server {
    struct sessions sessions;
    struct listener *listeners[TRANSPORT_TCP + 1];
    struct address_text address;
    uint16_t port;
    uint8_t kinds; /* that could carry calls at the start */
};

struct start {
    struct server *server;
    enum transport_kind wanted;
    struct listen_request request;
    struct error *err;
    int rc;
};

static void on_accepted(void *arg, struct link *link)
{
    struct server *server = arg;

    for (size_t i = 0; link->kind == TRANSPORT_TCP && i < ARRAY_SIZE(server->listeners); i++)
        if (server->listeners[i] && server->listeners[i]->refresh)
            server->listeners[i]->refresh(server->listeners[i], &server->sessions.offer);
    sessions_accept(&server->sessions, link);
}

static int offer(struct start *start, enum transport_kind kind)
{
    struct listen_request *request = &start->request;
    bool carries_calls = start->wanted == TRANSPORT_AUTO || start->wanted == kind;

    if (!carries_calls && kind != TRANSPORT_TCP)
        return 0;
    request->required = start->wanted == kind || kind == TRANSPORT_TCP;
    int rc = transport_ops_of(kind)->listen(request, &start->server->listeners[kind], start->err);
    if (rc == 0 && carries_calls)
        request->offer.kinds |= (uint8_t)(1U << kind);
    bool is_awaited = rc == 0 && kind == TRANSPORT_RDMA && *request->offer.rdma_absence;
    if (is_awaited)
        log_info("not serving rdma for now: %s", request->offer.rdma_absence);
    else if (rc == 0 && carries_calls)
        start->server->kinds |= (uint8_t)(1U << kind);
    if (rc == 0 || kind == TRANSPORT_TCP)
        return rc;
    if (request->required)
        return error_wrap(start->err, "cannot serve %s (--transport auto does without)",
                          transport_names[kind]);
    log_info("not serving %s: %s", transport_names[kind], start->err->text);
    if (kind == TRANSPORT_RDMA)
        (void)snprintf(request->offer.rdma_absence, sizeof request->offer.rdma_absence, "%.250s",
                       start->err->text);
    return 0;
}

/* On the loop, so that no mount is greeted before the offer is complete. */
static void listen_on_all(void *arg)
{
    static const enum transport_kind order[] = {TRANSPORT_TCP, TRANSPORT_SHM, TRANSPORT_RDMA};
    struct start *start = arg;

    for (size_t i = 0; i < ARRAY_SIZE(order) && start->rc == 0; i++)
        start->rc = offer(start, order[i]);
    start->server->sessions.offer = start->request.offer;
    start->server->address = address_format(&start->request.address);
    start->server->port = address_port(&start->request.address);
}

/* "localhost" names two addresses, and mounts are likelier to be given the IPv4 one. */
static union address choose_address(const struct addresses *addresses)
{
    for (unsigned i = 0; i < addresses->count; i++)
        if (addresses->items[i].any.sa_family == AF_INET)
            return addresses->items[i];
    return addresses->items[0];
}

int server_resolve(const char *name, struct address_text *out, struct error *err)
{
    struct addresses addresses;

    int rc = address_resolve(name, &addresses, err);
    if (rc < 0)
        return rc;
    union address address = choose_address(&addresses);
    *out = address_format(&address);
    return 0;
}

int server_start(const struct server_config *config, struct server **out, struct error *err)
{
    struct addresses addresses;

    int rc = address_resolve(config->transport.address, &addresses, err);
    if (rc < 0)
        return rc;
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return error_no_memory(err);
    server->sessions = (struct sessions){
        .service = config->service,
        .keys = config->transport.keys,
        .leased_bytes_max = config->leased_bytes_max ? config->leased_bytes_max : UINT64_MAX,
        .all_gone = LATCH_INIT};
    rc = loop_start("warmfs-serve", &server->sessions.loop, err);
    if (rc < 0) {
        free(server);
        return rc;
    }

    union address address = choose_address(&addresses);
    if (config->is_testbed)
        address = address_with_port(&address, config->testbed_port);
    else
        served_register(&server->sessions.served);

    struct start start = {.server = server,
                          .wanted = config->transport.kind,
                          .request = {.loop = server->sessions.loop,
                                      .arena = config->arena,
                                      .rdma = rdma_settings_or_defaults(config->transport.rdma),
                                      .address = address,
                                      .accepted = on_accepted,
                                      .owner = server},
                          .err = err};
    loop_call(server->sessions.loop, listen_on_all, &start);
    if (start.rc < 0)
        server_stop(server);
    else
        *out = server;
    return start.rc;
}

static void close_all(void *arg)
{
    struct server *server = arg;

    sessions_close(&server->sessions);
    for (size_t i = 0; i < ARRAY_SIZE(server->listeners); i++)
        if (server->listeners[i])
            server->listeners[i]->close(server->listeners[i]);
}

void server_stop(struct server *server)
{
    if (!server)
        return;
    metrics_unregister(&server->sessions.served.collector);
    loop_call(server->sessions.loop, close_all, server);
    latch_wait(&server->sessions.all_gone);
    loop_stop(server->sessions.loop);
    free(server);
}

const char *server_address(const struct server *server)
{
    return server->address.text;
}

uint16_t server_port(const struct server *server)
{
    return server->port;
}

bool server_offers(const struct server *server, enum transport_kind kind)
{
    return server->kinds & 1U << kind;
}
