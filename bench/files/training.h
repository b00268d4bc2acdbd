/* The work of `fsbench epochs` on one node: shuffled epochs, and then one with no compute. */
#pragma once

#include "bench/files/presets.h"
#include "bench/run/trial.h"

#define TRAINING_FLAT_OUT "flat out"

struct training_plan {
    struct preset shape;
    uint64_t epochs, accelerators;
    uint64_t block_bytes;
    uint64_t seed;
    bool verify, keep_page_cache;
};

/*
 * Adds the phases "epoch 1" and so on, and TRAINING_FLAT_OUT. An operation is a sample. Each has
 * "accelerators", and an epoch has "compute_seconds", added over those.
 */
int training_run(struct trial *trial, const char *folder, const struct training_plan *plan,
                 struct error *err);
