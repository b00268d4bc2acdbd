#include "base/timing.h"

#include "base/util.h"

#define DECADE(ns) \
    INT64_C(1) * (ns), INT64_C(2) * (ns), INT64_C(3) * (ns), INT64_C(5) * (ns), INT64_C(7) * (ns)

const int64_t timing_bounds_ns[TIMING_BOUNDS] = {
    DECADE(1000),     DECADE(10000),     DECADE(100000),     DECADE(1000000),
    DECADE(10000000), DECADE(100000000), DECADE(1000000000), DECADE(10000000000),
};

/* Most durations are short, so a scan is as quick as a search. */
void timing_add(struct timing *timing, int64_t ns)
{
    unsigned bucket = 0;

    while (bucket < TIMING_BOUNDS && ns > timing_bounds_ns[bucket])
        bucket++;
    tally(&timing->buckets[bucket], 1);
    tally(&timing->sum_ns, (uint64_t)MAX(ns, 0));
}
