/* The life of a long-running process: going into the background, and being told to stop. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/estate.h"

/* How a daemon reaches the command that waits for it. In the foreground there is none. */
struct launcher {
    int pipe; /* -1 in the foreground, and after the report */
};

#define LAUNCHER_NONE ((struct launcher){-1})

/*
 * Forks; call it before there are threads. The daemon gets COMMAND_CONTINUE. The command waits for
 * its report, prints it, and gets the exit status. The daemon has no descriptors but those in
 * `kept`.
 */
int daemon_fork(struct launcher *launcher, struct estate *kept);

struct whole_path {
    char text[2 * PATH_MAX];
};

/* `path`, or if that is relative, its place under `folder`. A daemon leaves its first folder. */
struct whole_path daemon_whole_path(const char *folder, const char *path);

struct settings;

/*
 * As the flags say, where a relative path starts at `working_dir`. If the process is detached, its
 * standard error goes there too, and `state_dir` has the default file. Otherwise that is NULL.
 */
int daemon_start_log(const struct settings *settings, const char *working_dir,
                     const char *state_dir, struct error *err);

/* Another process is to report, or has. */
void daemon_forget_launcher(struct launcher *launcher);

/* Says how the start went, to whoever started the process. False if they no longer wait. */
bool daemon_report(struct launcher *launcher, int status, const char *message);

/*
 * Opens /dev/null in place of any standard descriptor that is closed. Otherwise the arena could get
 * its number, and the log would be written over cached blocks. The first thing that a program does.
 */
void daemon_guard_descriptors(void);

/* Ignores SIGPIPE, and takes all the descriptors that the hard limit allows. */
void daemon_prepare(void);

/* Whether the command that started the daemon has gone before the report. */
bool daemon_is_abandoned(const struct launcher *launcher);

/* From now on the signals that are orders wait for the next three. On the main thread. */
void daemon_hold_signals(void);
bool daemon_stop_is_pending(void);

enum daemon_order { DAEMON_STOP, DAEMON_RELOAD, DAEMON_MAKE_WAY };

enum daemon_order daemon_await_order(void);

/* For a process with nothing to reload, which SIGHUP stops too. */
void daemon_await_stop(void);

/* Each sends the process that order. Any thread. */
void daemon_request_stop(void);
void daemon_request_way(void);
