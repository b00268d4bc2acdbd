/* A source of patterned files, a real worker over it if one is wanted, and a connection. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warmfs.h>

#include "tests/support/support.h"

#define LARGE_SEED 1000
#define LARGE_BYTES (9 * MIB + 5) /* of the file "large" */
#define SMALL_FILES 300           /* "a/b/N" has the seed N; more than a batch reads at once */

struct rig {
    const char *source;
    pid_t worker; /* 0 if it is embedded */
    struct warmfs *fs;
};

static inline size_t small_bytes(size_t number)
{
    return number * 37;
}

/* `transport` is "embedded", "shm" or "tcp". The cache is smaller than the data. */
struct rig rig_start(const char *transport);

/* Returns once the worker stands still. */
void rig_freeze(const struct rig *rig);

/* Disconnects, unless `fs` is NULL, and ends the worker. */
void rig_stop(struct rig *rig);

#define assert_fails(result, code, words)                                       \
    do {                                                                        \
        const int64_t got_ = (result);                                          \
        cr_assert_eq(got_, code, "got %d: %s", (int)got_, warmfs_error());      \
        cr_assert(strstr(warmfs_error(), words), "it says %s", warmfs_error()); \
    } while (0)

#define assert_works(result) assert_fails(result, 0, "")
