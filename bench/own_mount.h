/* A mount that belongs to one run: the warmfs beside this program, as a child, in a new folder. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/options.h"

struct own_mount {
    char folder[PATH_MAX - 16]; /* holds the mount point, the log and the state; "" if not made */
    char point[PATH_MAX];
    pid_t pid;
};

/* The mount's and its workers', since they started. */
struct mount_counters {
    uint64_t fuse_bytes; /* that the kernel has asked the mount for */
    uint64_t origin_bytes;
    uint64_t fallback_bytes; /* of those, what the mount has fetched itself */
    uint64_t filling_blocks;
    uint64_t capacity_bytes;
    uint64_t workers_down;
    char transport[16];
};

/* `args` are those of warmfs mount, less the mount point, with each flag as "--name=value". No
 * secret among them shows in the child's command line. On failure too, the stop is due. */
int own_mount_start(struct own_mount *mount, const struct strings *args, struct error *err);

/* As own_mount_start(), for fsbench passthrough. */
int own_yardstick_start(struct own_mount *mount, const struct strings *args, struct error *err);

/* As own_mount_start(), for warmfs worker on `host`. `point` is then the worker's address. */
int own_worker_start(struct own_mount *worker, const char *host, const struct strings *args,
                     struct error *err);

/* Unmounts it and removes its folder. Does nothing to a zeroed one. */
void own_mount_stop(struct own_mount *mount);

int own_mount_counters(const struct own_mount *mount, struct mount_counters *out,
                       struct error *err);

/* The last error in its log, or "". */
void own_mount_last_error(const struct own_mount *mount, char *out, size_t size);

/* Removes a folder that this run made, following no link and entering no mount. */
void remove_tree(const char *folder);
