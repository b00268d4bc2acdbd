/*
 * Visits every file under a node. Many directories are listed at once, so they come in no fixed
 * order; the files of each come in order of name.
 */
#pragma once

#include "client/client.h"

/* All are called on the walking thread, outside the namespace's transactions, so they may block. A
 * node lasts for its call. */
struct walker {
    /* A failure ends the walk. The file may be bare or stale. */
    int (*file)(struct walker *walker, const struct node *file, struct error *err);
    /* Optional: false passes over the directory. */
    bool (*enter)(struct walker *walker, const struct node *directory);
    /* Optional: the walk goes on without this directory. If NULL, it ends with the cause. */
    void (*unlistable)(struct walker *walker, const struct node *directory,
                       const struct error *cause);
    /* True ends the walk with -EINTR, once the listings under way have ended. */
    bool (*is_cancelled)(struct walker *walker);
};

/* `ino` may be a file. A directory that vanishes meanwhile is empty, unless it is the top. */
int walk_tree(struct client *client, uint64_t ino, struct walker *walker, struct error *err);
