/* One version of one file, named so that any worker can fetch it without a look-up. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/path.h"

/* Files are cached, fetched and placed in blocks of this size; the last one may be shorter. */
#define BLOCK_BYTES ((uint64_t)4 << 20)

/* Block indexes have 32 bits. */
#define FILE_BYTES_MAX (BLOCK_BYTES << 32)

/* The strings are borrowed. */
struct file_ref {
    const char *store;
    const char *path;
    const char *version;
    uint64_t size;
    uint64_t salt; /* 0, except to keep a benchmark's blocks apart from everyone else's */
};

/* How much room file_ref_copy() needs. */
size_t file_ref_bytes(const struct file_ref *file);

/* A copy whose strings lie in `room`. */
struct file_ref file_ref_copy(const struct file_ref *file, char *room);

#define FILE_URL_MAX (STORE_LENGTH_MAX + PATH_LENGTH_MAX + 2)

/* Names a path of a store for people to read. Nothing is encoded. */
void file_url(char out[FILE_URL_MAX], const char *store, const char *path);
