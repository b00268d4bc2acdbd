/* The user's program: started as a shell would, and followed as if nothing stood in between. */
#pragma once

#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* The caller sets the first part. */
struct program {
    char *const *words;
    const char *preload; /* its LD_PRELOAD */

    int signals; /* a signalfd */
    sigset_t first_mask;
    bool ignored_children;
};

/* Looks `name` up as execvp() would. */
bool program_find(const char *name, char path[PATH_MAX], struct stat *status);

/* Replaces this process. It returns only on failure, having said why, with the exit status. */
int program_exec(const struct program *program);

/* From now on the signals that ask this process to end only make `signals` readable. */
int program_hold_signals(struct program *program, struct error *err);

/* One that has come since, or 0. */
int program_take_signal(const struct program *program);

/* Runs it as a child that gets this process's signals and dies with it. Returns a wait status. */
int program_follow(const struct program *program);

/* Ends this process by the signal in that status, or else returns the exit status. */
int program_end_likewise(int wait_status);
