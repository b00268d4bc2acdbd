/* How RDMA is used, as flags of mounts and workers. docs/rdma.md explains each. */
#pragma once

#include "base/options.h"

#define RDMA_QUEUE_PAIRS_MAX 16

enum rdma_polling { RDMA_POLL_ADAPTIVE, RDMA_POLL_EVENTS, RDMA_POLL_BUSY };
enum rdma_paging { RDMA_PAGING_AUTO, RDMA_PAGING_ON, RDMA_PAGING_OFF };

/* What one end's queue pairs have really done. Starts zeroed, and is kept by their loop. */
struct rdma_evidence {
    _Atomic uint64_t writes, sends; /* work requests that carried a reply's bytes */
    _Atomic uint64_t inlined;       /* letters that went inside their work request */
    _Atomic uint64_t registrations; /* made for one work request */
    _Atomic uint64_t sleeps;        /* times that a completion queue was armed */
    _Atomic uint64_t on_demand;     /* queue pairs whose memory is paged on demand */
    _Atomic uint64_t traffic_class; /* as the latest queue pair states it */
};

/* The designs that warmfs does without, for a testbed to measure. No flag sets these. */
struct rdma_experiment {
    bool sends_replies;  /* into posted receives, from which the mount copies them; both ends' */
    bool registers_each; /* a worker registers each reply's bytes, and then deregisters them */
    struct rdma_evidence *evidence; /* NULL unless there is an experiment */
};

/* What is asked for. rdma_plan.h fits it to a device. */
struct rdma_settings {
    const char *nics;     /* devices, interfaces or addresses, between commas; or NULL */
    uint64_t queue_pairs; /* to each worker; 0 follows its NICs */
    uint64_t queue_depth;
    uint64_t inline_bytes;
    uint64_t signal_every;
    enum rdma_polling polling;
    uint64_t spin_us;
    uint64_t tos; /* 0 leaves it to the system */
    uint64_t chunk_bytes;
    enum rdma_paging paging;
    bool relaxed_ordering;
    bool huge_pages;
    const char *cpus;
    struct rdma_experiment experiment;
    _Atomic bool is_put_off; /* no flag: while it is set, `auto` takes TCP if that is on offer */
};

/* Over struct rdma_settings. */
extern const struct option_spec rdma_options[];

/* `given`, or the defaults if it is NULL. */
const struct rdma_settings *rdma_settings_or_defaults(const struct rdma_settings *given);
