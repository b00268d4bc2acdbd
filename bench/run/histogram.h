/* Durations in buckets under 1% wide. Histograms merge exactly, which percentiles cannot. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Each power of two has 2^HISTOGRAM_STEP_BITS buckets, up to 2^HISTOGRAM_RANGE_BITS ns (3 days). */
#define HISTOGRAM_STEP_BITS 7
#define HISTOGRAM_RANGE_BITS 48
#define HISTOGRAM_BUCKETS ((HISTOGRAM_RANGE_BITS - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

/* Starts zeroed. Not thread-safe: give each thread its own, and merge them. */
struct histogram {
    uint64_t count;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

/* A duration outside the range counts as the nearer end of it. */
void histogram_add(struct histogram *histogram, int64_t ns);
void histogram_add_many(struct histogram *histogram, int64_t ns, uint64_t count);

/* The middle of a bucket, which falls in that bucket. */
int64_t histogram_bucket_ns(size_t bucket);

void histogram_merge(struct histogram *into, const struct histogram *from);

/* The least duration that `percent` of the samples do not exceed, or 0 if there are none. */
int64_t histogram_percentile_ns(const struct histogram *histogram, double percent);
