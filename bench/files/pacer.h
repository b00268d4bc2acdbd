/*
 * One node's simulated accelerators, for one epoch. They step together, as in data-parallel
 * training: a step waits for its samples, and then takes a fixed time without using a processor.
 * Loaders run ahead of the steps by a bounded number of samples.
 */
#pragma once

#include "base/thread.h"

struct pace {
    uint64_t samples;      /* of the epoch */
    uint64_t step_samples; /* of all the accelerators; a short last step takes its share of time */
    uint64_t ahead;        /* how many may be loaded or loading; at least `step_samples` */
    int64_t step_ns;
};

struct pacer {
    struct pace pace;
    pthread_t thread;
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_room, has_batch;
    uint64_t begun, loaded, taken;
    bool is_cancelled;
    int64_t compute_ns;
};

/* If it succeeds, pacer_finish() is due. */
int pacer_start(struct pacer *pacer, const struct pace *pace, struct error *err);

/* Any thread. Waits until one more sample may be loaded. False after a cancel or Ctrl-C. */
bool pacer_admit(struct pacer *pacer);
void pacer_deliver(struct pacer *pacer);

/* Any thread. Some sample will never come. */
void pacer_cancel(struct pacer *pacer);

/* Waits for the last step, a cancel or Ctrl-C. Returns the time spent computing. */
int64_t pacer_finish(struct pacer *pacer);
