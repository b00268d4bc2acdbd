/*
 * A soak is two processes. The *load* is the one that the user has started: it reads, writes and
 * reports. The *stage* is its child: it has the origin, starts every other process, injects the
 * faults, samples memory, and clears up.
 *
 * So something is left to clear up when the load is killed. And a reader that waits in a page
 * fault, with its process's memory map locked, cannot hold up the origin or the worker's start that
 * it is waiting for.
 */
#pragma once

#include "bench/soak/bulletin.h"
#include "bench/soak/terms.h"

/* Starts zeroed. */
struct stage {
    struct bulletin *bulletin;
    pid_t pid; /* 0 once it has ended */
};

/* Before there are threads. Returns when all is mounted. On failure too, the next two are due. */
int stage_start(struct stage *stage, const struct terms *terms, struct error *err);

/* Returns once nothing is left of it but the bulletin. It may be called again. */
void stage_stop(struct stage *stage);

/* On the thread that started it, whose death the stage takes for the load's. */
void stage_free(struct stage *stage);

/* Fails with the bulletin's trouble, such as that the stage has been killed. */
int stage_check(struct stage *stage, struct error *err);
