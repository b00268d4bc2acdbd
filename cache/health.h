/*
 * Whether a source's origin is taken to be out of reach, so that old answers are given at once.
 * That needs evidence from just now: a query that is overdue, or one that has just failed. Any
 * answer from the origin ends it. This is arithmetic alone, under the catalog's lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct health {
    bool troubled;
    unsigned overdue; /* queries that are still under way */
    unsigned probes;  /* under way */
    int64_t failed_ms;
    int64_t probed_ms;
};

#define HEALTH_FAILURE_LASTS_MS 2000
#define HEALTH_PROBE_PERIOD_MS 1000
#define HEALTH_PROBES_MAX 8

static inline bool health_is_down(const struct health *health, int64_t now_ms)
{
    return health->troubled &&
           (health->overdue > 0 || now_ms - health->failed_ms < HEALTH_FAILURE_LASTS_MS);
}

/* If true, the caller sends a probe, and takes one from `probes` when that ends. */
static inline bool health_take_probe(struct health *health, int64_t now_ms)
{
    if (health->probes == HEALTH_PROBES_MAX || now_ms - health->probed_ms < HEALTH_PROBE_PERIOD_MS)
        return false;
    health->probes++;
    health->probed_ms = now_ms;
    return true;
}
