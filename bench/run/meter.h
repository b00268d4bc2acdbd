/*
 * Measures one phase on one node. The mode's threads count what they do, each in its own lane. The
 * meter's thread keeps the time: it ends the duration, draws the timeline and shows progress. So
 * between meter_start() and meter_end() the mode leaves the trial alone.
 */
#pragma once

#include "bench/run/score.h"
#include "bench/run/trial.h"

/* A store that is down would otherwise cost its whole deadline for every file. */
#define METER_ERRORS_MAX 32

struct meter_config {
    const char *name, *operation, *figure; /* as for score_describe(); they outlive the meter */
    unsigned threads;
    int64_t duration_ms;                    /* 0 is until the work runs out */
    uint64_t total_bytes, total_operations; /* for the progress bar: either, if it is known */
    /* Optional. Called after the nodes have met, just before the clock starts. */
    void (*began)(void *arg);
    void *arg;
};

struct meter;

/* Meets the other nodes, and then starts the clock. */
int meter_start(struct trial *trial, const struct meter_config *config, struct meter **out,
                struct error *err);

/* Any thread. False once the duration is over, after too many errors, and after Ctrl-C. */
bool meter_goes_on(const struct meter *meter);

/* Each lane, from 0 to below `threads`, is for one thread at a time. */
void meter_add_operation(struct meter *meter, unsigned lane, int64_t duration_ns);
void meter_add_bytes(struct meter *meter, unsigned lane, uint64_t bytes);
void meter_add_file(struct meter *meter, unsigned lane);

/* Any thread. The first few texts are kept. */
void meter_fail(struct meter *meter, const struct error *cause, bool is_mismatch);

/* Once the threads have ended. Frees the meter, and returns the phase, or NULL without memory. */
json_t *meter_end(struct meter *meter);
