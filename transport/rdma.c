/*
 * The RDMA transport's connections, made by rdma_cm. It picks the device, port and GID from the IP
 * route, so one code path serves InfiniBand, RoCE and iWARP.
 *
 * A mount resolves the address, then the route, then connects. A worker accepts. Any fault ends the
 * link, be it of the queue pair, the port or the device; what comes next is the channel's to say.
 */
#include "transport/rdma.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"
#include "transport/rdma_device.h"
#include "transport/rdma_nics.h"
#include "transport/rdma_queue.h"
#include "transport/rdma_usage.h"

#define RESOLVE_TIMEOUT_MS 2000
#define FAREWELL_MS 100
#define TERMS_BYTES 18
#define REJECTION_BYTES_MAX 148 /* InfiniBand's, which is the least */

/* 4.096 µs times 2 to this power, 268 ms. With the usual 2 s, one lost packet looks like death. */
#define ACK_TIMEOUT 16

#define RNR_TIMER 12 /* the code for 0.64 ms; rdma_cm leaves it at 655 ms */
#define RNR_FOR_EVER 7

struct rdma_link {
    struct link link;
    struct rdma_endpoint endpoint;
    struct loop *loop;
    const struct rdma_settings *settings;
    struct rdma_hub *hub;
    struct rdma_cm_id *id;
    struct rdma_tenant tenant;
    struct rdma_plan plan;
    struct rdma_queue *queue;
    const struct rdma_memory *memory;
    bool has_lingered;
    struct ibv_qp *wreck; /* while it is being destroyed */
    struct task teardown;
    bool is_freed;

    struct rdma_arena *arena; /* a worker's */
    struct pool *pool;        /* a mount's */
    unsigned siblings;
};

static struct rdma_link *rdma_of(struct link *link)
{
    return CONTAINER_OF(link, struct rdma_link, link);
}

/*
 * There are no RDMA Reads. No letter is sent without a receive, but a card also answers "receiver
 * not ready" while it pages a buffer in, for as long as that takes. The silence limits bound it.
 */
static struct rdma_conn_param put_terms(const struct rdma_link *rdma, uint8_t bytes[TERMS_BYTES])
{
    struct writer writer = writer_over(bytes, TERMS_BYTES);
    /* Berths may come to lie anywhere. The device still holds each key to its own memory. */
    const struct window buffers = rdma->pool && pool_allows_berths(rdma->pool)
                                      ? (struct window){0, UINT64_MAX}
                                      : rdma->link.buffers;

    put_u16(&writer, (uint16_t)rdma->plan.receives);
    put_u64(&writer, buffers.address);
    put_u64(&writer, buffers.size);
    return (struct rdma_conn_param){.private_data = bytes,
                                    .private_data_len = TERMS_BYTES,
                                    .retry_count = 7,
                                    .rnr_retry_count = RNR_FOR_EVER};
}

static int take_terms(struct rdma_link *rdma, const struct rdma_news *news, struct error *err)
{
    struct reader reader = reader_over(news->data, news->data_size);
    uint32_t receives = get_u16(&reader);
    struct window buffers;

    buffers.address = get_u64(&reader);
    buffers.size = get_u64(&reader);
    if (reader.failed || receives < RDMA_RECEIVES_MIN)
        return error_set(err, -EPROTO, "the terms of the connection are not warmfs's");
    if (rdma->arena)
        rdma->link.buffers = buffers;
    rdma_queue_open(rdma->queue, receives);
    return 0;
}

