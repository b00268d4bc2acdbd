/* Names what holds a job back. docs/monitoring.md has the rules, and their keys are a promise. */
#pragma once

#include "cli/readings.h"

#define VERDICT_FINDINGS_MAX 8

struct finding {
    /* "application", "mount", "network", "worker", "origin" or "cache" */
    const char *blame;
    const char *cause;                   /* one word, such as "slow" */
    char subject[ACTIVITY_NAME_MAX + 1]; /* the worker, port or resource, or "" */
    char summary[256];
    char evidence[768];
    const char *advice;
};

/* The first finding is the bottleneck. The others are faults that are not, or not yet. */
struct verdict {
    struct finding findings[VERDICT_FINDINGS_MAX];
    size_t count; /* at least 1 */
};

void verdict_reach(const struct activity *activity, struct verdict *verdict);

/* For a target that gives no readings. `why` is NULL if a question has been out for `silent_s`. */
void verdict_of_absence(bool is_worker, bool is_frozen, const char *why, double silent_s,
                        struct verdict *verdict);
