/* The keys that a soak adds to its result, and that result as text. */
#pragma once

#include "bench/soak/tally.h"

extern const struct column soak_columns[];

/* Once the stage has ended. `records` has one for each role. Fails if a process has grown. */
int soak_report(struct trial *trial, const struct tally *tally, const struct record *records,
                struct error *err);

/* A job's `print`. */
int soak_print(const struct job *job, const json_t *result, FILE *out, struct error *err);
