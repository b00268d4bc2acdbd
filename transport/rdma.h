/* What the RDMA transport's links and its listener need of each other. */
#pragma once

#include "transport/link.h"
#include "transport/rdma_hub.h"
#include "transport/rdma_memory.h"

/* A worker's arena, as one device knows it. Its users are all on the server's loop. */
struct rdma_arena {
    struct rdma_memory *memory;
    unsigned holds;
    bool is_lost; /* with its device, while the worker serves on */
    struct task disposal;
};

/* While the caller is still a tenant of the device. NULL is allowed. */
void rdma_arena_release(struct rdma_arena *arena);

/*
 * Answers the request to connect that `news` brought, and takes its id. An accepted link holds
 * `arena`, and goes to the request's owner. If `arena` is NULL, the peer is refused.
 */
void rdma_answer(const struct listen_request *request, struct rdma_arena *arena,
                 const struct rdma_news *news);

int rdma_start_listener(struct listen_request *request, struct listener **out, struct error *err);
