/* The checks of this machine's RDMA: its devices, each port that would be used, and its GPUs. */
#pragma once

#include "cli/doctor_exam.h"
#include "cli/settings.h"
#include "transport/rdma_ports.h"

/* Its owner fills in the first part, and zeroes the rest. */
struct rdma_checkup {
    const struct settings *settings;
    size_t workers;

    struct exam exam;
    struct rdma_ports ports; /* those that would be used and are up, as they were at first */
    int64_t counted_ms;
    struct exam recount;
};

/* All but the counters, of which it takes a first sample. It judges memlock too. */
void rdma_checkup_begin(struct rdma_checkup *checkup, struct examiner *examiner);

/* The counters, once the first exam has run and there has been traffic. */
void rdma_checkup_end(struct rdma_checkup *checkup, struct examiner *examiner);

/* After the first exam has run: whether a mount here could use RDMA. */
bool rdma_checkup_found_a_port(const struct rdma_checkup *checkup);

void rdma_checkup_free(struct rdma_checkup *checkup);
