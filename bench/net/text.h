/* The result of `fsbench net` as text: a table for each sweep, and then what to do about it. */
#pragma once

#include "bench/run/result_text.h"

extern const struct column net_columns[];

int net_print(const json_t *result, FILE *out, struct error *err);
