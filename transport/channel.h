/*
 * A mount's way to one worker. Calls are pipelined under the worker's credits, and wait for a
 * credit and a buffer in order within their class. A call may take as long as the worker needs
 * while the worker answers pings. When the connection is lost the channel connects again, with
 * back-off, and sends its unanswered calls again: every call is safe to repeat.
 *
 * Over RDMA it spreads calls over several queue pairs, and under `auto` keeps TCP in reserve. It is
 * up while any of them is, and asks again for those that it has lost.
 */
#pragma once

#include "base/loop.h"
#include "transport/address.h"
#include "transport/pool.h"
#include "transport/service.h"
#include "transport/transport.h"

struct channel;

struct channel_config {
    struct transport_config transport;
    struct loop *loop; /* owns the channel and runs its completions; outlives it */
    struct pool *pool; /* outlives the channel */
    /* Optional. On the loop, whenever it has gone up or down, changed transport or failed to dial.
     */
    void (*changed)(void *owner, struct channel *channel);
    void *owner;
    /* A zero takes the default. */
    int64_t silence_ms;  /* a worker that answers not even pings for so long is lost (5 s) */
    int64_t patience_ms; /* once it has not been heard for so long, calls fail at once (20 s) */
};

struct channel_state {
    bool up;
    enum transport_kind kind;  /* in use, or last in use; never TRANSPORT_AUTO */
    unsigned queue_pairs;      /* that carry its calls, if that is RDMA */
    uint32_t background_calls; /* that one connection takes at once; 0 until it is first up */
    char reason[512];          /* why that one: "asked for", or what ruled the better ones out */
    struct error trouble; /* why it is down; -EACCES is a matter of keys; 0 in the first dial */
};

/* Begins to connect, and goes on trying. `transport.address` is only its name. Not on the loop. */
int channel_start(const struct channel_config *config, const struct addresses *addresses,
                  struct channel **out, struct error *err);

/* Blocks until connected and authenticated, for a few seconds at most. Not on the loop. */
int channel_open(const struct channel_config *config, struct channel **out, struct error *err);

/* Fails every call, later ones too, with -ECANCELED, and returns once those completions have. */
void channel_stop(struct channel *channel);

/* After channel_stop(), and after every lease has been released. */
void channel_free(struct channel *channel);

struct service *channel_service(struct channel *channel);

/* Any thread. */
struct channel_state channel_state(struct channel *channel);
