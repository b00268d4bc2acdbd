/* A job's progress on standard error: a bar on a terminal, and otherwise a line now and then. */
#pragma once

#include "cli/progress.h"
#include "client/job.h"

#define GAUGE_SAMPLES 20

struct gauge {
    struct progress line;
    int64_t next_plain_ms;
    struct {
        int64_t ms;
        uint64_t bytes;
    } samples[GAUGE_SAMPLES]; /* a ring, for the rate of late */
    size_t sample_count;
};

struct gauge gauge_start(void);
void gauge_show(struct gauge *gauge, enum job_kind kind, const struct job_status *status);

/* Wipes the bar, which the next gauge_show() draws again. */
void gauge_wipe(const struct gauge *gauge);
