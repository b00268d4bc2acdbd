/*
 * READ. In a read-only mount an inode is one version for good. With --rw the mount itself may
 * stage, rename or replace a file under a read, which then starts again.
 */
#include <stdlib.h>

#include "base/log.h"
#include "fs/internal.h"

/* A read in a mount with --rw. */
struct reading {
    fuse_req_t request;
    fuse_ino_t ino;
    struct handle *handle;
    uint64_t offset;
    size_t size;
    int64_t changed_ns; /* the node's, at its last try */
    struct error error;
    struct task task;
};

/* A read whose version has gone, in a mount without. */
struct retirement {
    struct task task;
    fuse_req_t request;
    fuse_ino_t ino;
    struct error cause;
};

/* No error is an ordinary answer to a read. */
static void fail_read(fuse_req_t request, const struct error *err)
{
    respond_fault(request, "a read", err);
}

/*
 * With its attributes dropped, the next open asks for them, gets ESTALE and finds the new version.
 * Dropping the name or the pages instead could wait on a lock that a blocked reader holds. The
 * reply comes last, so that a reader who opens the file again at once already gets the new one.
 */
static void retire_version(fuse_req_t request, fuse_ino_t ino, int64_t as_of_ns,
                           const struct error *cause)
{
    struct fs *fs = fs_of(request);
    struct error err;

    log_warn("a read failed: %s", cause->text);
    if (namespace_set_stale(client_names(fs->client), ino, as_of_ns, &err) < 0)
        log_error("cannot record that a file has changed: %s", err.text);
    fs_drop_attributes(fs, ino);
    respond_failure(request, -ESTALE, cause);
}

static void retire_for_good(struct task *task)
{
    struct retirement *retirement = CONTAINER_OF(task, struct retirement, task);

    retire_version(retirement->request, retirement->ino, NODE_ALWAYS, &retirement->cause);
    free(retirement);
}

static void post_retirement(fuse_req_t request, const struct read_result *result)
{
    struct retirement *retirement = malloc(sizeof *retirement);

    if (!retirement) {
        respond_no_memory(request);
        return;
    }
    *retirement = (struct retirement){{retire_for_good}, request, result->ino, *result->error};
    crew_post(fs_of(request)->notifier, &retirement->task);
}

static void read_done(void *request, const struct read_result *result)
{
    if (!result->error)
        respond_read(request, result);
    else if (result->error->code == -ESTALE)
        post_retirement(request, result);
    else
        fail_read(request, result->error);
}

void fs_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
             struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct node_copy found;
    struct error err;

    gateway_note_read(fs->gateway, size);
    if (namespace_get(client_names(fs->client), ino, &found, &err) < 0) {
        fail_read(request, &err);
        return;
    }
    key_table_note_read(fs->key_table, &found.node);
    client_read(fs->client, &found.node, (uint64_t)offset, size, read_done, request);
}

static void try_reading(struct reading *reading);

static void post(struct reading *reading, void (*run)(struct task *task))
{
    reading->task.run = run;
    crew_post(fs_of(reading->request)->readers, &reading->task);
}

static void read_staged(struct task *task)
{
    struct reading *reading = CONTAINER_OF(task, struct reading, task);
    void *bytes = malloc(reading->size);
    int size =
        bytes ? desk_read(reading->handle, reading->offset, bytes, reading->size, &reading->error)
              : error_no_memory(&reading->error);

    if (size >= 0)
        respond_read(reading->request, &(struct read_result){.pieces = {{bytes, (size_t)size}},
                                                             .piece_count = 1,
                                                             .size = (size_t)size,
                                                             .tier = "staging"});
    else if (size != -ENODATA)
        fail_read(reading->request, &reading->error);
    free(bytes);
    if (size == -ENODATA)
        try_reading(reading);
    else
        free(reading);
}

/* The version that it asked for is not there. That may be this mount's own doing. */
static void reconsider(struct task *task)
{
    struct reading *reading = CONTAINER_OF(task, struct reading, task);
    struct fs *fs = fs_of(reading->request);
    struct node_copy found;
    struct error ignored; /* the read's error stands */

    desk_await_quiet(changes_desk(fs->changes), reading->ino);
    bool is_staged = handle_is_staged(reading->handle);
    if (is_staged ||
        (namespace_get(client_names(fs->client), reading->ino, &found, &ignored) == 0 &&
         found.node.changed_ns != reading->changed_ns)) {
        try_reading(reading);
        return;
    }
    retire_version(reading->request, reading->ino, reading->changed_ns, &reading->error);
    free(reading);
}

static void tried(void *arg, const struct read_result *result)
{
    struct reading *reading = arg;

    if (result->error && result->error->code == -ESTALE) {
        reading->error = *result->error;
        post(reading, reconsider);
    } else {
        read_done(reading->request, result);
        free(reading);
    }
}

static void read_version(struct reading *reading, const struct node *node)
{
    static const struct error withdrawn = {-ESTALE, "the file could not be published"};

    reading->changed_ns = node->changed_ns;
    if (node->is_draft)
        tried(reading, &(struct read_result){.error = &withdrawn});
    else
        client_read(fs_of(reading->request)->client, node, reading->offset, reading->size, tried,
                    reading);
}

static void try_reading(struct reading *reading)
{
    static const struct error stopping = {-ECANCELED, "the mount is ending"};
    struct fs *fs = fs_of(reading->request);
    struct node_copy found;
    struct error err;

    if (handle_is_staged(reading->handle))
        post(reading, read_staged);
    else if (fs->stopping)
        tried(reading, &(struct read_result){.error = &stopping});
    else if (namespace_get(client_names(fs->client), reading->ino, &found, &err) < 0)
        tried(reading, &(struct read_result){.error = &err});
    else
        read_version(reading, &found.node);
}

void fs_read_changeable(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                        struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct handle *handle = changes_find_handle(request, file);

    if (!handle)
        return;
    struct reading *reading = malloc(sizeof *reading);
    gateway_note_read(fs->gateway, size);
    if (!reading) {
        respond_no_memory(request);
        return;
    }
    reading->request = request;
    reading->ino = ino;
    reading->handle = handle;
    reading->offset = (uint64_t)offset;
    reading->size = size;
    reading->changed_ns = 0;
    if (!handle_writes(handle))
        key_table_note_use(fs->key_table, ino);
    try_reading(reading);
}
