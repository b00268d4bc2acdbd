/*
 * A reliable queue pair with its rings: the half of an RDMA link that moves bytes. Frames go by
 * Send. A payload goes first, by RDMA Write into the peer's buffer, and the queue pair's ordering
 * makes the frame its signal of completion.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "transport/link.h"

struct rdma_queue;

/*
 * Gives `id` a queue pair in the domain of `memory` (a worker's arena or a mount's pool), posts its
 * receives, and sets the link's credits. Frames and failures are reported to `link`.
 */
int rdma_queue_create(struct link *link, struct loop *loop, struct rdma_cm_id *id,
                      struct ibv_mr *memory, struct rdma_queue **out, struct error *err);

/* Posts as much of the link's queue as there is room for. Only once it is connected. */
void rdma_queue_flush(struct rdma_queue *queue);

/* Once this returns, the device reads and writes nothing more for it. NULL is allowed. */
void rdma_queue_destroy(struct rdma_queue *queue);

/* Makes a verbs descriptor fit for a loop, and watches it. NULL on failure. */
struct event *rdma_watch(struct loop *loop, int fd, event_callback_fn ready, void *arg);
