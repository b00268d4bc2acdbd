/* A histogram of durations, with five buckets a decade from 1 µs to 70 s. Any thread. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define TIMING_BOUNDS 40
#define TIMING_BUCKETS (TIMING_BOUNDS + 1)

/* Bucket i holds what is above bound i - 1, up to bound i. The last has no bound. */
extern const int64_t timing_bounds_ns[TIMING_BOUNDS];

/* Starts zeroed. */
struct timing {
    _Atomic uint64_t sum_ns;
    _Atomic uint64_t buckets[TIMING_BUCKETS];
};

/* A negative duration counts as 0. */
void timing_add(struct timing *timing, int64_t ns);

/* Adds to a count that orders nothing. */
static inline void tally(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}
