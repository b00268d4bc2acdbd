/* Threads that share out numbered items, each taking the next as it becomes free. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define TEAM_THREADS_MAX 1024

struct team {
    unsigned threads;
    size_t items;
    /* `thread` counts from 0. Returning false ends the handing out of items, as Ctrl-C does. */
    bool (*work)(void *arg, unsigned thread, size_t item);
    /* Optional. On the caller's thread, at the start and then at the pace of a progress bar. */
    void (*tick)(void *arg, size_t items_taken);
    void *arg;
    bool outlasts_interrupt; /* for clearing up, which Ctrl-C does not end */
};

/* Returns when every thread has ended. Fails only if the threads cannot be started. */
int team_run(const struct team *team, struct error *err);
