/*
 * Follows many paths at once on a user's behalf, and tells of each in the order of asking. One
 * thread uses it, and is told from within its own calls.
 */
#pragma once

#include "client/client.h"

#define PATHFINDER_PATH_MAX 4095

struct pathfinder;

struct pathfinder_config {
    struct client *client;
    /* Whether the user may look a name up in this directory. */
    bool (*may_search)(void *owner, const struct node *directory);
    /* `cause` is NULL if `path` leads from `anchor` to `ino`. A failure is the caller's result. */
    int (*found)(void *owner, uint64_t anchor, const char *path, uint64_t ino,
                 const struct error *cause, struct error *err);
    void *owner;
};

/* NULL if out of memory. */
struct pathfinder *pathfinder_create(const struct pathfinder_config *config);

/* Waits for the look-ups under way, and tells of none. NULL is allowed. */
void pathfinder_destroy(struct pathfinder *finder);

/* `path` is "" or names joined by single slashes. Blocks while too many are under way. */
int pathfinder_add(struct pathfinder *finder, uint64_t anchor, const char *path, struct error *err);

/* Returns once it has told of all. */
int pathfinder_drain(struct pathfinder *finder, struct error *err);
