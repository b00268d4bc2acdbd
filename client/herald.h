/*
 * Tells the workers of what a mount has changed in the store. They take nothing on its word, but
 * look for themselves. It is all advice: a notice may be lost, and then the TTL holds.
 */
#pragma once

#include "client/client.h"

struct herald;

struct herald_config {
    struct client *client;
    bool warms;
    const char *state_dir; /* these two outlive the herald */
    const char *top_name;
    /* Returns once no change to the file is under way. */
    void (*await_quiet)(void *owner, uint64_t ino);
    void *owner;
};

int herald_start(const struct herald_config *config, struct herald **out, struct error *err);

/* Before the client stops. Loads that are due get a few seconds more. NULL is allowed. */
void herald_stop(struct herald *herald);

/* Has the worker that knows `path` ask about it again, and waits for that, but not for long. */
void herald_announce(struct herald *herald, uint32_t source, const char *path);

/* Likewise, has every worker ask again about all that it knows below the directory `path`. */
void herald_cast_doubt(struct herald *herald, uint32_t source, const char *path);

/* With `warms`, has the file loaded soon, under the name that it has by then. It never waits. */
void herald_warm(struct herald *herald, uint64_t ino);
