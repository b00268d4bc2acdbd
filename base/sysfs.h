/*
 * What the kernel shows in /sys, /proc and /dev. Paths are absolute, and are looked for under
 * $WARMFS_SYSROOT if that is set, so that a copy of another machine's files can stand in.
 */
#pragma once

#include <glob.h>
#include <limits.h>
#include <stdbool.h>

#include "base/util.h"

struct sysfs_path {
    char text[PATH_MAX];
};

bool sysfs_is_a_copy(void);

/* Where the file really is. Use as sysfs_path(...).text within one expression. */
struct sysfs_path sysfs_path(const char *format, ...) PRINTF_LIKE(1);

bool sysfs_exists(const char *format, ...) PRINTF_LIKE(1);

/* A file's first line, trimmed and cut to fit. False, with `out` empty, if it shows nothing. */
bool sysfs_line(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);

/* The last part of what a link leads to, likewise. */
bool sysfs_link(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);

/* The number, decimal or with 0x, that a file begins with. Negative if it shows none. */
int64_t sysfs_number(const char *format, ...) PRINTF_LIKE(1);

/* What matches a pattern, in order, as paths for the functions above. */
struct sysfs_matches {
    glob_t found;
    size_t count;
};

void sysfs_find(struct sysfs_matches *out, const char *format, ...) PRINTF_LIKE(2);
const char *sysfs_match(const struct sysfs_matches *matches, size_t index);
void sysfs_matches_free(struct sysfs_matches *matches);
