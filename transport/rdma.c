/*
 * The RDMA transport's connections, made by rdma_cm. It picks the device, port and GID from the IP
 * route, so one code path serves InfiniBand, RoCE and iWARP.
 *
 * A mount resolves the address, then the route, then connects. A worker accepts. Every link has an
 * event channel of its own, so that it can be destroyed without regard to the others.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "transport/rdma_memory.h"
#include "transport/rdma_queue.h"

#define RESOLVE_TIMEOUT_MS 2000
#define BACKLOG 1024

struct rdma_link {
    struct link link;
    struct loop *loop;
    struct pool *pool; /* a mount's */
    struct ibv_mr *memory;
    struct rdma_event_channel *channel;
    struct event *news;
    struct rdma_cm_id *id;
    struct rdma_queue *queue;
    bool may_send;
};

struct rdma_listener {
    struct listener listener;
    struct listen_request request;
    struct rdma_event_channel *channel;
    struct event *news;
    struct rdma_cm_id *id;
    struct rdma_memory arena;
};

/*
 * There are no RDMA Reads. Credits mean that a receive is always posted, so "receiver not ready" is
 * a fault: it is retried 6 times, where 7 would mean for ever.
 */
static const struct rdma_conn_param connection_terms = {.retry_count = 7, .rnr_retry_count = 6};

static struct rdma_link *rdma_of(struct link *link)
{
    return CONTAINER_OF(link, struct rdma_link, link);
}

static int no_device(struct error *err)
{
    return error_set(err, -ENODEV,
                     "this machine has no RDMA device (ibv_devices lists them; a container needs "
                     "/dev/infiniband)");
}

static int open_channel(struct rdma_event_channel **out, struct error *err)
{
    rdma_prepare_process();
    *out = rdma_create_event_channel();
    if (*out)
        return 0;
    if (errno == ENODEV || errno == ENOENT || errno == ENOSYS)
        return no_device(err);
    return error_sys(err, -errno, "cannot open /dev/infiniband/rdma_cm");
}

static int prepare_route(struct rdma_link *rdma, struct error *err)
{
    int rc = pool_register(rdma->pool, rdma->id->verbs, &rdma->memory, err);

    if (rc == 0)
        rc = rdma_queue_create(&rdma->link, rdma->loop, rdma->id, rdma->memory, &rdma->queue, err);
    if (rc == 0 && rdma_resolve_route(rdma->id, RESOLVE_TIMEOUT_MS) < 0)
        rc = error_sys(err, -errno, "no RDMA route leads to it");
    return rc;
}

static int take_news(struct rdma_link *rdma, enum rdma_cm_event_type type, int status,
                     struct error *err)
{
    struct rdma_conn_param terms = connection_terms;

    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return prepare_route(rdma, err);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return rdma_connect(rdma->id, &terms) < 0 ? error_sys(err, -errno, "cannot connect") : 0;
    case RDMA_CM_EVENT_ESTABLISHED:
        log_debug("RDMA connection with %s on %s port %u", rdma->link.peer.text,
                  rdma->id->verbs->device->name, rdma->id->port_num);
        rdma->may_send = true;
        rdma_queue_flush(rdma->queue);
        return 0;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return error_set(err, -EHOSTUNREACH,
                         "no RDMA device here has a route to it; use the address of its RDMA port");
    case RDMA_CM_EVENT_REJECTED:
        return error_set(err, -ECONNREFUSED,
                         "it refused the RDMA connection (reason %d); see the worker's log",
                         status);
    case RDMA_CM_EVENT_DISCONNECTED:
        return error_set(err, -ECONNRESET, "it closed the connection");
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return 0;
    default:
        return error_set(err, -EIO, "%s (status %d)", rdma_event_str(type), status);
    }
}

static void on_link_news(evutil_socket_t fd, short what, void *arg)
{
    struct rdma_link *rdma = arg;
    struct rdma_cm_event *event;
    struct error fault;

    while (link_is_up(&rdma->link) && rdma_get_cm_event(rdma->channel, &event) == 0) {
        enum rdma_cm_event_type type = event->event;
        int status = event->status;
        rdma_ack_cm_event(event);
        if (take_news(rdma, type, status, &fault) < 0)
            link_fail(&rdma->link, &fault);
    }
}

