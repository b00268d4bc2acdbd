/* A process's memory and descriptors over time, in bounded room, and whether they stay flat. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define HISTORY_POINTS_MAX 256
#define HISTORY_POINT_MS 250 /* a point covers this, times a power of two */
#define HISTORY_JUDGED_POINTS_MIN 9

enum gauge {
    GAUGE_MEMORY, /* private, in RAM or swapped out */
    GAUGE_SHARED, /* that it has touched, of arenas */
    GAUGE_DESCRIPTORS,
    GAUGES,
};

/* Their keys in a result. */
extern const char *const gauge_keys[GAUGES];

/* Starts zeroed. It holds no pointer, so it may lie in shared memory. */
struct history {
    unsigned doublings;
    struct history_point {
        uint64_t samples;
        uint64_t sums[GAUGES];
    } points[HISTORY_POINTS_MAX];
};

/* False if there is no such process, or it has ended. */
bool gauges_read(pid_t pid, uint64_t values[GAUGES]);

/* Halves the detail whenever the points run out. */
void history_add(struct history *history, int64_t at_ms, const uint64_t values[GAUGES]);

/* Medians of the three thirds of the time after `settle_ms`, and whether that is growth. */
struct trend {
    bool is_judged; /* that time is at least `settle_ms` again */
    bool grows;
    uint64_t first, middle, last;
};

/*
 * It grows if even the lowest point of the last third is more than `allowance` above the first
 * third, and each third is a quarter of that above the one before. So neither a burst nor a single
 * step counts.
 */
struct trend history_trend(const struct history *history, enum gauge gauge, int64_t settle_ms,
                           uint64_t allowance);

/* {"seconds": [...], and the same for each of gauge_keys}. NULL without memory. */
json_t *history_describe(const struct history *history);
