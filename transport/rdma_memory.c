#include "transport/rdma_memory.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/process.h"
#include "base/units.h"
#include "transport/rdma_usage.h"

static int register_chunks(struct rdma_memory *memory, const struct rdma_memory_request *request,
                           struct error *err)
{
    /* Local write is what makes the kernel pin the very pages that a worker will fill. */
    unsigned access = IBV_ACCESS_LOCAL_WRITE;

    access |= request->is_target ? IBV_ACCESS_REMOTE_WRITE : 0;
    access |= memory->on_demand ? IBV_ACCESS_ON_DEMAND : 0;
    /* Nobody looks at the bytes before a completion, which never overtakes them. */
    access |= request->settings->relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0;
    memory->access = access;

    for (size_t offset = 0; offset < memory->span.size; offset += memory->chunk_bytes) {
        size_t size = MIN(memory->chunk_bytes, memory->span.size - offset);
        if (request->abandoned && *request->abandoned)
            return error_set(err, -ECANCELED, "shutting down");
        /* A pinned page cannot move, so this is shared memory's last chance of huge pages. */
        if (!memory->on_demand && memory->span.fd >= 0 && request->settings->huge_pages)
            region_commit(&memory->span, offset, size);
        struct ibv_mr *chunk = ibv_reg_mr(memory->domain, memory->span.base + offset, size, access);
        if (!chunk)
            return rdma_pin_failure(memory->span.size, err);
        memory->chunks[memory->chunk_count++] = chunk;
        rdma_usage_add_bytes((int64_t)chunk->length);
    }
    return 0;
}

static int register_as(const struct rdma_memory_request *request, bool on_demand,
                       struct rdma_memory **out, struct error *err)
{
    size_t size = request->span.size;
    uint64_t chunk_bytes =
        request->is_target ? size : rdma_plan_chunk_bytes(request->settings, request->limits, size);

    /* Asked first, so that nothing is committed in vain. */
    if (!on_demand &&
        (request->is_over_budget || (size > rdma_memlock_limit() && !rdma_may_pass_memlock()))) {
        errno = ENOMEM;
        return rdma_pin_failure(size, err);
    }
    struct rdma_memory *memory =
        calloc(1, sizeof *memory + (size / chunk_bytes + 1) * sizeof(struct ibv_mr *));
    if (!memory)
        return error_no_memory(err);
    memory->span = request->span;
    memory->on_demand = on_demand;
    memory->chunk_bytes = chunk_bytes;
    memory->domain = ibv_alloc_pd(request->device);
    int rc = memory->domain ? register_chunks(memory, request, err)
                            : error_sys(err, -errno, "%s gives no protection domain",
                                        request->device->device->name);
    if (rc < 0)
        rdma_memory_free(memory);
    else
        *out = memory;
    return rc;
}

int rdma_memory_register(const struct rdma_memory_request *request, struct rdma_memory **out,
                         struct error *err)
{
    bool on_demand = rdma_plan_on_demand(request->settings, request->limits, true);

    int rc = register_as(request, on_demand, out, err);
    if (rc == -ENOMEM && !on_demand &&
        rdma_plan_on_demand(request->settings, request->limits, false))
        rc = register_as(request, true, out, err);
    return rc;
}

int rdma_memory_annex(const struct rdma_memory *memory, void *data, size_t size,
                      struct ibv_mr **out, struct error *err)
{
    *out = ibv_reg_mr(memory->domain, data, size, memory->access);
    if (!*out)
        return rdma_pin_failure(size, err);
    rdma_usage_add_bytes((int64_t)size);
    return 0;
}

void rdma_memory_free_annex(struct ibv_mr *annex)
{
    rdma_usage_add_bytes(-(int64_t)annex->length);
    ibv_dereg_mr(annex);
}

void rdma_memory_free(struct rdma_memory *memory)
{
    if (!memory)
        return;
    for (size_t i = 0; i < memory->chunk_count; i++)
        rdma_memory_free_annex(memory->chunks[i]);
    if (memory->domain)
        ibv_dealloc_pd(memory->domain);
    free(memory);
}

struct ibv_sge rdma_memory_piece(const struct rdma_memory *memory, const void *data, size_t size)
{
    size_t offset = (size_t)((const uint8_t *)data - memory->span.base);
    size_t room = memory->chunk_bytes - offset % memory->chunk_bytes;

    return (struct ibv_sge){.addr = (uintptr_t)data,
                            .length = (uint32_t)MIN(size, room),
                            .lkey = memory->chunks[offset / memory->chunk_bytes]->lkey};
}

static void prepare_once(void)
{
    struct rlimit limit;

    ibv_fork_init(); /* fails only where the kernel or an earlier user has settled the matter */
    if (!process_is_guest() && getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_MEMLOCK, &limit);
    }
}

void rdma_prepare_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, prepare_once);
}

uint64_t rdma_memlock_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0)
        return UINT64_MAX;
    rlim_t bytes = process_is_guest() ? limit.rlim_cur : limit.rlim_max;
    return bytes == RLIM_INFINITY ? UINT64_MAX : bytes;
}

bool rdma_may_pass_memlock(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

int rdma_pin_failure(size_t size, struct error *err)
{
    int code = errno;
    uint64_t limit = rdma_memlock_limit();

    if ((code == ENOMEM || code == EPERM) && limit != UINT64_MAX)
        return error_set(err, -ENOMEM,
                         "the memlock limit of %s is too low to register %s for RDMA; raise it "
                         "(ulimit -l unlimited, or LimitMEMLOCK=infinity)",
                         units_size(limit).text, units_size(size).text);
    return error_sys(err, code ? -code : -EIO, "cannot register %s for RDMA",
                     units_size(size).text);
}
