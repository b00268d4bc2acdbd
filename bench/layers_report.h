/* The layers side by side, from their phases: the hooks of the job. */
#pragma once

#include "bench/run/job.h"

extern const struct column layers_columns[];

/* Adds "layers", and gives each phase its ratios to the floors. */
void layers_conclude(const struct job *job, json_t *result);

int layers_print(const struct job *job, const json_t *result, FILE *out, struct error *err);
