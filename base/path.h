/*
 * Names within a store. A store is a bucket at an endpoint, a web server, or the local filesystem.
 * A path is a file's whole name in its store: raw bytes, never percent-encoded, with single slashes
 * between its parts and none at either end. The store's top is "".
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Limits in bytes, without the NUL. Together they let a request fit one frame. */
#define STORE_LENGTH_MAX 511
#define PATH_LENGTH_MAX 3071
#define NAME_LENGTH_MAX 255
#define VERSION_LENGTH_MAX 255

/* Whether `name` can be an entry of a directory: not empty, ".", ".." or too long, and no slash. */
bool path_name_is_valid(const char *name);

/* Whether `path` is "" or consists of valid names, and is not too long. */
bool path_is_valid(const char *path);

/* What follows `folder` in `path`: "" if they are equal, and NULL if `path` is not under it. */
const char *path_below(const char *folder, const char *path);

/* The last part of `path`. */
const char *path_name(const char *path);

/* Either part may be "". Returns 0 or -ENAMETOOLONG. */
int path_join(char out[PATH_LENGTH_MAX + 1], const char *folder, const char *name);
