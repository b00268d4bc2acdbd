#include "transport/rdma_device.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/log.h"
#include "transport/address.h"
#include "transport/rdma_memory.h"
#include "transport/rdma_nics.h"

#define SETTLE_MS 1000
#define WRECKERS_MAX 8

struct orphan {
    SLIST_ENTRY(orphan) siblings;
    struct rdma_cm_id *id;
    int64_t due_ms;
};

SLIST_HEAD(orphans, orphan);

struct rdma_device {
    LIST_ENTRY(rdma_device) siblings;
    struct ibv_context *context;
    struct rdma_limits limits;
    /* Bound to the device only to hear of its removal, which librdmacm's hold on it would block. */
    struct rdma_cm_id *sentinel;
    struct event *faults;
    LIST_HEAD(, rdma_tenant) tenants;
    struct orphans orphans; /* that wait to be disconnected */
    struct event *settled;
    _Atomic bool announced;
    bool removed;
    struct task retirement;
    /* librdmacm's own, which it cannot free once the device is shut. */
    const struct ibv_pd *stranded;
};

/* It lasts as long as the process, as librdmacm's devices do. */
static struct {
    pthread_mutex_t lock; /* over all of this, and the devices */
    struct loop *loop;
    struct crew *wreckers;
    struct rdma_event_channel *channel;
    struct event *news;
    LIST_HEAD(, rdma_device) devices;
    LIST_HEAD(, rdma_device) retired; /* kept, so that `stranded` is not taken for our leak */
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The process whose devices librdmacm has, or 0. A child would share them with it. */
static _Atomic pid_t rdma_user;

int rdma_open_channel(struct rdma_event_channel **out, struct error *err)
{
    pid_t user = rdma_user;

    if (user != 0 && user != getpid())
        return error_set(err, -ENOTSUP,
                         "this process was forked from one that had used RDMA, and librdmacm "
                         "cannot start afresh");
    rdma_prepare_process();
    rdma_user = getpid(); /* first, since another thread may fork meanwhile */
    *out = rdma_create_event_channel();
    if (*out)
        return 0;
    rdma_user = user;
    if (errno == ENODEV || errno == ENOENT || errno == ENOSYS)
        return rdma_no_device(err);
    return error_sys(err, -errno, "cannot open /dev/infiniband/rdma_cm");
}

struct event *rdma_watch(struct loop *loop, int fd, event_callback_fn ready, void *arg)
{
    struct event *event = event_new(loop_base(loop), fd, EV_READ | EV_PERSIST, ready, arg);

    if (event && (evutil_make_socket_nonblocking(fd) < 0 || event_add(event, NULL) < 0)) {
        event_free(event);
        return NULL;
    }
    return event;
}

/*
 * A driver that cannot take a device away from its users, such as Soft-RoCE, finishes a removal
 * only when every descriptor is closed. librdmacm closes them when it next finds another device,
 * which may be never. So they are closed here, and their numbers kept for it to close.
 */
static void let_removal_finish(const struct ibv_context *context)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (nothing < 0)
        return;
    dup3(nothing, context->async_fd, O_CLOEXEC);
    dup3(nothing, context->cmd_fd, O_CLOEXEC);
    close(nothing);
}

bool rdma_port_is_active(const struct rdma_cm_id *id)
{
    struct ibv_port_attr port;

    return ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE;
}

static void await_settling(struct rdma_device *device)
{
    struct timeval delay = timeval_from_ms(SETTLE_MS);

    event_add(device->settled, &delay);
}

/* Under the lock. The timer is not put off, or a steady run of failures would never let it ring. */
static void keep_orphan(struct rdma_device *device, struct orphan *orphan, bool is_young)
{
    SLIST_INSERT_HEAD(&device->orphans, orphan, siblings);
    if (is_young && !evtimer_pending(device->settled, NULL))
        await_settling(device);
}

static void on_settled(evutil_socket_t none, short what, void *arg)
{
    struct rdma_device *device = arg;

    pthread_mutex_lock(&watch.lock);
    struct orphans orphans = device->orphans;
    SLIST_INIT(&device->orphans);
    pthread_mutex_unlock(&watch.lock);

    for (struct orphan *orphan = SLIST_FIRST(&orphans), *next; orphan; orphan = next) {
        next = SLIST_NEXT(orphan, siblings);
        bool is_young = clock_now_ms() < orphan->due_ms;
        if (device->removed || (!is_young && rdma_port_is_active(orphan->id))) {
            rdma_destroy_id(orphan->id);
            free(orphan);
        } else {
            pthread_mutex_lock(&watch.lock);
            keep_orphan(device, orphan, is_young);
            pthread_mutex_unlock(&watch.lock);
        }
    }
}

