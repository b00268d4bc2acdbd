/* What a run is to measure, from its command line. */
#pragma once

#include "bench/origin.h"
#include "cli/command.h"
#include "cli/settings.h"

struct plan {
    uint64_t threads;
    uint64_t limit_bytes; /* 0 if it was not given */
    bool json;
    struct origin_pace pace;
    struct settings settings;

    const char *source; /* NULL with --sources, and for the simulated cloud */
    struct strings words;
    struct strings operands;
    struct strings pace_flags;
};

/*
 * Returns COMMAND_CONTINUE or the exit status; plan_free() is due either way. A SOURCE that lies in
 * a warmfs mount is replaced by that path's real source, with the mount's flags as defaults.
 */
int plan_read(struct plan *plan, char *const *args);

void plan_free(struct plan *plan);

/*
 * How much memory an embedded worker takes before the clock starts. A worker pays for the first
 * touch of its memory once in its life, and not for each cold read, so by default it is all that
 * the run will fill.
 */
uint64_t plan_reserve_bytes(const struct plan *plan, uint64_t data_bytes);

/* The arguments for warmfs mount, less the mount point. `source` is NULL with --sources. */
int plan_mount_args(const struct plan *plan, const char *source, uint64_t data_bytes,
                    struct strings *out, struct error *err);
