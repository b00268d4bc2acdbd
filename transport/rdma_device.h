/*
 * The RDMA devices that this process has open, and news of their faults. librdmacm opens a device
 * once for the whole process, so its events have one reader: a thread that sleeps until there is
 * one, and passes it on to each tenant's loop.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "base/loop.h"
#include "transport/rdma_plan.h"

/* Whatever holds verbs objects on a device. Starts zeroed. */
struct rdma_tenant {
    struct rdma_device *device; /* NULL unless it has entered */
    struct rdma_limits limits;
    /* -ENETDOWN once its port has been down. -ENODEV once the device is lost: it must leave. */
    _Atomic int trouble;

    LIST_ENTRY(rdma_tenant) siblings;
    struct event *alarm;
    uint8_t port;
};

/*
 * Makes `tenant` one of the device that `id` is bound to. `alarmed` runs on `loop` when `trouble`
 * has been set.
 */
int rdma_device_enter(struct rdma_tenant *tenant, struct rdma_cm_id *id, struct loop *loop,
                      event_callback_fn alarmed, void *arg, struct error *err);

/* On its loop, after its verbs objects and ids are gone. Does nothing unless it has entered. */
void rdma_device_leave(struct rdma_tenant *tenant);

/*
 * Takes `id`, whose queue pair is gone, and disconnects it once its port has been up for a moment.
 * Word that is sent into a dead port never reaches the peer, and on Soft-RoCE it stops the device
 * from ever connecting again. False if the id is still the caller's.
 */
bool rdma_device_disconnect_later(const struct rdma_tenant *tenant, struct rdma_cm_id *id);

/* Runs `task` on the devices' thread, before any device that has a tenant now is closed. */
void rdma_device_clean_up(struct task *task);

/* Runs `task`, which may block for a minute, on a thread of its own. Only for a tenant. */
void rdma_device_tear_down(struct task *task);

int rdma_query_limits(struct ibv_context *context, struct rdma_limits *out, struct error *err);

bool rdma_port_is_active(const struct rdma_cm_id *id);

/* True once for each device, so that its route is logged once and not for every peer. */
bool rdma_device_is_news(const struct rdma_tenant *tenant);

/* Opens a channel for the events of rdma_cm. -ENODEV if the machine has no device. */
int rdma_open_channel(struct rdma_event_channel **out, struct error *err);

/* Makes a verbs descriptor fit for a loop, and watches it. NULL on failure. */
struct event *rdma_watch(struct loop *loop, int fd, event_callback_fn ready, void *arg);