/* Before the route is resolved. Where a kernel has neither option, its defaults still work. */
static void set_options(const struct rdma_link *rdma)
{
    uint8_t timeout = ACK_TIMEOUT;
    uint8_t tos = (uint8_t)rdma->settings->tos;

    rdma_set_option(rdma->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    if (tos > 0 &&
        rdma_set_option(rdma->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos) < 0)
        log_warn("cannot set --rdma-tos for %s: %s", rdma->link.peer.text, strerror(errno));
}

/* Once connected, since connecting sets it too. iWARP has no such timer. */
static void shorten_rnr_timer(const struct rdma_link *rdma)
{
    struct ibv_qp_attr state = {.min_rnr_timer = RNR_TIMER};

    if (rdma->id->verbs->device->transport_type != IBV_TRANSPORT_IB)
        return;
    int code = ibv_modify_qp(rdma->id->qp, &state, IBV_QP_MIN_RNR_TIMER);
    if (code != 0)
        log_debug("cannot set the RNR timer for %s: %s", rdma->link.peer.text, strerror(abs(code)));
}

static void on_alarm(evutil_socket_t none, short what, void *arg)
{
    struct rdma_link *rdma = arg;
    const char *device = rdma->id->verbs->device->name;
    struct error fault;

    if (rdma->tenant.trouble == -ENETDOWN)
        error_set(&fault, -ENETDOWN, "port %u of %s went down", rdma->id->port_num, device);
    else
        error_set(&fault, -ENODEV, "the device %s is gone", device);
    link_fail(&rdma->link, &fault);
}

static int enter_device(struct rdma_link *rdma, struct error *err)
{
    int rc = rdma_device_enter(&rdma->tenant, rdma->id, rdma->loop, on_alarm, rdma, err);

    if (rc == 0)
        rc = rdma_plan_queues(rdma->settings, &rdma->tenant.limits, !rdma->pool, &rdma->plan, err);
    rdma->link.credits = rdma->plan.credits;
    set_options(rdma);
    return rc;
}

static int make_queue(struct rdma_link *rdma, struct error *err)
{
    const struct rdma_queue_config config = {.link = &rdma->link,
                                             .hub = rdma->hub,
                                             .id = rdma->id,
                                             .memory = rdma->memory,
                                             .is_worker = !rdma->pool,
                                             .settings = rdma->settings,
                                             .plan = &rdma->plan};

    int rc = rdma_queue_create(&config, &rdma->queue, err);
    if (rdma->queue)
        rdma_usage_add_connections(1);
    return rc;
}

static int resolve_route(struct rdma_link *rdma, struct error *err)
{
    int rc = enter_device(rdma, err);

    if (rc < 0)
        return rc;
    if (rdma->siblings >= rdma->plan.queue_pairs)
        return error_set(err, -EDQUOT, "%s has only %u queue pairs for each peer",
                         rdma->id->verbs->device->name, rdma->plan.queue_pairs);
    if (rdma_resolve_route(rdma->id, RESOLVE_TIMEOUT_MS) < 0)
        return error_sys(err, -errno, "no RDMA route leads to it");
    return 0;
}

static int ask_to_connect(struct rdma_link *rdma, struct error *err)
{
    uint8_t bytes[TERMS_BYTES];

    int rc = pool_register(rdma->pool, rdma->id->verbs, &rdma->tenant.limits, rdma->settings,
                           &rdma->memory, err);
    if (rc == 0)
        rc = make_queue(rdma, err);
    if (rc < 0)
        return rc;
    rdma->link.buffers =
        (struct window){(uintptr_t)rdma->memory->span.base, rdma->memory->span.size};
    struct rdma_conn_param terms = put_terms(rdma, bytes);
    return rdma_connect(rdma->id, &terms) < 0 ? error_sys(err, -errno, "cannot connect") : 0;
}

/* What the queue pair itself says, which is not always what was asked for. */
static void note_route(const struct rdma_link *rdma)
{
    struct rdma_evidence *evidence = rdma->settings->experiment.evidence;
    struct ibv_qp_attr state = {0};
    struct ibv_qp_init_attr shape;
    char gid[INET6_ADDRSTRLEN] = "";

    ibv_query_qp(rdma->id->qp, &state, IBV_QP_AV, &shape);
    if (evidence) {
        evidence->traffic_class = state.ah_attr.grh.traffic_class;
        evidence->on_demand += rdma->memory->on_demand;
    }
    inet_ntop(AF_INET6, &rdma->id->route.addr.addr.ibaddr.sgid, gid, sizeof gid);
    log_write(!evidence && rdma_device_is_news(&rdma->tenant) ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
              "RDMA with %s by %s port %u, GID %u (%s), traffic class %u, depth %u, inline %u",
              rdma->link.peer.text, rdma->id->verbs->device->name, rdma->id->port_num,
              state.ah_attr.grh.sgid_index, gid, state.ah_attr.grh.traffic_class,
              rdma->plan.credits, rdma->plan.inline_bytes);
}

static int take_news(struct rdma_link *rdma, const struct rdma_news *news, struct error *err)
{
    switch (news->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return resolve_route(rdma, err);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return ask_to_connect(rdma, err);
    case RDMA_CM_EVENT_ESTABLISHED:
        shorten_rnr_timer(rdma);
        note_route(rdma);
        return rdma->pool ? take_terms(rdma, news, err) : 0;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return error_set(err, -EHOSTUNREACH, "no RDMA device here has a route to %s",
                         rdma->link.peer.text);
    case RDMA_CM_EVENT_REJECTED:
        if (news->data[0])
            return error_set(err, -ECONNREFUSED, "the worker says: %s", (const char *)news->data);
        return error_set(err, -ECONNREFUSED, "it refused the RDMA connection (reason %d)",
                         news->status);
    case RDMA_CM_EVENT_DISCONNECTED:
        return error_set(err, -ECONNRESET, "it closed the connection");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return error_set(err, -ENODEV, "the RDMA device is gone");
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return 0;
    default:
        return error_set(err, -EIO, "%s (status %d)", rdma_event_str(news->type), news->status);
    }
}

static void on_news(struct rdma_endpoint *endpoint, const struct rdma_news *news)
{
    struct rdma_link *rdma = CONTAINER_OF(endpoint, struct rdma_link, endpoint);
    struct error fault;

    if (link_is_up(&rdma->link) && take_news(rdma, news, &fault) < 0)
        link_fail(&rdma->link, &fault);
}

static void flush_link(struct link *link)
{
    struct rdma_link *rdma = rdma_of(link);

    if (rdma->queue)
        rdma_queue_flush(rdma->queue);
}

static struct target name_buffer(const struct link *link, const void *buffer)
{
    const struct rdma_link *rdma = (const struct rdma_link *)link;

    return (struct target){.address = (uintptr_t)buffer, .key = rdma->memory->chunks[0]->rkey};
}

static bool name_place(const struct link *link, struct destination place, struct target *out)
{
    const struct rdma_link *rdma = (const struct rdma_link *)link;

    out->address = (uintptr_t)place.data;
    return pool_berth_key(rdma->pool, place.berth, rdma->memory, &out->key);
}

/* Destroying the queue pair at once could overtake a refusal that has just been posted. */
static bool linger(struct link *link)
{
    struct rdma_link *rdma = rdma_of(link);
    struct timeval delay = timeval_from_ms(FAREWELL_MS);

    if (!link->has_refused || rdma->has_lingered)
        return false;
    rdma->has_lingered = true;
    return event_add(link->reaper, &delay) == 0;
}

static void release_all(struct rdma_link *rdma)
{
    /* A transfer can fail a moment before its port is reported down. */
    bool may_be_cut_off = rdma->link.error.code == -EIO || rdma->tenant.trouble == -ENETDOWN;

    if (rdma->queue)
        rdma_usage_add_connections(-1);
    rdma_queue_destroy(rdma->queue);
    rdma_arena_release(rdma->arena);
    if (rdma->pool && rdma->memory)
        pool_unregister(rdma->pool, rdma->memory);
    if (rdma->id && !(may_be_cut_off && rdma_device_disconnect_later(&rdma->tenant, rdma->id)))
        rdma_destroy_id(rdma->id); /* which disconnects it */
    rdma_device_leave(&rdma->tenant);
    rdma_hub_release(rdma->hub);
}

static void finish_teardown(struct task *task)
{
    struct rdma_link *rdma = CONTAINER_OF(task, struct rdma_link, teardown);

    rdma->wreck = NULL;
    release_all(rdma);
    loop_let_go(rdma->loop);
    if (rdma->is_freed)
        free(rdma);
}

static void destroy_wreck(struct task *task)
{
    struct rdma_link *rdma = CONTAINER_OF(task, struct rdma_link, teardown);
    int64_t began_ms = clock_now_ms();

    ibv_destroy_qp(rdma->wreck);
    log_debug("destroyed the queue pair to %s in %jd ms", rdma->link.peer.text,
              (intmax_t)(clock_now_ms() - began_ms));
    task->run = finish_teardown;
    loop_post(rdma->loop, task);
}

/*
 * Destroying a queue pair is slow on a card, and Soft-RoCE waits up to 50 s for packets that are
 * stuck in a dead port. The loop's other links, which carry on in its place, cannot wait for that.
 */
static void halt_link(struct link *link)
{
    struct rdma_link *rdma = rdma_of(link);

    rdma->wreck = rdma_queue_halt(rdma->queue);
    if (!rdma->wreck) {
        release_all(rdma);
        return;
    }
    loop_hold(rdma->loop);
    rdma->teardown.run = destroy_wreck;
    rdma_device_tear_down(&rdma->teardown);
}

static void free_link(struct link *link)
{
    struct rdma_link *rdma = rdma_of(link);

    rdma->is_freed = true;
    if (!rdma->wreck)
        free(rdma);
}

/* NULL on failure. */
static struct rdma_link *create_link(struct loop *loop, const struct rdma_settings *settings,
                                     const union address *peer, struct error *err)
{
    static const struct link_ops ops = {.flush = flush_link,
                                        .target = name_buffer,
                                        .target_berth = name_place,
                                        .linger = linger,
                                        .halt = halt_link,
                                        .free = free_link};
    struct rdma_link *rdma = calloc(1, sizeof *rdma);

    if (!rdma) {
        error_no_memory(err);
        return NULL;
    }
    rdma->endpoint.heard = on_news;
    rdma->loop = loop;
    rdma->settings = settings;
    rdma->link.peer = address_format(peer);
    if (link_init(&rdma->link, &ops, TRANSPORT_RDMA, loop, err) == 0 &&
        rdma_hub_hold(loop, &rdma->hub, err) == 0)
        return rdma;
    link_free(&rdma->link);
    return NULL;
}

static int resolve_address(struct rdma_link *rdma, const struct connect_request *request,
                           struct error *err)
{
    union address remote = *request->address;
    union address local;
    const char *nics = rdma->settings->nics;

    int rc = nics ? rdma_nics_choose_source(nics, &remote, request->turn, &local, err) : 0;
    if (rc == 0)
        rc = rdma_hub_create_id(rdma->hub, &rdma->endpoint, &rdma->id, err);
    if (rc == 0 &&
        rdma_resolve_addr(rdma->id, nics ? &local.any : NULL, &remote.any, RESOLVE_TIMEOUT_MS) < 0)
        rc = error_sys(err, -errno, "no RDMA device here has a route to %s", rdma->link.peer.text);
    return rc;
}

static int connect_link(const struct connect_request *request, struct link **out, struct error *err)
{
    struct rdma_link *rdma = create_link(request->loop, request->rdma, request->address, err);

    if (!rdma)
        return err->code;
    rdma->pool = request->pool;
    rdma->siblings = request->siblings;
    int rc = resolve_address(rdma, request, err);
    if (rc < 0)
        link_free(&rdma->link);
    else
        *out = &rdma->link;
    return rc;
}

/* A worker only ever answers, so it need not wait to hear that the connection is established. */
static int accept_link(struct rdma_link *rdma, struct rdma_arena *arena,
                       const struct rdma_news *news, struct error *err)
{
    uint8_t bytes[TERMS_BYTES];

    rdma->id = news->id;
    rdma->id->context = &rdma->endpoint;
    if (!arena || arena->memory->domain->context != rdma->id->verbs)
        return error_set(err, -ENODEV, "its cache is not yet registered with that device");
    arena->holds++;
    rdma->arena = arena;
    rdma->memory = arena->memory;
    int rc = enter_device(rdma, err);
    if (rc == 0)
        rc = make_queue(rdma, err);
    if (rc < 0)
        return rc;
    struct rdma_conn_param terms = put_terms(rdma, bytes);
    rc = take_terms(rdma, news, err);
    if (rc == 0 && rdma_accept(rdma->id, &terms) < 0)
        rc = error_sys(err, -errno, "cannot accept");
    return rc;
}

void rdma_answer(const struct listen_request *request, struct rdma_arena *arena,
                 const struct rdma_news *news)
{
    union address peer;
    struct error fault;

    memcpy(&peer, &news->id->route.addr.dst_storage, sizeof peer);
    struct rdma_link *rdma = create_link(request->loop, request->rdma, &peer, &fault);
    if (rdma && accept_link(rdma, arena, news, &fault) == 0) {
        request->accepted(request->owner, &rdma->link);
        return;
    }
    log_warn("refused an RDMA connection from %s: %s", address_format(&peer).text, fault.text);
    failures_note(
        &(struct failure){.op = "accept", .path = "", .code = fault.code, .cause = fault.text});
    rdma_reject(news->id, fault.text, (uint8_t)strnlen(fault.text, REJECTION_BYTES_MAX));
    if (rdma)
        link_free(&rdma->link);
    else
        rdma_destroy_id(news->id);
}

const struct transport_ops rdma_ops = {.listen = rdma_start_listener, .connect = connect_link};
