/* A thread that injects the faults of one track, and sees each through to its recovery. */
#pragma once

#include "bench/soak/troupe.h"

/* Its owner fills in the first two, and zeroes the rest. */
struct saboteur {
    struct troupe *troupe;
    enum track track;

    pthread_t thread;
    atomic_bool is_busy; /* with a fault */
};

/*
 * It waits for the load to begin, and ends its fault early once the bulletin is calm. A recovery
 * that fails is the bulletin's trouble. The thread lasts until the stage is interrupted, since a
 * worker that it has started ends with it.
 */
int saboteur_start(struct saboteur *saboteur, struct error *err);
