/* What the mount's own files share. */
#pragma once

#include <stdatomic.h>

#include "base/crew.h"
#include "base/metrics.h"
#include "fs/bookmarks.h"
#include "fs/challenges.h"
#include "fs/changes.h"
#include "fs/fs.h"
#include "fs/gateway.h"
#include "fs/jobs.h"
#include "fs/losses.h"
#include "fs/respond.h"
#include "fs/shelf.h"
#include "fs/shims.h"
#include "fs/watch.h"

struct fs {
    struct fs_config config;
    struct client *client;
    struct fuse_lowlevel_ops operations, watched_operations;
    struct gateway *gateway;
    _Atomic int64_t absent_until_ms; /* the kernel believes no absence beyond this */
    _Atomic bool stopping;

    /* A FUSE thread never waits, so what may wait goes to one of these. */
    struct crew *notifier;  /* tells the namespace and the kernel of changed files */
    struct crew *chores;    /* asks the workers short questions */
    struct crew *walkers;   /* adds up and refreshes trees, which may take minutes */
    struct crew *inquirers; /* must answer while those wait for a worker */

    /* Only with --rw. */
    struct changes *changes;
    struct crew *readers; /* of staged files, and of those that are being changed */
    struct bookmarks *bookmarks;

    struct losses losses;
    struct shelf shelf;
    struct challenges challenges;
    struct jobs *jobs;
    struct watch *watch;
    struct shims *shims;
    struct key_table *key_table; /* theirs, or NULL */
    struct collector collector;
};

struct fuse_lowlevel_ops fs_operations(bool writes);

static inline struct fs *fs_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

/* Without --rw, and with it. */
void fs_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
             struct fuse_file_info *file);
void fs_read_changeable(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                        struct fuse_file_info *file);

bool fs_is_writable(const struct fs *fs, fuse_ino_t ino);

/* Has `crew` call `serve`, which must reply. */
void fs_hand_over(struct crew *crew, fuse_req_t request, fuse_ino_t ino,
                  void (*serve)(struct fs *fs, fuse_req_t request, fuse_ino_t ino));

/* Of a stale inode, that is enough for the next open to look its path up again. */
void fs_drop_attributes(void *fs, uint64_t ino);

/* Telling the kernel that a name has come needs a lock that a blocked reader may hold. */
void fs_wait_out_absences(int64_t absent_until_ms);

/* As the kernel is shown them. */
struct stat fs_attributes(const struct fs *fs, const struct node *node);
struct fuse_entry_param fs_entry(const struct fs *fs, const struct node *node, int64_t valid_ms);
void fs_reply_attributes(fuse_req_t request, const struct node *node);
