/*
 * Whether a source's origin is taken to be out of reach, so that old answers are given at once.
 * One file may hang by itself, so that takes overdue queries about two different paths, with no
 * sign of life since. It lasts while any query is overdue. This is arithmetic alone, under the
 * catalog's lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct health {
    bool troubled;
    uint64_t suspect;     /* a hash of the first path that was overdue, or 0 */
    unsigned overdue;     /* queries that are still under way */
    unsigned probes;      /* under way */
    int64_t probed_ms[2]; /* a directory, and a file */
    int64_t warned_ms;
};

#define HEALTH_PROBE_PERIOD_MS 1000
#define HEALTH_PROBES_MAX 16
#define HEALTH_WARNING_PERIOD_MS 10000

static inline bool health_is_down(const struct health *health)
{
    return health->troubled && health->overdue > 0;
}

/* The caller takes one from `overdue` when the query ends. */
static inline void health_note_overdue(struct health *health, uint64_t path_hash)
{
    health->overdue++;
    if (!health->suspect)
        health->suspect = path_hash;
    health->troubled |= path_hash != health->suspect;
}

static inline void health_note_life(struct health *health)
{
    health->troubled = false;
    health->suspect = 0;
}

/*
 * If true, the caller sends a probe, and takes one from `probes` when that ends. Files have turns
 * of their own, since a directory lies on the way to each and its answer proves less.
 */
static inline bool health_take_probe(struct health *health, bool of_file, int64_t now_ms)
{
    if (health->probes == HEALTH_PROBES_MAX ||
        now_ms - health->probed_ms[of_file] < HEALTH_PROBE_PERIOD_MS)
        return false;
    health->probes++;
    health->probed_ms[of_file] = now_ms;
    return true;
}

static inline bool health_take_warning(struct health *health, int64_t now_ms)
{
    if (health->warned_ms && now_ms - health->warned_ms < HEALTH_WARNING_PERIOD_MS)
        return false;
    health->warned_ms = now_ms;
    return true;
}
