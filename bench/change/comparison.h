/* Compares results, giving the document that docs/fsbench-results.md describes. */
#pragma once

#include <stdio.h>

#include "bench/change/saved.h"

#define COMPARISON_SCHEMA 1

/* From so many baselines on, the noise is that between them, and not that within each. */
#define COMPARISON_HISTORY_MIN 5

struct tolerances {
    uint64_t throughput_percent, latency_percent;
};

/* The last of `results`, of which there are at least two, is the new one. The caller owns `out`. */
int comparison_make(const struct saved *results, size_t count, const struct tolerances *tolerances,
                    json_t **out, struct error *err);

int comparison_print(const json_t *comparison, FILE *out, struct error *err);
