#include "transport/rdma_memory.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/units.h"

struct registration {
    SLIST_ENTRY(registration) link;
    struct ibv_mr *mr;
};

struct ibv_mr *rdma_memory_find(const struct rdma_memory *memory, const struct ibv_context *device)
{
    const struct registration *registration;

    SLIST_FOREACH(registration, &memory->registrations, link)
        if (registration->mr->context == device)
            return registration->mr;
    return NULL;
}

int rdma_memory_add(struct rdma_memory *memory, struct ibv_context *device, void *base, size_t size,
                    int access, struct error *err)
{
    struct registration *registration = calloc(1, sizeof *registration);

    if (!registration)
        return error_no_memory(err);
    struct ibv_pd *domain = ibv_alloc_pd(device);
    if (!domain) {
        int code = -errno;
        free(registration);
        return error_sys(err, code, "%s gives no protection domain", device->device->name);
    }
    registration->mr = ibv_reg_mr(domain, base, size, (unsigned)access);
    if (!registration->mr) {
        int rc = rdma_pin_failure(size, err);
        ibv_dealloc_pd(domain);
        free(registration);
        return rc;
    }
    SLIST_INSERT_HEAD(&memory->registrations, registration, link);
    return 0;
}

void rdma_memory_clear(struct rdma_memory *memory)
{
    for (struct registration *first; (first = SLIST_FIRST(&memory->registrations));) {
        struct ibv_pd *domain = first->mr->pd;
        SLIST_REMOVE_HEAD(&memory->registrations, link);
        ibv_dereg_mr(first->mr);
        ibv_dealloc_pd(domain);
        free(first);
    }
}

static void prepare_once(void)
{
    struct rlimit limit;

    ibv_fork_init(); /* fails only where the kernel or an earlier user has settled the matter */
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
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

    if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    return limit.rlim_cur;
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
