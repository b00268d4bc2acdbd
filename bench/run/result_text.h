/* A result as text, in parts that a mode with a layout of its own can use. */
#pragma once

#include <jansson.h>

#include "cli/table.h"

enum column_kind {
    COLUMN_TEXT,
    COLUMN_FIGURE,
    COLUMN_COUNT,
    COLUMN_BYTES,
    COLUMN_MS,
    COLUMN_SECONDS,
    COLUMN_SHARE, /* 0.5 shows as 50% */
    COLUMN_RATIO, /* 2 shows as 2.00x */
};

/* Of a table of phases, which begins with their names. An array ends with a zeroed one. */
struct column {
    const char *title;
    const char *key;
    enum column_kind kind;
};

/* Leaves room for the name, the spread and the errors. */
#define COLUMNS_MAX (TABLE_COLUMNS_MAX - 3)

/* "-" where the phase lacks the key. */
void column_add_cell(const struct column *column, const json_t *phase, struct table *table);

/* The parameters and the machine. */
void result_print_heading(const json_t *result, FILE *out);

/* A row for each phase, and under it one for each node. */
int result_print_phases(const json_t *phases, const struct column *columns, FILE *out,
                        struct error *err);

/* The notes, the stragglers, and what has failed on each node. */
void result_print_remarks(const json_t *result, FILE *out);

/* All three. */
int result_print_text(const json_t *result, const struct column *columns, FILE *out,
                      struct error *err);
