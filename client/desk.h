/*
 * The desk is where a client's tree is changed: its open files, and its names.
 *
 * A file that is being written is a draft: all its bytes lie in staging, and its node has its size.
 * Publishing puts them in the store, whole. A draft whose publishing fails is kept in staging, and
 * once its last writer has gone, its name shows what the store has again. Every other change goes
 * to the store before its call returns. A node keeps its inode through all of that.
 *
 * Any thread, and calls block unless they say otherwise. Errors are as in ufs/change.h. After
 * -ESTALE the name should be looked up again. Permissions are the caller's to check.
 */
#pragma once

#include "client/client.h"
#include "client/staging.h"
#include "ufs/change.h"

struct desk;

/* One opening of a file. */
struct handle;

/* All that it points to outlives the desk. */
struct desk_config {
    struct client *client;
    struct staging_config staging;
    const char *state_dir;
    const char *top_name; /* what to call the top of the tree */
    bool warms;           /* the workers load what is published */
    /* A node has become stale. */
    void (*outdated)(void *owner, uint64_t ino);
    void *owner;
};

struct desk_counters {
    uint64_t open_files; /* for writing */
    uint64_t published_files, published_bytes, failed_publishes;
};

int desk_start(const struct desk_config *config, struct desk **out, struct error *err);

/*
 * Once no call that changes anything is under way, and before the client stops. A draft that is
 * still open is kept in staging. An empty one is published if flushed and `all_are_closed`.
 */
void desk_stop(struct desk *desk, bool all_are_closed);

/* Once nobody reads either. */
void desk_free(struct desk *desk);

struct desk_counters desk_counters(struct desk *desk);
struct staging *desk_staging(const struct desk *desk);

/* Files. */

enum opening { OPEN_TO_READ, OPEN_TO_WRITE, OPEN_TO_OVERWRITE };

/* To write, it checks with the store that the node is the latest. */
int desk_open(struct desk *desk, uint64_t ino, enum opening opening, struct handle **out,
              struct error *err);

/* It never waits, but gives -EAGAIN while the file is losing its name. */
int desk_try_open_to_read(struct desk *desk, uint64_t ino, struct handle **out, struct error *err);

/* A name that is to be made, with all its attributes but the time. */
struct newcomer {
    uint64_t directory;
    const char *name;
    struct attributes attributes;
};

/* Makes an empty draft, and opens it to write. */
int desk_create(struct desk *desk, const struct newcomer *newcomer, uint64_t *ino,
                struct handle **out, struct error *err);

/* These two never wait. */
bool handle_writes(const struct handle *handle);
bool handle_is_staged(const struct handle *handle);

/* As staged_read(). -ENODATA if the bytes are the node's version, and for client_read() to give. */
int desk_read(struct handle *handle, uint64_t offset, void *bytes, size_t size, struct error *err);

struct desk_write {
    pid_t thread;   /* as for authors_add() */
    bool is_mapped; /* it comes from a shared mapping, and so from any process */
    uint64_t offset;
    const void *bytes;
    size_t size;
};

/* After a failure, the file is not published until those bytes are written or cut off. */
int desk_write(struct handle *handle, const struct desk_write *write, struct error *err);

enum resizing { RESIZE_EXACTLY, RESIZE_IF_SHORTER };

int desk_resize(struct handle *handle, pid_t thread, uint64_t size, enum resizing resizing,
                struct error *err);

/* Resizes without a handle, and publishes unless somebody else is writing the file. */
int desk_truncate(struct desk *desk, uint64_t ino, uint64_t size, struct error *err);

/* A close. It publishes if `thread`'s process has written, and else repeats the last failure. */
int desk_flush(struct handle *handle, pid_t thread, struct error *err);

/* Publishes the file, whoever has written it. */
int desk_sync(struct handle *handle, struct error *err);

/* Frees the handle. The last that writes publishes what is left, unless that has just failed. */
void desk_release(struct handle *handle);

/* As desk_release(), if that would not wait. */
bool desk_try_release(struct handle *handle);

/* Names. */

int desk_make_directory(struct desk *desk, const struct newcomer *newcomer, uint64_t *ino,
                        struct error *err);

/* A file or an empty directory. */
int desk_remove(struct desk *desk, uint64_t directory, const char *name, struct error *err);

struct place_in_tree {
    uint64_t directory;
    const char *name;
};

int desk_rename(struct desk *desk, struct place_in_tree from, struct place_in_tree to,
                struct error *err);

/* A node without an owner must be given its mode, uid and gid together. */
int desk_set_attributes(struct desk *desk, uint64_t ino, const struct attributes *attributes,
                        struct error *err);

/* Returns once the changes to a node that are under way have ended. */
void desk_await_quiet(struct desk *desk, uint64_t ino);
