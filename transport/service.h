/*
 * A service answers calls. A worker is one; a channel is one that stands for a worker elsewhere;
 * and a server offers one to channels. So a client cannot tell an embedded worker from a remote
 * one, and the transports carry calls without knowing what they mean (messages.h says that).
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/region.h"
#include "transport/account.h"

/* What a channel can carry. An embedded worker has neither limit. */
#define CALL_BODY_MAX 4000
#define CALL_REPLY_MAX MIB

/* Keeps a reply's bytes in place: a pinned block, a pool buffer, or heap memory. */
struct lease {
    void (*release)(struct lease *lease);
    const struct region *arena; /* set by a channel if the bytes lie in a worker's, mapped here */
    size_t leased_bytes;        /* set by a worker: how much of its cache this holds */
    /* Optional, set by a worker: a mount is to read the bytes in place. False if it may not. */
    bool (*lend)(struct lease *lease);
};

/* A channel queues each class apart, and keeps the later ones from taking all credits or buffers.
 */
enum call_class {
    CALL_PROMPT,     /* the worker can answer at once, as a rule */
    CALL_SLOW,       /* it may wait for the origin */
    CALL_BACKGROUND, /* nobody waits for it yet */
    CALL_RELAYED,    /* slow, and slow calls in the other direction may be waiting for it */
    CALL_CLASSES,
};

/* Where a caller would like a reply's bytes. They come there only by RDMA, and only in a berth. */
struct destination {
    void *data;
    const struct berth *berth; /* of the channel's pool, that it lies in; or NULL */
};

/* The caller fills in the first part, and keeps the call and its body alive until `done`. */
struct call {
    uint16_t op;
    enum call_class class;
    const void *body;
    size_t body_size;
    size_t reply_limit; /* the most bytes that the reply may hold */
    /* Called exactly once, on any thread, perhaps before service_submit() returns. It must not
     * block. It may free the call, submit others and release leases. */
    void (*done)(struct call *call);
    /* Optional, with room for `reply_limit`. Nothing is written there after `done`. */
    struct destination destination;

    const void *data; /* valid until the lease is released */
    size_t size;
    struct lease *lease; /* NULL after an error, and perhaps for an empty reply */
    /* -ENOENT, -ESTALE, -EACCES, -EINVAL, -ENOSYS and -ENXIO (outside its sources) come only from
     * the service at the far end. A worker that could not be asked is -ENOTCONN. */
    struct error error;
    struct account account; /* zeroed as it is submitted; services add what they know */
    uint64_t checksum;      /* likewise; of the reply, where the call asks for one */
};

struct service {
    /* Any thread; never waits. Sets the reply and the error before `done`. */
    void (*submit)(struct service *service, struct call *call);
};

static inline void service_submit(struct service *service, struct call *call)
{
    call->account = (struct account){0};
    call->checksum = 0;
    service->submit(service, call);
}

/* "No such name" is an answer, and a shutdown is nobody's fault. */
static inline bool call_has_failed(const struct call *call)
{
    return call->error.code < 0 && call->error.code != -ENOENT && call->error.code != -ECANCELED;
}

/* Any thread; never waits. NULL is allowed. */
static inline void lease_release(struct lease *lease)
{
    if (lease)
        lease->release(lease);
}

/* For services: completes `call`. */
static inline void call_reply(struct call *call, const void *data, size_t size, struct lease *lease)
{
    call->data = data;
    call->size = size;
    call->lease = lease;
    call->error.code = 0;
    call->done(call);
}

/* For services: completes `call` with the error already set in it. */
static inline void call_fail(struct call *call)
{
    call->data = NULL;
    call->size = 0;
    call->lease = NULL;
    call->done(call);
}
