/* What every command shares: its arguments and settings, its help, and how it reports a failure. */
#pragma once

#include <signal.h>

#include "base/options.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

/* Not an exit status: the command is to go on. */
#define COMMAND_CONTINUE (-1)

#define COMMAND_GROUPS_MAX 24 /* with the zeroed end */
#define COMMANDS_MAX 24       /* of one program */

struct outline;
struct succession;

struct command {
    const char *name;
    const char *purpose; /* half a line, for lists of commands */
    const char *usage;   /* whole lines */
    const char *summary;
    const char *examples; /* whole lines, of "  # a comment" or a command */
    /*
     * Returns the exit status. It is also run to learn its options, so it only sets its own
     * variables unless command_parse() lets it go on.
     */
    int (*run)(const struct command *command, char *const *args);
    const char *also_reads;  /* the command whose section of the config file it takes too */
    const char *reads_with;  /* if not NULL, it takes no settings without this "--name=" */
    bool has_no_section;     /* of its own */
    size_t other_operands;   /* more than so many include a SOURCE */
    struct outline *outline; /* for command_outline() */
};

/* A program. */
struct command_set {
    const char *name;
    const char *purpose;
    const char *notes, *examples;          /* whole lines */
    const struct command *const *commands; /* ended by NULL */
    const struct command_set *host;        /* in whose config file it is a guest, or NULL */
};

/* A command and its options. The groups have titles and tables, but no values. */
struct outline {
    const struct command *command;
    struct option_group groups[COMMAND_GROUPS_MAX];
};

extern const struct command_set warmfs_commands;

extern const struct command errors_command, trace_command, run_command;
extern const struct command mount_command, unmount_command, worker_command, status_command,
    refresh_command, reload_command, keygen_command, load_command, pin_command, unpin_command,
    free_command, top_command, log_level_command, doctor_command, restart_command;

/* Runs one of a program's commands, which has its settings until it returns. One at a time. */
int command_run(const struct command_set *set, const struct command *command, char *const *args);

/*
 * Sets the options from `args`, and those that it leaves from variables and the config file.
 * Returns COMMAND_CONTINUE, or the exit status after showing the help or a mistake.
 */
int command_parse(const struct command *command, const struct option_group *groups,
                  char *const *args, struct strings *operands);

/*
 * Likewise, but an heir reads neither: it gets what the first process has taken from them. This
 * begins `succession`, which starts zeroed, and whose end is due whatever the status.
 */
int command_parse_for_heirs(const struct command *command, const struct option_group *groups,
                            char *const *args, struct strings *operands,
                            struct succession *succession);

/* Whether `flag`, "--name=value", has come from a variable or the config file. */
bool command_flag_is_configured(const char *flag);

/* The file that --config has named, or NULL. */
const char *command_config_file(void);

/* With no other thread. */
int command_outline(const struct command *command, struct outline *out, struct error *err);

/* --config and --version, which every command takes. */
extern const struct option_spec command_common_options[];

/* --key-file, over a const char *, for what another user may do to a mount only with its key. */
extern const struct option_spec command_key_options[];

/* Blocks the signals that ask a command to end, and puts them in `held`. */
void command_hold_ending_signals(sigset_t *held);

/*
 * Writes one line to standard error, behind the program's name and with odd bytes escaped. If it
 * names a setting that is not from the command line, it ends by saying where that is from.
 */
void say(const char *format, ...) PRINTF_LIKE(1);

/* Each says what is wrong and returns the exit status. */
int fail(const struct error *err);
int misused(const char *format, ...) PRINTF_LIKE(1);

/* Returns `status`, unless standard output could not be written. */
int finish_output(int status);
