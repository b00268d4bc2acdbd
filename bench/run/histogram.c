#include "bench/run/histogram.h"

#include <math.h>

#include "base/util.h"

#define STEPS ((uint64_t)1 << HISTOGRAM_STEP_BITS)
#define LONGEST_NS (((int64_t)1 << HISTOGRAM_RANGE_BITS) - 1)

static size_t bucket_of(uint64_t ns)
{
    if (ns < STEPS)
        return ns;

    unsigned shift = 63 - (unsigned)__builtin_clzll(ns) - HISTOGRAM_STEP_BITS;
    return shift * STEPS + (ns >> shift);
}

int64_t histogram_bucket_ns(size_t bucket)
{
    if (bucket < STEPS)
        return (int64_t)bucket;

    uint64_t width = (uint64_t)1 << (bucket / STEPS - 1);
    return (int64_t)((STEPS + bucket % STEPS) * width + width / 2);
}

void histogram_add_many(struct histogram *histogram, int64_t ns, uint64_t count)
{
    histogram->buckets[bucket_of((uint64_t)MIN(MAX(ns, 0), LONGEST_NS))] += count;
    histogram->count += count;
}

void histogram_add(struct histogram *histogram, int64_t ns)
{
    histogram_add_many(histogram, ns, 1);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    into->count += from->count;
}

int64_t histogram_percentile_ns(const struct histogram *histogram, double percent)
{
    uint64_t rank = (uint64_t)fmax(ceil(percent * (double)histogram->count / 100), 1);
    uint64_t seen = 0;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen >= rank)
            return histogram_bucket_ns(i);
    }
    return 0;
}
