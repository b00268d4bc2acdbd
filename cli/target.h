/* A command's TARGET: a path in a mount, or a worker's HOST:PORT. One thread at a time. */
#pragma once

#include <jansson.h>

#include "base/options.h"
#include "transport/messages.h"

struct target_settings {
    const char *key_file;
    bool no_auth;
};

/* Over struct target_settings. */
extern const struct option_spec target_options[];

struct remote;

/* `name` and `settings` outlive it. A name with a colon and no slash is a worker, unless it exists.
 */
int target_open(const char *name, const struct target_settings *settings, struct remote **out,
                struct error *err);

/* NULL is allowed. */
void target_close(struct remote *target);

bool target_is_worker(const struct remote *target);

/* Makes an inquiry (fs/inquiry.h). Takes `question`, which may be NULL for want of memory. */
int target_inquire(struct remote *target, json_t *question, json_t **answer, struct error *err);

/* Has it read its files again. */
int target_reload(struct remote *target, struct error *err);
