/* Counts what could not be written to the state folder, whose disk is full or failing. Any thread.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "base/sheet.h"

enum scarce {
    SCARCE_NAMESPACE,
    SCARCE_DISK_INDEX,
    SCARCE_LIST,
    SCARCE_LOG,
    SCARCE_PINS,
    SCARCE_IDENTITY,
    SCARCE_VERSIONS,
    SCARCE_KINDS,
};

/* Of a positive errno. A short write is taken for EIO. */
static inline bool scarcity_is_cause(int code)
{
    return code == ENOSPC || code == EDQUOT || code == EIO;
}

/*
 * Counts it, and notes it for `warmfs errors`. It also warns, unless it is the log that has failed.
 * `outcome` goes on from "so".
 */
void scarcity_note(enum scarce what, const char *path, int code, const char *outcome);

void scarcity_collect(struct sheet *sheet);

/* Returns a descriptor for a file in memory that holds what `fd` does, or a negative errno. */
int scarcity_copy_into_memory(int fd, const char *name);
