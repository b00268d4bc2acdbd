/* What a soak is to do, from its command line. */
#pragma once

#include "bench/run/job.h"
#include "bench/soak/schedule.h"
#include "cli/command.h"
#include "cli/settings.h"

#define TERMS_DATA_PER_CACHE 4

struct terms {
    int64_t duration_ms;
    int64_t hang_ms;   /* a call that takes so long hangs */
    int64_t settle_ms; /* before which growth is no leak */
    int64_t rest_ms;   /* of a thread, after each turn */
    uint64_t threads;  /* that read, for each mount */
    uint64_t limit_bytes;
    const char *address; /* of its own workers */
    const char *logs;    /* a folder that gets them, or NULL */
    struct schedule schedule;
    struct job_settings common;
    struct settings settings;

    bool is_guest;      /* of others' workers */
    const char *source; /* a guest's, unless it has --sources */
    const struct role *roles;
    size_t role_count;

    const char *fault_list;
    struct strings operands, host_flags, guest_flags;
};

/* Returns COMMAND_CONTINUE or the exit status; terms_free() is due either way. */
int terms_read(struct terms *terms, const struct command *command, char *const *args);

void terms_free(struct terms *terms);

/* The job's parameters, with no secret; NULL without memory. */
json_t *terms_describe(const struct terms *terms);
