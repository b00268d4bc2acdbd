/* The forms of one of top's reports. */
#pragma once

#include "cli/top_watch.h"

#define TOP_ROWS_ALL SIZE_MAX

/* Wraps sentences to `columns`, and gives each table `rows_max` rows at most. */
int top_print_text(const struct report *report, size_t columns, size_t rows_max, FILE *out,
                   struct error *err);

/* On one line. */
int top_print_json(const struct report *report, FILE *out, struct error *err);
