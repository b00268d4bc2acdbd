/* Fits the settings to what a device can do. Arithmetic alone, so that any device can be tested. */
#pragma once

#include "transport/rdma_settings.h"

#define RDMA_RECEIVES_MIN 4U /* with fewer, both ends could wait for leave to send */

struct rdma_limits {
    uint32_t queue_pairs;
    uint32_t queue_entries;
    uint32_t completion_entries;
    uint32_t regions;
    uint64_t region_bytes;
    bool pages_on_demand; /* for Sends and Writes on reliable connections */
};

struct rdma_plan {
    uint32_t queue_pairs; /* the most that one peer may have on the device */
    uint32_t credits;
    uint32_t sends;
    uint32_t receives;
    uint32_t signal_every;
    uint32_t inline_bytes; /* to try first: devices do not state their limit */
};

/* -ENOTSUP if the device's queues are too small to be of use. */
int rdma_plan_queues(const struct rdma_settings *settings, const struct rdma_limits *limits,
                     bool is_worker, struct rdma_plan *out, struct error *err);

/* How many queue pairs to keep to a worker that has `nics`, with at most `each_max` on one. */
unsigned rdma_plan_queue_pairs(const struct rdma_settings *settings, unsigned nics,
                               unsigned each_max);

/* The size of the chunks in which to register `size` bytes. */
uint64_t rdma_plan_chunk_bytes(const struct rdma_settings *settings,
                               const struct rdma_limits *limits, uint64_t size);

bool rdma_plan_on_demand(const struct rdma_settings *settings, const struct rdma_limits *limits,
                         bool can_pin);
