/* Reads a list of any length, a line at a time, as text_decode() would read the whole. */
#pragma once

#include "base/error.h"

/* A failure ends the reading. The line is its to change. */
typedef int lines_take(void *arg, char *line, struct error *err);

/* `path` may be "-" for standard input. Lines that hold only white space are passed over. */
int lines_read(const char *path, lines_take *take, void *arg, struct error *err);
