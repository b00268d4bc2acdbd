/* What a run is to measure, from its command line. */
#pragma once

#include "bench/origin/origin.h"
#include "bench/run/job.h"
#include "cli/command.h"
#include "cli/settings.h"

struct plan {
    uint64_t threads;
    uint64_t limit_bytes; /* 0 if it was not given */
    bool evicts;          /* it may take the room of other blocks in the workers */
    struct job_settings common;
    struct origin_pace pace;
    struct settings settings;

    const char *source; /* NULL with --sources, and for the simulated cloud */
    struct strings words;
    struct strings operands;
    struct strings own_flags;
    struct strings pace_flags;
};

/*
 * Returns COMMAND_CONTINUE or the exit status; plan_free() is due either way. A SOURCE that lies in
 * a warmfs mount is replaced by that path's real source, with the mount's flags as defaults;
 * with --nodes that is left to each node.
 */
int plan_read(struct plan *plan, const struct command *command, char *const *args);

void plan_free(struct plan *plan);

/* The SOURCE, or if that is NULL, those of --sources. `out` needs freeing on failure too. */
int plan_read_sources(const char *source, const struct settings *settings, struct sources *out,
                      struct error *err);

/* COMMAND_CONTINUE, unless those or their flags are malformed. Other faults are the run's. */
int plan_check_source(const char *source, const struct settings *settings);

/*
 * How much memory an embedded worker takes before the clock starts. A worker pays for the first
 * touch of its memory once in its life, and not for each cold read, so by default it is all that
 * the run will fill.
 */
uint64_t plan_reserve_bytes(const struct plan *plan, uint64_t data_bytes);

/* Whether the cache was there before the run and will be afterwards: workers, or a disk cache. */
bool plan_is_guest(const struct plan *plan);

/* Adds the flags that were given for warmfs mount. */
int plan_mount_flags(const struct settings *settings, struct strings *out, struct error *err);

/* Those, with no secret; NULL without memory. */
json_t *plan_describe_flags(const struct settings *settings);

/* Adds those, and the benchmark's own: those of the job. */
int plan_flags(const struct plan *plan, struct strings *out, struct error *err);

/* The job's parameters, with no secret; NULL without memory. */
json_t *plan_describe(const struct plan *plan);

/* Null unless the cloud is simulated. */
json_t *plan_describe_pace(const struct plan *plan);
