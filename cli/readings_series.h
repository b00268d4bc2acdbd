/* What became of each series between two answers of inquiry_metrics(), whatever it measures. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* One series over the interval. It borrows from both answers. */
struct sample {
    const char *name; /* less "warmfs_" */
    const json_t *labels;
    double level, former_level, growth;
    const json_t *bounds, *buckets, *old_buckets;
};

/* A counter that has fallen has begun again, as when a worker leaves and comes back. */
static inline double counter_growth(double before, double after)
{
    return after >= before ? after - before : after;
}

/* Of a histogram: how many durations it has gained, and the one that `share` of those are below. */
double sample_count(const struct sample *sample);
double sample_quantile(const struct sample *sample, double share);

/* The first series of that name, less "warmfs_"; or NULL. */
const json_t *series_find(const json_t *metrics, const char *name);

typedef void series_taker(void *arg, const struct sample *sample);

/* Takes each series of `after` in turn. One that is new has grown from 0. False without memory. */
bool series_compare(const json_t *before, const json_t *after, series_taker *take, void *arg);
