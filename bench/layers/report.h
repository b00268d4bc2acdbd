/* The layers side by side, from their phases: the hooks of the job. */
#pragma once

#include "bench/layers/stack.h"
#include "bench/run/job.h"

/* What a layer has cost the kernel in its worst round. */
struct footprint {
    bool is_known; /* only of what reads from a warmfs mount */
    uint64_t fuse_bytes;
    uint64_t page_cache_bytes;
};

extern const struct column layers_columns[];

/* Adds "layers" and "targets", and gives each phase its ratios and its footprint. */
void layers_conclude(const struct job *job, const struct footprint footprints[LAYER_KINDS],
                     json_t *result);

int layers_print(const struct job *job, const json_t *result, FILE *out, struct error *err);
