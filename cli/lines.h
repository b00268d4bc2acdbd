/* Reads a list of any length, a line at a time, as text_decode() would read the whole. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* A failure ends the reading. The line is its to change. */
typedef int lines_take(void *arg, char *line, struct error *err);

/* The list has not ended, but the lines that have been taken should wait no longer. */
typedef int lines_lull(void *arg, struct error *err);

/* Whether another program may still be writing it. `path` may be "-" for standard input. */
bool lines_are_piped(const char *path);

/*
 * Lines that hold only white space are passed over. Unless `lull` is NULL, it is called once the
 * list has gone on for a second, and from then on soon after more has come.
 */
int lines_read(const char *path, lines_take *take, lines_lull *lull, void *arg, struct error *err);
