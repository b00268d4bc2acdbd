/* What every command shares: its arguments, its help, and how it reports a failure. */
#pragma once

#include <signal.h>

#include "base/options.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

/* Not an exit status: the command is to go on. */
#define COMMAND_CONTINUE (-1)

struct command {
    const char *name;
    const char *usage; /* whole lines */
    const char *summary;
    int (*run)(const struct command *command, char *const *args); /* returns the exit status */
};

extern const struct command errors_command, trace_command, run_command;
extern const struct command mount_command, unmount_command, worker_command, status_command,
    refresh_command, reload_command, keygen_command, load_command, pin_command, unpin_command,
    free_command, top_command, log_level_command, doctor_command, restart_command;

/* Returns COMMAND_CONTINUE, or the exit status after showing the help or a mistake. */
int command_parse(const struct command *command, const struct option_group *groups,
                  char *const *args, struct strings *operands);

/* --key-file, over a const char *, for what another user may do to a mount only with its key. */
extern const struct option_spec command_key_options[];

/* Blocks the signals that ask a command to end, and puts them in `held`. */
void command_hold_ending_signals(sigset_t *held);

/* Writes one line to standard error, behind the program's name and with odd bytes escaped. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* Each says what is wrong and returns the exit status. */
int fail(const struct error *err);
int misused(const char *format, ...) PRINTF_LIKE(1);

/* Returns `status`, unless standard output could not be written. */
int finish_output(int status);
