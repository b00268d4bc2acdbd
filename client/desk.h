/*
 * The desk is where a client's tree is changed: its open files, and its names.
 *
 * A file that is being written is a draft: all its bytes lie in staging, and its node has its size.
 * Publishing puts them in the store, whole. A draft whose publishing fails is kept in staging, and
 * once its last writer has gone, its name shows what the store has again. Every other change goes
 * to the store before its call returns. A node keeps its inode through all of that.
 *
 * The desk outlives its process: an heir takes over its handles and drafts, and finishes the
 * changes that were under way. A call whose answer was lost in that way may be made again, with its
 * ticket.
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

/* Tells a call from all others, in every process. */
struct ticket {
    uint64_t number;
    bool is_repeated; /* an earlier process may have done any part of it */
};

/* All that it points to outlives the desk. */
struct desk_config {
    struct client *client;
    struct staging_config staging;
    const char *state_dir;
    const char *top_name; /* what to call the top of the tree */
    bool warms;           /* the workers load what is published */
    /* A node has become stale. */
    void (*outdated)(void *owner, uint64_t ino);
    /* A file has been held, or was removed, and its bytes are about to change. */
    void (*changing)(void *owner, uint64_t ino);
    void *owner;

    struct estate *estate;
    bool calls_are_repeated; /* all that an earlier process has left unanswered */
    /* If not: whether a write to a file may have been one of those. Only during desk_start(). */
    bool (*may_have_lost_write)(void *owner, uint64_t ino);
};

struct desk_counters {
    uint64_t open_files; /* for writing */
    uint64_t published_files, published_bytes, failed_publishes;
};

int desk_start(const struct desk_config *config, struct desk **out, struct error *err);

/*
 * An heir's first call, once `outdated` may be called. `release` gets each handle that an earlier
 * process has taken and not released. A desk that stops before this leaves all to the next heir.
 */
void desk_resume(struct desk *desk, void (*release)(void *arg, struct handle *handle), void *arg);

/* Whether an earlier process has begun this change of a name or attributes. It never waits. */
bool desk_has_begun(struct desk *desk, struct ticket ticket);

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
int desk_open(struct desk *desk, struct ticket ticket, uint64_t ino, enum opening opening,
              struct handle **out, struct error *err);

/* It never waits, but gives -EAGAIN while the file is losing its name. */
int desk_try_open_to_read(struct desk *desk, struct ticket ticket, uint64_t ino,
                          struct handle **out, struct error *err);

/* A name that is to be made, with all its attributes but the time. */
struct newcomer {
    uint64_t directory;
    const char *name;
    struct attributes attributes;
};

/* Makes an empty draft, and opens it to write. */
int desk_create(struct desk *desk, struct ticket ticket, const struct newcomer *newcomer,
                uint64_t *ino, struct handle **out, struct error *err);

/* These six never wait. An id is never 0, and never that of another handle, in any process. */
uint64_t handle_id(const struct handle *handle);
uint64_t handle_ino(const struct handle *handle);

/*
 * NULL if none has the id. It shows that the opener has been given it: an heir soon releases a
 * writer's handle that has never been asked for.
 */
struct handle *desk_find_handle(struct desk *desk, uint64_t id);

/* As that, in order to release it. Nobody gets it again, and after a crash the heir releases it. */
struct handle *desk_take_handle(struct desk *desk, uint64_t id);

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
int desk_truncate(struct desk *desk, struct ticket ticket, uint64_t ino, uint64_t size,
                  struct error *err);

/* A close. It publishes if `thread`'s process has written, and else repeats the last failure. */
int desk_flush(struct handle *handle, pid_t thread, struct error *err);

/* Publishes the file, whoever has written it. */
int desk_sync(struct handle *handle, struct error *err);

/* Frees the handle. The last that writes publishes what is left, unless that has just failed. */
void desk_release(struct handle *handle);

/* As desk_release(), if that would not wait. */
bool desk_try_release(struct handle *handle);

/* Names. */

int desk_make_directory(struct desk *desk, struct ticket ticket, const struct newcomer *newcomer,
                        uint64_t *ino, struct error *err);

/* A file or an empty directory. */
int desk_remove(struct desk *desk, struct ticket ticket, uint64_t directory, const char *name,
                struct error *err);

struct place_in_tree {
    uint64_t directory;
    const char *name;
};

int desk_rename(struct desk *desk, struct ticket ticket, struct place_in_tree from,
                struct place_in_tree to, struct error *err);

/* A node without an owner must be given its mode, uid and gid together. */
int desk_set_attributes(struct desk *desk, struct ticket ticket, uint64_t ino,
                        const struct attributes *attributes, struct error *err);

/* Returns once the changes to a node that are under way have ended. */
void desk_await_quiet(struct desk *desk, uint64_t ino);
