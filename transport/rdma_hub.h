/*
 * What the RDMA links and listeners of one loop share, so that none needs a descriptor of its own:
 * a channel for rdma_cm's events, and one for each device's completions. All on that loop.
 *
 * A completion queue is either armed, and wakes the loop, or hot, and polled at each turn of it.
 * Only queues with recent work are hot, so polling costs the same however many peers are idle.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "base/loop.h"

struct rdma_hub;

/* An event of rdma_cm. It has been acknowledged, so its id may be destroyed. */
struct rdma_news {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id; /* a new one, if this is a request to connect */
    size_t data_size;
    uint8_t data[UINT8_MAX + 1]; /* the peer's private data, then zeros */
};

/* Lives in the owner of an id. A listener's also hears of requests to connect. */
struct rdma_endpoint {
    void (*heard)(struct rdma_endpoint *endpoint, const struct rdma_news *news);
};

/* Its owner fills in the first part, and zeroes the rest. */
struct rdma_poller {
    /* Takes a batch of completions, and says whether there were any. It destroys no queue. */
    bool (*poll)(struct rdma_poller *poller);
    void (*broke)(struct rdma_poller *poller); /* it cannot be armed */
    int64_t spin_ns;                           /* how long it stays hot without work */
    _Atomic uint64_t *sleeps;                  /* optional: counts the times that it is armed */

    struct ibv_cq *cq;
    struct rdma_bell *bell;
    TAILQ_ENTRY(rdma_poller) turn;
    bool hot;
    int64_t worked_ns;
};

int rdma_hub_hold(struct loop *loop, struct rdma_hub **out, struct error *err);

/* After its holder's ids and queues are gone. NULL is allowed. */
void rdma_hub_release(struct rdma_hub *hub);

int rdma_hub_create_id(struct rdma_hub *hub, struct rdma_endpoint *endpoint,
                       struct rdma_cm_id **out, struct error *err);

/* Gives `poller` a completion queue. False, with `errno`, if it cannot. */
bool rdma_poller_start(struct rdma_poller *poller, struct rdma_hub *hub, struct ibv_context *device,
                       uint32_t entries);

/* Work has been posted, so a completion is worth polling for. */
void rdma_poller_expect(struct rdma_poller *poller);

/* After its queue pair is gone. Also after a start that failed or never came. */
void rdma_poller_stop(struct rdma_poller *poller);
