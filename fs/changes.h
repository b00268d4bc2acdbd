/*
 * The part of a mount that only --rw brings: a desk, and the threads that wait for it in place of
 * the FUSE threads. What waits for the store has a crew apart from what waits for the local disk,
 * so that slow closes hold up no write.
 */
#pragma once

#include "client/desk.h"
#include "fs/intake.h"

struct fs;
struct changes;

TAILQ_HEAD(change_queue, change);

enum pace { PACE_OF_DISK, PACE_OF_STORE };

/* A request that waits for a crew. Its operation fills in what it needs. */
struct change {
    struct fs *fs;
    struct desk *desk;
    fuse_req_t request; /* NULL for a release that an earlier process has left */
    fuse_ino_t ino;
    struct ticket ticket;
    struct fuse_file_info file;
    struct handle *handle; /* NULL unless the file is open already */
    uint64_t offset, size;
    struct attributes attributes;
    fuse_ino_t new_directory;
    const char *new_name;

    /* It replies itself if it returns 0. */
    int (*serve)(struct change *change, struct error *err);
    const char *action; /* for the log; NULL if the desk logs its failures */
    struct task task;
    uint64_t releases_before;   /* how many had come when it did */
    struct change_queue *queue; /* of releases or of writes, if it is one */
    TAILQ_ENTRY(change) link;
    char bytes[]; /* a name, or data */
};

/* Sets `fs->changes`, perhaps on failure too. The desk's hooks are its own to fill in. */
int changes_start(struct fs *fs, const struct desk_config *config, struct error *err);

/* In an heir: once the kernel can be notified, and before the first request. NULL is allowed. */
void changes_resume(struct changes *changes);

/*
 * No more requests are taken, and the process is about to exit. It leaves word of the writes that
 * are unanswered, so that all other files carry on even if the kernel cannot resend. NULL is
 * allowed.
 */
void changes_pause(struct changes *changes);

/* Once no request is taken: finishes those that were, and then as desk_stop(). NULL is allowed. */
void changes_stop(struct changes *changes, bool all_are_closed);
void changes_free(struct changes *changes);

struct desk *changes_desk(const struct changes *changes);

/* Of the request whose operation is running on this thread. */
struct ticket changes_ticket(void);

/* If the file has none, it replies and gives NULL. */
struct handle *changes_find_handle(fuse_req_t request, const struct fuse_file_info *file);

/* After a reply that gives the kernel the id `handle`, which has returned `rc`. */
void changes_note_opening(struct changes *changes, uint64_t handle, int rc);

/* Takes the handle, and replies unless `request` is NULL. */
void changes_release(struct changes *changes, fuse_req_t request, struct handle *handle);

/* With room for `bytes`. `file` may be NULL. If it fails, it replies and gives NULL. */
struct change *change_create(fuse_req_t request, fuse_ino_t ino, const struct fuse_file_info *file,
                             size_t bytes);

/* With `name` in `bytes`. */
struct change *change_create_named(fuse_req_t request, fuse_ino_t directory,
                                   const struct fuse_file_info *file, const char *name);

/* Has `serve` called, and frees the change. */
void change_post(struct change *change, enum pace pace, const char *action,
                 int (*serve)(struct change *change, struct error *err));

/*
 * The kernel does not wait for a release, which may publish. This waits for those that came before
 * the change, of one inode or with 0 of all. Only at PACE_OF_STORE, which releases have too.
 */
void change_await_releases(const struct change *change, fuse_ino_t ino);

/* Whether that would wait, for a change that came now. It never waits itself. */
bool changes_is_releasing(struct changes *changes, fuse_ino_t ino);

/* For a `serve` whose success needs no more than that. Returns `rc`. */
int change_reply(const struct change *change, int rc);

/* `action` is as a change's. On a file that is open already, no error is an ordinary answer. */
void change_reply_error(fuse_req_t request, const char *action, bool has_handle,
                        const struct error *err);

/* Replies with the node as it is now. `file` is for a create, and else NULL. */
int change_reply_entry(const struct change *change, uint64_t ino, const struct fuse_file_info *file,
                       struct error *err);

/* The name in `bytes`, with the mode in `attributes`, for whoever asks. */
struct newcomer change_newcomer(const struct change *change);

/* These add their operations, from changes_files.c and changes_names.c. */
void changes_add_file_operations(struct fuse_lowlevel_ops *operations);
void changes_add_name_operations(struct fuse_lowlevel_ops *operations);
