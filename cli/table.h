/* A table of text whose columns take the width of their contents. */
#pragma once

#include <stdio.h>

#include "base/options.h"

#define TABLE_COLUMNS_MAX 16

struct table_column {
    const char *title;
    bool left; /* words line up on the left, and figures on the right */
};

/* Set `columns`, which ends with a zeroed one, and zero the rest. */
struct table {
    const struct table_column *columns;
    struct strings cells;
    struct error error; /* sticky, and returned by table_print() */
};

/* Fills the next cell, row by row, with ASCII text. */
void table_add(struct table *table, const char *format, ...) PRINTF_LIKE(2);

/* "0.25", "12.5", "1,250": three digits or more, for any size. `unit` follows at once. */
void table_add_figure(struct table *table, double figure, const char *unit);

/* "850 us", "21.3 ms", "1.52 s" */
void table_add_duration(struct table *table, int64_t ns);

/* Prints the table and frees its cells. */
int table_print(struct table *table, FILE *out, struct error *err);
