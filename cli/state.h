/* Where a mount or a worker keeps its namespace and log, and where a user's own key is. */
#pragma once

#include <limits.h>

#include "cli/settings.h"

#define STATE_IN_ESTATE "state-dir"
#define STAGING_IN_ESTATE "staging-dir"

struct state_dir {
    char path[PATH_MAX]; /* absolute */
    int lock;
};

/*
 * Makes the folder and locks it against other processes. If `given` is NULL it is one of the user's
 * own, named after `role` ("mount") and `subject` (the mount point).
 */
int state_dir_claim(const char *given, const char *role, const char *subject, struct state_dir *out,
                    struct error *err);

/*
 * Likewise for a mount's staging folder. It lies in `given`, which mounts may share, or with NULL
 * in the state folder. On failure too, state_dir_release() is due.
 */
int state_claim_staging(const char *given, const struct state_dir *state, const char *mount_point,
                        struct state_dir *out, struct error *err);

/* From now on the folder stays locked for the heirs too. `name` is its name in the estate. */
int state_dir_keep(const struct state_dir *state, struct estate *estate, const char *name,
                   struct error *err);

/* Takes over a folder that was kept so, wherever it has been moved. One that is gone is made anew,
 * and needs keeping again. */
int state_dir_take(struct estate *estate, const char *name, struct state_dir *out,
                   struct error *err);

void state_dir_release(struct state_dir *state);

/* The worker's id, from the folder's file `identity`, which is made on first use. */
int state_load_identity(const struct state_dir *state, struct estate *estate, uint64_t *id,
                        struct error *err);

/* -EPROTO if a later release has written that file. It changes nothing. */
int state_check_identity(const char *folder, struct error *err);

/* Loads --key-file, or else the user's own key, which is made on first use. NULL with --no-auth. */
int state_load_keys(const struct settings *settings, struct keyring **out, struct error *err);

/* Loads `key_file`, or with NULL the user's own key if there is one. It makes nothing. */
int state_find_keys(const char *key_file, struct keyring **out, struct error *err);
