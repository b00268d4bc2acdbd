/* One phase out of several. Each returns NULL without memory. */
#pragma once

#include "bench/run/job.h"

/* A node is a straggler if its figure is under this share of the nodes' median. */
#define TOTAL_STRAGGLER_SHARE 0.75

/*
 * `parts` has a phase, or null, for each of the result's `nodes`; at least one is a phase. A phase
 * that is not for every node says how many "participants" make it complete.
 */
json_t *total_of_nodes(const struct job *job, const json_t *parts, const json_t *nodes);

/*
 * The repeat with the median figure, so that its keys agree with each other, with the "runs" and
 * their "spread". One that was cut short counts only if all were, and one with errors is shown
 * whatever its figure.
 */
json_t *total_of_repeats(const json_t *repeats);
