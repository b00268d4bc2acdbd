/*
 * Lets the shims of `warmfs run` in (client/shim/contract.h). An arena holds every source's data,
 * and its descriptor can write to it, so each goes only to its worker's own user and to root.
 */
#pragma once

#include <jansson.h>

#include "client/client.h"
#include "client/shim/contract.h"
#include "fs/key_table.h"

struct shims;

struct shims_config {
    struct client *client;
    struct estate *estate;
    bool writes;
};

/* NULL if out of memory. If it cannot serve shims, it tells those who ask why not. */
struct shims *shims_start(const struct shims_config *config);

/* On the thread that started it. Shims then go through FUSE. NULL is allowed by both. */
void shims_stop(struct shims *shims);

/* Once nobody uses it or its key table. */
void shims_free(struct shims *shims);

/* NULL if it serves none. */
struct key_table *shims_key_table(const struct shims *shims);

/* False if this user is to get none. */
bool shims_invite(struct shims *shims, uid_t user, struct shim_invitation *out);

/* The answer to CONTROL_SHIM. */
json_t *shims_explain(struct shims *shims, uid_t user);