static void flush_link(struct link *link)
{
    struct rdma_link *rdma = rdma_of(link);

    if (rdma->may_send)
        rdma_queue_flush(rdma->queue);
}

static struct target name_buffer(const struct link *link, const void *buffer)
{
    const struct rdma_link *rdma = (const struct rdma_link *)link;

    return (struct target){.address = (uintptr_t)buffer, .key = rdma->memory->rkey};
}

static void halt_link(struct link *link)
{
    struct rdma_link *rdma = rdma_of(link);

    if (rdma->news)
        event_free(rdma->news);
    rdma_queue_destroy(rdma->queue);
    if (rdma->id)
        rdma_destroy_id(rdma->id);
    if (rdma->channel)
        rdma_destroy_event_channel(rdma->channel);
}

static void free_link(struct link *link)
{
    free(rdma_of(link));
}

/* NULL on failure. */
static struct rdma_link *create_link(struct loop *loop, const union address *peer,
                                     struct error *err)
{
    static const struct link_ops ops = {
        .flush = flush_link, .target = name_buffer, .halt = halt_link, .free = free_link};
    struct rdma_link *rdma = calloc(1, sizeof *rdma);

    if (!rdma) {
        error_no_memory(err);
        return NULL;
    }
    rdma->loop = loop;
    rdma->link.peer = address_format(peer);
    if (link_init(&rdma->link, &ops, TRANSPORT_RDMA, loop, err) == 0 &&
        open_channel(&rdma->channel, err) == 0) {
        rdma->news = rdma_watch(loop, rdma->channel->fd, on_link_news, rdma);
        if (rdma->news)
            return rdma;
        error_no_memory(err);
    }
    link_free(&rdma->link);
    return NULL;
}

static int connect_link(const struct connect_request *request, struct link **out, struct error *err)
{
    union address address = address_with_port(request->address, request->offer->rdma_port);
    struct rdma_link *rdma = create_link(request->loop, &address, err);

    if (!rdma)
        return err->code;
    rdma->pool = request->pool;
    if (rdma_create_id(rdma->channel, &rdma->id, NULL, RDMA_PS_TCP) < 0 ||
        rdma_resolve_addr(rdma->id, NULL, &address.any, RESOLVE_TIMEOUT_MS) < 0) {
        int rc = error_sys(err, -errno, "no RDMA device here has a route to it");
        link_free(&rdma->link);
        return rc;
    }
    *out = &rdma->link;
    return 0;
}

static int accept_link(struct rdma_listener *listener, struct rdma_link *rdma, struct error *err)
{
    struct rdma_conn_param terms = connection_terms;

    rdma->memory = rdma_memory_find(&listener->arena, rdma->id->verbs);
    if (!rdma->memory)
        return error_set(err, -ENODEV, "%s was not up when the worker started; restart it",
                         rdma->id->verbs->device->name);
    if (rdma_migrate_id(rdma->id, rdma->channel) < 0)
        return error_sys(err, -errno, "cannot watch the connection");
    int rc = rdma_queue_create(&rdma->link, rdma->loop, rdma->id, rdma->memory, &rdma->queue, err);
    if (rc == 0 && rdma_accept(rdma->id, &terms) < 0)
        rc = error_sys(err, -errno, "cannot accept");
    return rc;
}

static void take_request(struct rdma_listener *listener, struct rdma_cm_id *id)
{
    union address peer;
    struct error fault;

    memcpy(&peer, &id->route.addr.dst_storage, sizeof peer);
    struct rdma_link *rdma = create_link(listener->request.loop, &peer, &fault);
    if (rdma) {
        rdma->id = id;
        if (accept_link(listener, rdma, &fault) == 0) {
            listener->request.accepted(listener->request.owner, &rdma->link);
            return;
        }
    }
    log_warn("refused an RDMA connection from %s: %s", address_format(&peer).text, fault.text);
    rdma_reject(id, NULL, 0);
    if (rdma)
        link_free(&rdma->link);
    else
        rdma_destroy_id(id);
}

static void on_listener_news(evutil_socket_t fd, short what, void *arg)
{
    struct rdma_listener *listener = arg;
    struct rdma_cm_event *event;

    while (rdma_get_cm_event(listener->channel, &event) == 0) {
        enum rdma_cm_event_type type = event->event;
        struct rdma_cm_id *id = event->id;
        rdma_ack_cm_event(event);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
            take_request(listener, id);
        else
            log_warn("the RDMA listener got %s", rdma_event_str(type));
    }
}

