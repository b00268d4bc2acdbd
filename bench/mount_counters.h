/* What a mount and its workers have counted. Any thread. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Since they started. */
struct mount_counters {
    uint64_t fuse_bytes; /* that the kernel has asked the mount for */
    uint64_t origin_bytes;
    uint64_t fallback_bytes; /* of those, what the mount has fetched itself */
    uint64_t filling_blocks;
    uint64_t capacity_bytes;
    uint64_t workers_down;
    uint64_t shim_bytes; /* that programs have copied straight from a worker */
    char transport[16];
};

/* Asks the mount at `point`. Fails too if none of its workers is up. */
int mount_counters_read(const char *point, struct mount_counters *out, struct error *err);

/*
 * The workers that are up in an answer to CONTROL_COUNTERS, by id, since one may have two names.
 * The caller owns the object.
 */
json_t *mount_counters_workers(const json_t *answer);
