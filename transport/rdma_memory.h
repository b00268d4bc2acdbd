/* Memory that is registered with one RDMA device, in a protection domain of its own. */
#pragma once

#include <infiniband/verbs.h>

#include "base/region.h"
#include "transport/rdma_plan.h"

/* Its owner keeps threads apart, and counts its users. */
struct rdma_memory {
    struct ibv_pd *domain;
    struct region span;
    bool on_demand;
    unsigned access;
    uint64_t chunk_bytes;
    size_t chunk_count;
    struct ibv_mr *chunks[];
};

struct rdma_memory_request {
    struct ibv_context *device;
    const struct rdma_limits *limits;
    const struct rdma_settings *settings;
    struct region span;
    /* Peers may write to it. It is then one chunk, since a call names its buffer by one key. */
    bool is_target;
    bool is_over_budget; /* it must not be pinned, even if the memlock limit would just allow it */
    const _Atomic bool *abandoned; /* optional: ends the work between chunks */
};

/* Takes as long as committing the memory does. -ENOMEM means memlock. Any thread. */
int rdma_memory_register(const struct rdma_memory_request *request, struct rdma_memory **out,
                         struct error *err);

/* After the queue pairs in its domain are gone. NULL is allowed. */
void rdma_memory_free(struct rdma_memory *memory);

/* Registers other memory in its domain, in the same way. -ENOMEM means memlock. Any thread. */
int rdma_memory_annex(const struct rdma_memory *memory, void *data, size_t size,
                      struct ibv_mr **out, struct error *err);

/* Before rdma_memory_free(). Once it returns, the device writes nothing more there. */
void rdma_memory_free_annex(struct ibv_mr *annex);

/* As much of `size` bytes at `data`, which lie in its span, as one chunk holds. */
struct ibv_sge rdma_memory_piece(const struct rdma_memory *memory, const void *data, size_t size);

/* Readies the process for verbs: protection across fork(), and all the memlock that it may have. */
void rdma_prepare_process(void);

/* The most that the process can raise it to, or what a guest finds. UINT64_MAX if there is none. */
uint64_t rdma_memlock_limit(void);

/* Whether the process has CAP_IPC_LOCK. In a user namespace, the limit holds all the same. */
bool rdma_may_pass_memlock(void);

/* Words the failure, in `errno`, of a verb that pins `size` bytes. -ENOMEM means memlock. */
int rdma_pin_failure(size_t size, struct error *err);
