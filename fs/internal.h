/* What the mount's own files share. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <stdatomic.h>

#include "base/crew.h"
#include "fs/fs.h"

struct fs_counters {
    _Atomic uint64_t reads, read_bytes, read_errors, lookups, getattrs, readdirs;
};

struct fs {
    struct fs_config config;
    struct client *client;
    struct fuse_session *session;
    struct fs_threads *threads;
    uid_t uid; /* shown for files that have no owner */
    gid_t gid;
    dev_t device; /* 0 until the mount has answered */
    _Atomic bool stopping;
    _Atomic bool ended; /* the kernel has closed the connection */

    /* A FUSE thread never waits, so what may wait goes to one of these. */
    struct crew *notifier; /* tells the namespace and the kernel of changed files */
    struct crew *chores;   /* asks the worker short questions */
    struct crew *walkers;  /* adds up trees, which may take minutes */

    struct fs_counters counters;
};

extern const struct fuse_lowlevel_ops fs_operations;

/* Has `crew` call `serve`, which must reply. */
void fs_hand_over(struct crew *crew, fuse_req_t request, fuse_ino_t ino,
                  void (*serve)(struct fs *fs, fuse_req_t request, fuse_ino_t ino));

/* Answers a control question. */
void fs_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *arg,
              struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
              size_t output_size);

/* Starts the threads that take requests from the kernel. */
int fs_threads_start(struct fs *fs, struct error *err);

/* Once this returns, no request is taken any more. */
void fs_threads_stop(struct fs *fs);
