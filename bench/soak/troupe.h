/*
 * The origin, workers and mounts that the stage starts. A signal goes only to a child that has not
 * been reaped, or through a pidfd, so it never meets a pid that has been reused.
 */
#pragma once

#include <pthread.h>

#include "bench/soak/bulletin.h"
#include "bench/soak/terms.h"

struct actor {
    const struct role *role;
    struct strings args;
    /* While it is held, the rest is its holder's. */
    bool is_held;
    struct own_mount child;
    pid_t pid; /* that does the work: a worker's own, or that of a mount's serving process */
    int pidfd; /* of that, or -1 */
    /* How many serving processes its mount has had before that one. */
    uint64_t generation;
};

/* Its owner fills in the first two, and zeroes the rest. */
struct troupe {
    const struct terms *terms;
    struct bulletin *bulletin;

    struct dataset *dataset;
    struct origin *origin;
    struct strings key_flag;
    pthread_mutex_t lock; /* over the actors that are not held */
    struct actor actors[CAST_ROLES];
    size_t count;
};

/* On failure too, troupe_stop() is due. */
int troupe_start(struct troupe *troupe, struct error *err);

/* Once no actor is held. */
void troupe_stop(struct troupe *troupe);

/* Adds to the histories of those that are not held, and fails if one has ended unbidden. */
int troupe_sample(struct troupe *troupe, int64_t at_ms, struct error *err);

/* Ends every call on the mounts, for good. */
void troupe_kill_mounts(const struct troupe *troupe);

/* From then on its process may be signalled, and may end. Any thread. */
struct actor *troupe_hold(struct troupe *troupe, const struct role *role);
void troupe_release(struct troupe *troupe, struct actor *actor);

/* These are for the holder. */
int actor_signal(const struct actor *actor, int signal, struct error *err);
bool actor_has_ended(const struct actor *actor);

/* Finds out which process does its work now. A mount is asked, and may take its time. */
int actor_find_process(struct actor *actor, struct error *err);
