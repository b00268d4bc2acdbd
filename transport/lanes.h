/*
 * A channel's connections to its worker: at most one stream, which is shm or TCP, and any number of
 * queue pairs. While there is a queue pair, the stream is only kept alive. All on the loop.
 */
#pragma once

#include "transport/connection.h"

#define LANE_SILENT_TICKS 5U

struct lane {
    struct connection *connection; /* NULL if there is none */
    struct lanes *lanes;
    enum transport_kind kind;
    int rail;
};

struct lane_loss {
    enum transport_kind kind;
    int rail;
    bool had_served;
    bool was_silent;
    struct error cause;
    struct ticket_queue unanswered; /* oldest first, and the hearer's to take */
};

/* Its owner fills in the first part, and zeroes the rest. */
struct lanes {
    struct loop *loop;
    struct pool *pool;
    struct pool_waiter *waiter;
    void (*lost)(struct lanes *lanes, struct lane_loss *loss); /* it is closed already */

    struct lane all[1 + RDMA_QUEUE_PAIRS_MAX]; /* the stream comes first */
    unsigned rdma_count;
    unsigned turn;
};

/* Takes `link`, even on failure. A stream is dropped if there is one already. */
int lanes_add(struct lanes *lanes, struct link *link, int rail, struct error *err);

/* As connection_send(), on the lane that has least to do. There must be one. */
bool lanes_send(struct lanes *lanes, struct ticket_queue *queue);

/* The least connection_share() of the lanes that new calls go by. There must be one. */
uint32_t lanes_share(const struct lanes *lanes, enum call_class class);

/* Pings on each, and loses those that have been silent for too long. */
void lanes_tick(struct lanes *lanes, int64_t tick_ms);

/* Closes all without `lost`, and appends their unanswered calls. */
void lanes_close(struct lanes *lanes, struct ticket_queue *unanswered);

bool lanes_are_idle(const struct lanes *lanes);

/* TRANSPORT_AUTO if there is no stream. */
static inline enum transport_kind lanes_stream_kind(const struct lanes *lanes)
{
    return lanes->all[0].connection ? lanes->all[0].kind : TRANSPORT_AUTO;
}

/* What new calls go by, or TRANSPORT_AUTO. */
static inline enum transport_kind lanes_kind(const struct lanes *lanes)
{
    return lanes->rdma_count > 0 ? TRANSPORT_RDMA : lanes_stream_kind(lanes);
}

static inline bool lanes_any(const struct lanes *lanes)
{
    return lanes_kind(lanes) != TRANSPORT_AUTO;
}
