/* What was measured in one phase, in a form that adds up across threads and nodes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "bench/run/histogram.h"

#define SCORE_POINTS_MAX 256
#define SCORE_POINT_MS 50 /* a point of a timeline covers this, times a power of two */
#define SCORE_FAILURES_MAX 10

/* What was done in each stretch of time. The last stretch may have been cut short. */
struct timeline {
    unsigned doublings;
    size_t count;
    uint64_t bytes[SCORE_POINTS_MAX];
    uint64_t operations[SCORE_POINTS_MAX];
};

/* Starts zeroed. Large, so not for the stack of a thread. */
struct score {
    uint64_t bytes, operations, files;
    uint64_t errors;     /* operations that failed, or that gave wrong bytes */
    uint64_t mismatches; /* the latter */
    double seconds;
    bool is_cut_short; /* by Ctrl-C, errors, or the loss of a node */
    struct histogram latency;
    struct timeline timeline; /* may stay empty */
};

/* Adds to the point that holds `at_ms`, and halves the detail whenever the points run out. */
void timeline_add(struct timeline *timeline, int64_t at_ms, uint64_t bytes, uint64_t operations);

/* Of work done side by side from a common start, so the time is the longer of the two. */
void score_merge(struct score *into, const struct score *from);

/*
 * A phase, as docs/fsbench-results.md describes it, or NULL without memory. `operation` is what is
 * counted and timed, in the singular: "read", "file", "stat". `figure` is the key by which repeats
 * are ranked and runs compared, and of which more is better: "mb_per_s" or "operations_per_s".
 */
json_t *score_describe(const struct score *score, const char *name, const char *operation,
                       const char *figure);

/* The reverse. What is missing or malformed counts as 0. */
void score_read(struct score *score, const json_t *phase);
