/* A command's TARGET: a path in a mount, or a worker's HOST:PORT. One thread at a time. */
#pragma once

#include <jansson.h>

#include "base/options.h"
#include "transport/messages.h"

struct remote_settings {
    const char *key_file;
    bool no_auth;
};

/* Over struct remote_settings. */
extern const struct option_spec remote_options[];

struct channel;
struct remote;

/* A name with a colon and no slash is a worker, unless it exists. */
bool remote_names_worker(const char *name);

/* `name` and `settings` outlive it. */
int remote_open(const char *name, const struct remote_settings *settings, struct remote **out,
                struct error *err);

/*
 * Likewise, but a path in a mount is not looked up, which may be the very thing that fails or
 * hangs. And the mount is busy only during a question.
 */
int remote_open_lightly(const char *name, const struct remote_settings *settings,
                        struct remote **out, struct error *err);

/* Over a channel to a worker, which stays the caller's. `name` and `channel` outlive it. */
int remote_borrow(const char *name, struct channel *channel, struct remote **out,
                  struct error *err);

/* NULL is allowed. */
void remote_close(struct remote *remote);

bool remote_is_worker(const struct remote *remote);

/* Makes an inquiry (fs/inquiry.h). Takes `question`, which may be NULL for want of memory. */
int remote_inquire(struct remote *remote, json_t *question, json_t **answer, struct error *err);

/* Has it read its files again. */
int remote_reload(struct remote *remote, struct error *err);

struct command;

/* As command_parse(), where `groups` fill `settings`. It refuses those if they contradict. */
int remote_parse(const struct command *command, const struct option_group *groups,
                 char *const *args, struct strings *operands,
                 const struct remote_settings *settings);

/* Runs a command whose operands are targets, and returns its exit status. */
int remote_run_for_each(const struct command *command, char *const *args,
                        int (*act)(const char *target, const struct remote_settings *settings,
                                   struct error *err));
