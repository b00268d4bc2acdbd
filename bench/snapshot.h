/* A directory tree as it was when it was scanned. Read-only once made, for any thread. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "bench/run/trial.h"

struct snapshot_node {
    char *path; /* from the top, which is "" */
    const char *name;
    size_t parent;
    size_t first_child; /* a directory's children lie together, in order of name */
    size_t child_count;
    mode_t mode;
    bool is_linked; /* a link, or a file with several names */
    dev_t device;
    ino_t inode;
    uint64_t size;
    struct timespec mtime;
};

/* Node 0 is the top. Starts zeroed. */
struct snapshot {
    int folder; /* a descriptor of the top */
    struct snapshot_node *nodes;
    size_t count;
    size_t capacity;
    uint64_t files;
    uint64_t bytes;
    uint64_t links_out; /* left out, since they lead where the trial may not go */
    bool has_links;     /* some node is linked */
    bool spans_devices;
};

/* Takes files and directories, and links to files. On failure too, snapshot_free() is due. */
int snapshot_take(struct snapshot *snapshot, const char *folder, struct error *err);

/* Likewise, within what `trial` may open, and with progress. */
int snapshot_take_in(struct snapshot *snapshot, struct trial *trial, const char *folder,
                     struct error *err);

void snapshot_free(struct snapshot *snapshot);

/* NULL if there is none. */
const struct snapshot_node *snapshot_find(const struct snapshot *snapshot, size_t directory,
                                          const char *name);