bool rdma_device_disconnect_later(const struct rdma_tenant *tenant, struct rdma_cm_id *id)
{
    struct orphan *orphan = tenant->device ? malloc(sizeof *orphan) : NULL;

    if (!orphan)
        return false;
    *orphan = (struct orphan){.id = id, .due_ms = clock_now_ms() + SETTLE_MS};
    pthread_mutex_lock(&watch.lock);
    bool is_taken = rdma_migrate_id(id, watch.channel) == 0;
    if (is_taken)
        keep_orphan(tenant->device, orphan, true);
    else
        free(orphan);
    pthread_mutex_unlock(&watch.lock);
    return is_taken;
}

static void retire(struct task *task)
{
    struct rdma_device *device = CONTAINER_OF(task, struct rdma_device, retirement);

    on_settled(-1, 0, device);
    event_free(device->settled);
    event_free(device->faults);
    device->stranded = device->sentinel->pd;
    let_removal_finish(device->context);
    rdma_destroy_id(device->sentinel); /* last, since it keeps the context alive */
    pthread_mutex_lock(&watch.lock);
    LIST_INSERT_HEAD(&watch.retired, device, siblings);
    pthread_mutex_unlock(&watch.lock);
}

static void retire_if_unused(struct rdma_device *device)
{
    if (device->removed && LIST_EMPTY(&device->tenants)) {
        LIST_REMOVE(device, siblings);
        loop_post(watch.loop, &device->retirement);
    }
}

/* Port 0 is every port. */
static void raise_alarm(const struct rdma_device *device, int port, int trouble)
{
    struct rdma_tenant *tenant;

    LIST_FOREACH(tenant, &device->tenants, siblings) {
        if ((port == 0 || port == tenant->port) && tenant->trouble != -ENODEV) {
            tenant->trouble = trouble;
            event_active(tenant->alarm, 0, 0);
        }
    }
}

static void take_removal(const struct rdma_cm_id *sentinel)
{
    struct rdma_device *device;

    LIST_FOREACH(device, &watch.devices, siblings)
        if (device->sentinel == sentinel)
            break;
    if (device) {
        log_warn("the RDMA device %s is being removed", device->context->device->name);
        device->removed = true;
        raise_alarm(device, 0, -ENODEV);
        retire_if_unused(device);
    }
}

/* Under the lock, because other threads hand their ids to this channel. It never waits. */
static void on_news(evutil_socket_t fd, short what, void *channel)
{
    pthread_mutex_lock(&watch.lock);
    for (struct rdma_cm_event *event; rdma_get_cm_event(channel, &event) == 0;) {
        const struct rdma_cm_id *id = event->id;
        bool is_removal = event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
        rdma_ack_cm_event(event);
        if (is_removal)
            take_removal(id);
    }
    pthread_mutex_unlock(&watch.lock);
}

/* A queue pair's own faults need no alarm: its receives are flushed, and it sees that. */
static void take_fault(struct rdma_device *device, enum ibv_event_type type, int port)
{
    const char *name = device->context->device->name;

    if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_DEVICE_FATAL) {
        bool is_port = type == IBV_EVENT_PORT_ERR;
        if (is_port)
            log_warn("port %d of the RDMA device %s is down", port, name);
        else
            log_warn("the RDMA device %s has failed", name);
        pthread_mutex_lock(&watch.lock);
        raise_alarm(device, is_port ? port : 0, is_port ? -ENETDOWN : -ENODEV);
        pthread_mutex_unlock(&watch.lock);
    } else if (type == IBV_EVENT_PORT_ACTIVE) {
        log_info("port %d of the RDMA device %s is up", port, name);
        await_settling(device);
    } else {
        log_debug("%s reports: %s", name, ibv_event_type_str(type));
    }
}

static void on_faults(evutil_socket_t fd, short what, void *arg)
{
    struct rdma_device *device = arg;
    struct ibv_async_event event;

    if (ibv_get_async_event(device->context, &event) == 0) {
        ibv_ack_async_event(&event);
        take_fault(device, event.event_type, event.element.port_num);
    } else if (errno != EAGAIN) { /* the driver has taken the device away */
        pthread_mutex_lock(&watch.lock);
        event_del(device->faults);
        raise_alarm(device, 0, -ENODEV);
        pthread_mutex_unlock(&watch.lock);
    }
}

static int start_watching(struct error *err)
{
    int rc = watch.loop ? 0 : loop_start("warmfs-rdma", &watch.loop, err);

    if (rc == 0 && !watch.wreckers)
        rc = crew_start("warmfs-wreck", WRECKERS_MAX, &watch.wreckers, err);
    if (rc == 0 && !watch.channel)
        rc = rdma_open_channel(&watch.channel, err);
    if (rc == 0 && !watch.news)
        watch.news = rdma_watch(watch.loop, watch.channel->fd, on_news, watch.channel);
    return rc == 0 && !watch.news ? error_no_memory(err) : rc;
}