static bool has_active_port(struct ibv_context *device)
{
    struct ibv_device_attr limits;
    struct ibv_port_attr port;

    if (ibv_query_device(device, &limits) != 0)
        return false;
    for (unsigned number = 1; number <= limits.phys_port_cnt; number++)
        if (ibv_query_port(device, (uint8_t)number, &port) == 0 && port.state == IBV_PORT_ACTIVE)
            return true;
    return false;
}

/*
 * With the device that holds the address, or with every live one if it is a wildcard. Peers get no
 * access; local write is what makes the kernel pin the very pages that the worker will fill.
 */
static int register_arena(struct rdma_listener *listener, struct error *err)
{
    const struct region *arena = listener->request.arena;
    struct ibv_context **devices = rdma_get_devices(NULL);
    int rc = error_set(err, -ENETDOWN, "no RDMA port for this address is active; see ibv_devinfo");

    for (size_t i = 0; devices && devices[i]; i++) {
        if ((listener->id->verbs && devices[i] != listener->id->verbs) ||
            !has_active_port(devices[i]))
            continue;
        rc = rdma_memory_add(&listener->arena, devices[i], arena->base, arena->size,
                             IBV_ACCESS_LOCAL_WRITE, err);
        if (rc < 0)
            break;
        log_info("registered the cache with %s", devices[i]->device->name);
    }
    rdma_free_devices(devices);
    return rc;
}

/* The TCP port's number if it is free. iWARP shares TCP's ports, so there it never is. */
static int bind_listener(struct rdma_listener *listener, struct error *err)
{
    union address address = listener->request.address;
    int code = 0;

    for (int tries = 0; tries < 2; tries++) {
        if (rdma_create_id(listener->channel, &listener->id, NULL, RDMA_PS_TCP) < 0)
            return error_sys(err, -errno, "cannot make an RDMA listener");
        if (rdma_bind_addr(listener->id, &address.any) == 0 &&
            rdma_listen(listener->id, BACKLOG) == 0)
            return 0;
        code = errno;
        rdma_destroy_id(listener->id);
        listener->id = NULL;
        address = address_with_port(&address, 0);
    }
    if (code == ENODEV || code == EADDRNOTAVAIL || code == ENOENT)
        return error_set(err, -ENODEV, "no RDMA device has the address %s; listen on one that does",
                         address_format(&listener->request.address).text);
    return error_sys(err, -code, "cannot listen for RDMA");
}

static void close_listener(struct listener *base)
{
    struct rdma_listener *listener = CONTAINER_OF(base, struct rdma_listener, listener);

    if (listener->news)
        event_free(listener->news);
    /* Before the last id goes, which may close the device. */
    rdma_memory_clear(&listener->arena);
    if (listener->id)
        rdma_destroy_id(listener->id);
    if (listener->channel)
        rdma_destroy_event_channel(listener->channel);
    free(listener);
}

static int start_listener(struct listen_request *request, struct listener **out, struct error *err)
{
    struct rdma_listener *listener = calloc(1, sizeof *listener);

    if (!listener)
        return error_no_memory(err);
    listener->listener.close = close_listener;
    listener->request = *request;
    int rc = open_channel(&listener->channel, err);
    /* Registering would commit the whole cache, for mounts that do better with shm. */
    if (rc == 0 && !request->required && address_is_loopback(&request->address))
        rc = error_set(err, -ENODEV, "it listens on a loopback address");
    if (rc == 0)
        rc = bind_listener(listener, err);
    if (rc == 0)
        rc = register_arena(listener, err);
    if (rc == 0) {
        listener->news =
            rdma_watch(request->loop, listener->channel->fd, on_listener_news, listener);
        rc = listener->news ? 0 : error_no_memory(err);
    }
    if (rc < 0) {
        close_listener(&listener->listener);
        return rc;
    }
    request->offer.rdma_port = ntohs(rdma_get_src_port(listener->id));
    *out = &listener->listener;
    return 0;
}

const struct transport_ops rdma_ops = {.listen = start_listener, .connect = connect_link};
