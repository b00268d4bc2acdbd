/* What the commands on a directory share: their arguments, and the way to job_conduct(). */
#pragma once

#include "bench/run/job.h"
#include "cli/command.h"

/* Starts zeroed. A mode keeps it in a struct with its own choices. */
struct invocation {
    struct job job;
    struct job_settings settings;
    struct remote_settings keys;
    struct strings flags, operands;
    const char *folder;
};

/* Presets and fills `choices`. Returns COMMAND_CONTINUE or the exit status. */
int invocation_parse(struct invocation *invocation, const struct command *command,
                     const struct option_spec *options, void *choices, char *const *args);

/*
 * Conducts the job if `status` is COMMAND_CONTINUE, and frees the invocation either way. `job`
 * has the mode's parameters, which are taken, and its hooks. Returns the exit status.
 */
int invocation_finish(struct invocation *invocation, int status, struct job job);
