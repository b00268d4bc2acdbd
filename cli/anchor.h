/* A path as a place in a mount that can be opened, and the rest of its text. */
#pragma once

#include <limits.h>
#include <stddef.h>

/*
 * Leaves out "." and needless slashes, but not "..". Returns where the part after the last ".."
 * begins. `out` is as long as `path`, and two more.
 */
size_t anchor_tidy(const char *path, char *out);

struct anchor {
    char path[PATH_MAX + 2];
    char below[PATH_MAX]; /* "", or names with single slashes between them */
};

/*
 * Finds the first part of `path` that is in its mount and can be opened. So it looks up as little
 * as it can there, and what is below need not exist. Fails as control_open().
 */
int anchor_find(const char *path, struct anchor *out);
