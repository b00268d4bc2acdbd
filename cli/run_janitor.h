/*
 * A janitor makes one mount for a job, and ends it when the line to `warmfs run` closes. It is a
 * process in a session of its own, and its command line does not name the job. So nothing that is
 * aimed at the job hits it, and the mount ends in good order even after a SIGKILL.
 */
#pragma once

#include <sys/types.h>

#include "base/options.h"

/* In place of a command's name. */
#define JANITOR_WORD "--janitor"

struct janitor {
    pid_t pid;
    int line; /* or -1 */
};

/* `flags` are those of warmfs mount, and `source` may be NULL. On failure too, the stop is due. */
int janitor_start(struct janitor *janitor, const struct strings *flags, const char *source,
                  const char *mount_point, struct error *err);

/*
 * The exit status of warmfs mount, which has said why if it has failed; or COMMAND_CONTINUE as soon
 * as the descriptor `interruption` can be read.
 */
int janitor_await_mount(const struct janitor *janitor, int interruption);

/* Returns once the mount has gone. After a few seconds, `interruption` ends the wait too. */
void janitor_stop(struct janitor *janitor, const char *mount_point, int interruption);

/* The janitor's own side, with the arguments of main(). */
int janitor_serve(int count, char **words);
