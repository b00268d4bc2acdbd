/* Memory that is registered once with each RDMA device, in a protection domain of its own. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"

/* Starts zeroed. Its owner keeps threads apart. */
struct rdma_memory {
    SLIST_HEAD(, registration) registrations;
};

/* NULL if it is not registered with `device`. */
struct ibv_mr *rdma_memory_find(const struct rdma_memory *memory, const struct ibv_context *device);

int rdma_memory_add(struct rdma_memory *memory, struct ibv_context *device, void *base, size_t size,
                    int access, struct error *err);

/* After the queue pairs in its domains are gone. */
void rdma_memory_clear(struct rdma_memory *memory);

/* Readies the process for verbs: protection across fork(), and all the memlock that it may have. */
void rdma_prepare_process(void);

/* UINT64_MAX if there is none. */
uint64_t rdma_memlock_limit(void);

/* Whether the process has CAP_IPC_LOCK. In a user namespace, the limit holds all the same. */
bool rdma_may_pass_memlock(void);

/* Words the failure, in `errno`, of a verb that pins `size` bytes. -ENOMEM means memlock. */
int rdma_pin_failure(size_t size, struct error *err);