int rdma_query_limits(struct ibv_context *context, struct rdma_limits *out, struct error *err)
{
    const uint32_t needed = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE;
    struct ibv_device_attr_ex found = {0};

    int code = ibv_query_device_ex(context, NULL, &found);
    if (code != 0)
        return error_sys(err, -abs(code), "cannot query %s", context->device->name);
    *out = (struct rdma_limits){
        .queue_pairs = (uint32_t)found.orig_attr.max_qp,
        .queue_entries = (uint32_t)found.orig_attr.max_qp_wr,
        .completion_entries = (uint32_t)found.orig_attr.max_cqe,
        .regions = (uint32_t)found.orig_attr.max_mr,
        .region_bytes = found.orig_attr.max_mr_size,
        .pages_on_demand = (found.odp_caps.general_caps & IBV_ODP_SUPPORT) &&
                           (found.odp_caps.per_transport_caps.rc_odp_caps & needed) == needed,
    };
    return 0;
}

static int post_sentinel(struct rdma_device *device, struct rdma_cm_id *id, struct error *err)
{
    union address local;

    memcpy(&local, &id->route.addr.src_storage, sizeof local);
    local = address_with_port(&local, 0);
    if (rdma_create_id(watch.channel, &device->sentinel, NULL, RDMA_PS_TCP) < 0)
        return error_sys(err, -errno, "cannot watch %s", id->verbs->device->name);
    if (rdma_bind_addr(device->sentinel, &local.any) < 0 || device->sentinel->verbs != id->verbs)
        return error_set(err, -ENODEV, "%s has lost its address", id->verbs->device->name);
    device->settled = evtimer_new(loop_base(watch.loop), on_settled, device);
    if (device->settled)
        device->faults = rdma_watch(watch.loop, id->verbs->async_fd, on_faults, device);
    return device->faults ? 0 : error_no_memory(err);
}

/* NULL on failure. */
static struct rdma_device *find_or_add(struct rdma_cm_id *id, struct error *err)
{
    struct rdma_device *device;

    LIST_FOREACH(device, &watch.devices, siblings)
        if (device->context == id->verbs)
            return device;
    device = calloc(1, sizeof *device);
    if (!device) {
        error_no_memory(err);
        return NULL;
    }
    device->context = id->verbs;
    device->retirement.run = retire;
    if (start_watching(err) < 0 || rdma_query_limits(id->verbs, &device->limits, err) < 0 ||
        post_sentinel(device, id, err) < 0) {
        if (device->sentinel)
            rdma_destroy_id(device->sentinel);
        if (device->settled)
            event_free(device->settled);
        free(device);
        return NULL;
    }
    LIST_INSERT_HEAD(&watch.devices, device, siblings);
    return device;
}

int rdma_device_enter(struct rdma_tenant *tenant, struct rdma_cm_id *id, struct loop *loop,
                      event_callback_fn alarmed, void *arg, struct error *err)
{
    struct event *alarm = evtimer_new(loop_base(loop), alarmed, arg);

    if (!alarm)
        return error_no_memory(err);
    pthread_mutex_lock(&watch.lock);
    struct rdma_device *device = find_or_add(id, err);
    if (device && device->removed) {
        error_set(err, -ENODEV, "%s is being removed", id->verbs->device->name);
    } else if (device) {
        *tenant = (struct rdma_tenant){
            .device = device, .limits = device->limits, .alarm = alarm, .port = id->port_num};
        LIST_INSERT_HEAD(&device->tenants, tenant, siblings);
    }
    pthread_mutex_unlock(&watch.lock);
    if (tenant->device)
        return 0;
    event_free(alarm);
    return err->code;
}

void rdma_device_leave(struct rdma_tenant *tenant)
{
    if (!tenant->device)
        return;
    pthread_mutex_lock(&watch.lock);
    LIST_REMOVE(tenant, siblings);
    retire_if_unused(tenant->device);
    pthread_mutex_unlock(&watch.lock);
    event_free(tenant->alarm);
    *tenant = (struct rdma_tenant){0};
}

void rdma_device_clean_up(struct task *task)
{
    loop_post(watch.loop, task);
}

void rdma_device_tear_down(struct task *task)
{
    crew_post(watch.wreckers, task);
}

bool rdma_device_is_news(const struct rdma_tenant *tenant)
{
    return !atomic_exchange(&tenant->device->announced, true);
}
