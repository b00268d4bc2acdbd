/* What the mount's own files share. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/crew.h"
#include "fs/fs.h"
#include "fs/gateway.h"
#include "fs/jobs.h"
#include "fs/shelf.h"

struct fs_counters {
    _Atomic uint64_t reads, read_bytes, read_errors, lookups, getattrs, readdirs;
};

struct fs {
    struct fs_config config;
    struct client *client;
    struct gateway *gateway;
    _Atomic int64_t absent_until_ms; /* the kernel believes no absence beyond this */
    _Atomic bool stopping;

    /* A FUSE thread never waits, so what may wait goes to one of these. */
    struct crew *notifier; /* tells the namespace and the kernel of changed files */
    struct crew *chores;   /* asks the workers short questions */
    struct crew *walkers;  /* adds up and refreshes trees, which may take minutes */

    struct shelf shelf;
    struct jobs *jobs;
    struct fs_counters counters;
};

extern const struct fuse_lowlevel_ops fs_operations;

/* Has `crew` call `serve`, which must reply. */
void fs_hand_over(struct crew *crew, fuse_req_t request, fuse_ino_t ino,
                  void (*serve)(struct fs *fs, fuse_req_t request, fuse_ino_t ino));

/* Of a stale inode, that is enough for the next open to look its path up again. */
void fs_drop_attributes(void *fs, uint64_t ino);

/* Telling the kernel that a name has come needs a lock that a blocked reader may hold. */
void fs_wait_out_absences(int64_t absent_until_ms);

/* Answers a control question. */
void fs_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *arg,
              struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
              size_t output_size);

/* Takes `answer`. */
void fs_reply(fuse_req_t request, json_t *answer);
void fs_reply_error(fuse_req_t request, const struct error *err);

/* Whether it comes from the daemon's own user or root. */
bool fs_is_trusted(fuse_req_t request);

/* As the kernel is shown them. */
struct stat fs_attributes(const struct fs *fs, const struct node *node);
