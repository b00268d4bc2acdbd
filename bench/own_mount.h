/* A mount that belongs to one run: the warmfs beside this program, as a child, in a new folder. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/options.h"

#define OWN_FOLDER_BYTES (PATH_MAX - 16)

struct own_mount {
    char folder[OWN_FOLDER_BYTES]; /* has the mount point, the log and the state; "" if not made */
    char point[PATH_MAX];
    pid_t pid;       /* the child: of a mount, its supervisor, and not the process that serves */
    off_t log_start; /* where its latest life begins in the log */
};

/* `args` are those of warmfs mount, less the mount point, with each flag as "--name=value". No
 * secret among them shows in the child's command line. On failure too, the stop is due. */
int own_mount_start(struct own_mount *mount, const struct strings *args, struct error *err);

/* As own_mount_start(), for fsbench passthrough. */
int own_yardstick_start(struct own_mount *mount, const struct strings *args, struct error *err);

/* As own_mount_start(), for warmfs worker on `host`. `point` is then the worker's address. */
int own_worker_start(struct own_mount *worker, const char *host, const struct strings *args,
                     struct error *err);

/* Kills it, and a mount's serving process too. The stop is still due. */
void own_mount_kill(const struct own_mount *mount);

/* Once it has been killed: at its address, with its state. */
int own_worker_start_again(struct own_mount *worker, const struct strings *args, struct error *err);

/* Runs `warmfs NAME ARGS... POINT` to its end. What it says goes to the log. */
int own_mount_command(const struct own_mount *mount, const char *name, const struct strings *args,
                      struct error *err);

/*
 * Starts this program under `warmfs run`, with `args`, which end with NULL, and with `input` as its
 * standard input. What it says goes to the log.
 */
int own_mount_run_self(const struct own_mount *mount, const char *const *args, int input,
                       pid_t *pid, struct error *err);

/* Unmounts it and removes its folder. Does nothing to a zeroed one. */
void own_mount_stop(struct own_mount *mount);

/* As open(). */
int own_mount_open_log(const struct own_mount *mount, int flags);

/* The last error in its log, or "". */
void own_mount_last_error(const struct own_mount *mount, char *out, size_t size);

/* Makes a private one in `parent`, or with NULL in TMPDIR. On failure `folder` is "". */
int own_folder_make(const char *parent, char folder[OWN_FOLDER_BYTES], struct error *err);

/* Removes a folder that this run made, following no link and entering no mount. */
void remove_tree(const char *folder);
