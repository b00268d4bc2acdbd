/*
 * A link carries frames, and the payloads of replies, between two processes: reliably, in order,
 * and by one of the transports. What lies above it (the handshake, calls, credits) is the same for
 * all. A link belongs to one loop, and everything here runs on that loop's thread.
 */
#pragma once

#include "base/loop.h"
#include "base/region.h"
#include "transport/address.h"
#include "transport/pool.h"
#include "transport/service.h"
#include "transport/transport.h"
#include "transport/wire.h"

struct link;

/* A reply's bytes, on their way. */
struct payload {
    const void *data;
    size_t size;
    struct target target;
    /* The link has finished with the bytes, whether or not they arrived. It must not use the link.
     */
    void (*sent)(struct payload *payload);
};

/* Memory of a mount's, by the addresses that it has there. */
struct window {
    uint64_t address;
    uint64_t size;
};

/* A frame that waits for its turn, packed. */
struct outgoing {
    STAILQ_ENTRY(outgoing) next;
    struct payload *payload;
    size_t size;
    uint8_t bytes[];
};

/* None is called from within a link function. */
struct link_events {
    /* Where the payload of `frame` is to be put, or NULL if none is due. Not every link asks. */
    void *(*landing)(struct link *link, const struct frame *frame, size_t payload_size);
    /* The frame's payload, if it has one, is in place. An error fails the link. */
    int (*frame)(struct link *link, const struct frame *frame, size_t payload_size,
                 struct error *err);
    /* The link has failed and is halted; `link->error` says why. It may be freed from here. */
    void (*down)(struct link *link);
};

struct link_ops {
    /* Sends as much of the queue as can go now. */
    void (*flush)(struct link *link);
    /* Optional: the peer has proved its key. */
    int (*admit)(struct link *link, struct error *err);
    /* Optional: how the peer's RDMA Write names a buffer of the pool. */
    struct target (*target)(const struct link *link, const void *buffer);
    /* Optional: likewise for a place in a berth. False if the link's device cannot reach it. */
    bool (*target_berth)(const struct link *link, struct destination place, struct target *out);
    /* Optional: true if the failed link must stay for now. It calls link_reap() when it may go. */
    bool (*linger)(struct link *link);
    void (*halt)(struct link *link);
    void (*free)(struct link *link);
};

struct link {
    const struct link_ops *ops;
    enum transport_kind kind;
    uint32_t credits;           /* the most calls that it can have under way */
    const struct region *arena; /* the worker's, if both ends can read it */
    struct window buffers;      /* the mount's that RDMA Writes can reach; else zeroed */
    struct address_text peer;
    uint64_t arrivals; /* grows whenever anything arrives */
    struct error error;

    /* Set by its owner, before returning to the loop. */
    const struct link_events *events;
    void *owner;
    bool explains; /* a peer that breaks the protocol is told so before the link ends */

    STAILQ_HEAD(, outgoing) queue;
    size_t queued;
    struct event *flusher;
    struct event *reaper;
    bool has_refused;
    bool halted;
};

/* For owners. */

/* Queues a frame, and then `payload` if it is not NULL. Trouble shows later, as `down`. */
void link_send(struct link *link, const struct frame *frame, struct payload *payload);

int link_admit(struct link *link, struct error *err);

struct target link_target(const struct link *link, const void *buffer);

/* False if the link cannot bring a reply straight there. */
bool link_target_destination(const struct link *link, struct destination place, struct target *out);

/* Whether a reply of `size` bytes may be sent to `target`. */
bool link_may_reply_to(const struct link *link, struct target target, size_t size);

/* Ends the link with `down`, soon. The first cause stands. */
void link_fail(struct link *link, const struct error *cause);

/*
 * From now on there are no events, no buffer is written to, and every payload has been `sent`. The
 * arena stays mapped and leased. Not from within `frame`.
 */
void link_halt(struct link *link);

/* Halts it if need be. NULL is allowed. */
void link_free(struct link *link);

/* For transports. */

/* On failure too, link_free() is due. */
int link_init(struct link *link, const struct link_ops *ops, enum transport_kind kind,
              struct loop *loop, struct error *err);

static inline bool link_is_up(const struct link *link)
{
    return link->error.code == 0 && !link->halted;
}

/* Decodes the frame that `bytes` begin with, and returns its size with its prefix. 0 if more are
 * needed, or if they are no frame, which fails the link. */
size_t link_unpack(struct link *link, const uint8_t *bytes, size_t size, struct frame *frame,
                   size_t *payload_size);

/* Fails the link for bytes that are no frame. */
void link_reject_malformed(struct link *link);

void link_deliver(struct link *link, const struct frame *frame, size_t payload_size);

/* Frees the first of the queue. Its payload, which is returned, is the transport's to finish. */
struct payload *link_dequeue(struct link *link);

void link_reap(struct link *link);

/* Has `flush` called after the loop's other work in this turn. */
void link_flush_soon(struct link *link);

struct listener {
    void (*close)(struct listener *listener); /* after its links have been freed */
    /* Optional: a mount is about to hear the offer, so its part of it is brought up to date. */
    void (*refresh)(struct listener *listener, struct transport_offer *offer);
};

struct listen_request {
    struct loop *loop;
    const struct region *arena;
    const struct rdma_settings *rdma;
    bool required;                /* it was asked for by name */
    union address address;        /* TCP listens first, and fills in a port that was 0 */
    struct transport_offer offer; /* each transport fills in its part */
    void (*accepted)(void *owner, struct link *link);
    void *owner;
};

struct connect_request {
    struct loop *loop;
    struct pool *pool;
    const union address *address;        /* for RDMA, a rail's */
    const struct transport_offer *offer; /* NULL for TCP, which is how the offer is learnt */
    const struct rdma_settings *rdma;
    unsigned siblings;   /* links that the rail has already; -EDQUOT if the device has no more */
    unsigned turn;       /* picks among this machine's NICs, where several would do */
    int64_t patience_ms; /* for the handshake, where that is longer than the usual */
};

struct transport_ops {
    int (*listen)(struct listen_request *request, struct listener **out, struct error *err);
    /* Does not wait: frames may be queued at once, and a failure to connect shows as `down`. */
    int (*connect)(const struct connect_request *request, struct link **out, struct error *err);
};

extern const struct transport_ops tcp_ops, shm_ops, rdma_ops;

/* Any kind but TRANSPORT_AUTO. */
const struct transport_ops *transport_ops_of(enum transport_kind kind);
