/* Splits text into cells as RFC 4180 does, with any separator. The text itself is not changed. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define CSV_COLUMNS_MAX 1024U

struct csv_position {
    const char *at; /* in text as text_decode() gives it */
    unsigned line;
};

/* Starts zeroed but for `next`, which may be put back. `cells` needs writer_free(). */
struct csv {
    struct csv_position next;
    size_t count;        /* of the latest record's cells */
    struct writer cells; /* each ended by a NUL */
    size_t starts[CSV_COLUMNS_MAX];
    char absent[1];
};

void csv_skip_line(struct csv_position *next);

/* Moves to the next line that is not blank. False at the end. */
bool csv_find_record(struct csv_position *next);

/* With a `separator` of 0 there is one cell. Empty cells at the end do not count. */
int csv_read_record(struct csv *csv, char separator, struct error *err);

/* Reads a line as one cell; or, if it begins with a quoted cell, as that one and the rest. */
int csv_read_line(struct csv *csv, struct error *err);

/* Without quotes or padding, and "" beyond the last. It lasts until the next read. */
char *csv_cell(struct csv *csv, size_t column);
