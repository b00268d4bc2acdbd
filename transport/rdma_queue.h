/*
 * A reliable queue pair with its rings: the half of an RDMA link that moves bytes. Frames go by
 * Send. A payload goes first, by RDMA Write into the peer's buffer, and the queue pair's ordering
 * makes the frame its signal of completion.
 */
#pragma once

#include "transport/link.h"
#include "transport/rdma_hub.h"
#include "transport/rdma_memory.h"

struct rdma_queue;

struct rdma_queue_config {
    struct link *link; /* hears of frames and failures */
    struct rdma_hub *hub;
    struct rdma_cm_id *id;
    const struct rdma_memory *memory; /* a worker's arena or a mount's pool */
    bool is_worker;
    const struct rdma_settings *settings;
    struct rdma_plan *plan; /* its inline size becomes what the device took */
};

/* Gives the id a queue pair in the domain of the memory, and posts its receives. */
int rdma_queue_create(const struct rdma_queue_config *config, struct rdma_queue **out,
                      struct error *err);

/* It is connected to a peer that has posted so many receives. Nothing is sent before this. */
void rdma_queue_open(struct rdma_queue *queue, uint32_t peer_receives);

/* Posts as much of the link's queue as there is room for. */
void rdma_queue_flush(struct rdma_queue *queue);

/*
 * Once this returns, the device writes nothing more for it, and its payloads have been `sent`. The
 * queue pair that it returns, if any, is the caller's to destroy, on any thread, before the queue.
 * NULL is allowed.
 */
struct ibv_qp *rdma_queue_halt(struct rdma_queue *queue);

/* After rdma_queue_halt(), or if it was never opened. NULL is allowed. */
void rdma_queue_destroy(struct rdma_queue *queue);
