/* The result of `fsbench net` as text: a table for each sweep, and then what to do about it. */
#pragma once

#include "bench/run/job.h"

extern const struct column net_columns[];

/* A job's `print`. */
int net_print(const struct job *job, const json_t *result, FILE *out, struct error *err);
