#include "transport/rdma_plan.h"

#include "base/region.h"

#define PEERS_PLANNED 1024U
#define NICS_STRIPED 4U     /* unless more queue pairs are asked for */
#define CALLS_PER_RECEIVE 4 /* a message holds several frames, and its slot is free once read */

int rdma_plan_queues(const struct rdma_settings *settings, const struct rdma_limits *limits,
                     bool is_worker, struct rdma_plan *out, struct error *err)
{
    /* When a queue pair fails, every entry of both its queues completes, signalled or not. */
    uint32_t depth_max = MIN(limits->queue_entries, limits->completion_entries / 2);

    if (depth_max < RDMA_RECEIVES_MIN)
        return error_set(err, -ENOTSUP, "the RDMA device's queues hold only %u entries", depth_max);
    uint32_t depth = (uint32_t)clamp(settings->queue_depth, RDMA_RECEIVES_MIN, depth_max);
    uint32_t receives = MAX(depth / CALLS_PER_RECEIVE, RDMA_RECEIVES_MIN);
    uint32_t sends = is_worker ? depth : receives; /* a mount posts no Writes */
    *out = (struct rdma_plan){
        .queue_pairs =
            (uint32_t)clamp(limits->queue_pairs / PEERS_PLANNED, 1, RDMA_QUEUE_PAIRS_MAX),
        .credits = depth,
        .sends = sends,
        .receives = receives,
        /* Only a completion makes room, so a full queue must hold a request that gives one. */
        .signal_every = (uint32_t)clamp(settings->signal_every, 1, sends / 2),
        .inline_bytes = (uint32_t)settings->inline_bytes,
    };
    return 0;
}

unsigned rdma_plan_queue_pairs(const struct rdma_settings *settings, unsigned nics,
                               unsigned each_max)
{
    unsigned wanted =
        settings->queue_pairs ? (unsigned)settings->queue_pairs : MIN(nics, NICS_STRIPED);

    return (unsigned)clamp(MIN(wanted, nics * each_max), 1, RDMA_QUEUE_PAIRS_MAX);
}

uint64_t rdma_plan_chunk_bytes(const struct rdma_settings *settings,
                               const struct rdma_limits *limits, uint64_t size)
{
    /* Half of the device's regions are left for the rings of connections. */
    uint64_t count_max = MAX(limits->regions / 2, 1U);
    uint64_t wanted = MAX(settings->chunk_bytes, (size + count_max - 1) / count_max);
    uint64_t largest =
        MAX(round_down(limits->region_bytes, REGION_HUGE_PAGE_BYTES), REGION_HUGE_PAGE_BYTES);

    return MIN(round_up(wanted, REGION_HUGE_PAGE_BYTES), largest);
}

/* Pinned memory comes first because the device never waits for a page of it. */
bool rdma_plan_on_demand(const struct rdma_settings *settings, const struct rdma_limits *limits,
                         bool can_pin)
{
    return limits->pages_on_demand && (settings->paging == RDMA_PAGING_ON ||
                                       (settings->paging == RDMA_PAGING_AUTO && !can_pin));
}
