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

static void reply_bytes(fuse_req_t request, const struct iovec *pieces, int count, size_t size)
{
    fs_of(request)->counters.read_bytes += size;
    fuse_reply_iov(request, pieces, count);
}

static void reply_failure(fuse_req_t request, const struct error *err)
{
    fs_of(request)->counters.read_errors++;
    fs_reply_failure(request, "a read", err);
}

/*
 * With its attributes dropped, the next open asks for them, gets ESTALE and finds the new version.
 * Dropping the name or the pages instead could wait on a lock that a blocked reader holds. The
 * reply comes last, so that a reader who opens the file again at once already gets the new one.
 */
static void retire_version(struct fs *fs, fuse_req_t request, fuse_ino_t ino, int64_t as_of_ns)
{
    struct error err;

    if (namespace_set_stale(client_names(fs->client), ino, as_of_ns, &err) < 0)
        log_error("cannot record that a file has changed: %s", err.text);
    fs_drop_attributes(fs, ino);
    fs->counters.read_errors++;
    fuse_reply_err(request, ESTALE);
}

static void retire_for_good(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    retire_version(fs, request, ino, NODE_ALWAYS);
}

static void read_done(void *request, const struct read_result *result)
{
    if (!result->error) {
        reply_bytes(request, result->pieces, result->piece_count, result->size);
    } else if (result->error->code == -ESTALE) {
        log_warn("a read failed: %s", result->error->text);
        fs_hand_over(fs_of(request)->notifier, request, result->ino, retire_for_good);
    } else {
        reply_failure(request, result->error);
    }
}

void fs_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
             struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct node_copy found;
    struct error err;

    fs->counters.reads++;
    gateway_note_read(fs->gateway, size);
    if (namespace_get(client_names(fs->client), ino, &found, &err) < 0)
        reply_failure(request, &err);
    else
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
        reply_bytes(reading->request, &(struct iovec){bytes, (size_t)size}, 1, (size_t)size);
    else if (size != -ENODATA)
        reply_failure(reading->request, &reading->error);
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
    log_warn("a read failed: %s", reading->error.text);
    retire_version(fs, reading->request, reading->ino, reading->changed_ns);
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
    struct reading *reading = malloc(sizeof *reading);

    fs->counters.reads++;
    gateway_note_read(fs->gateway, size);
    if (!reading) {
        fuse_reply_err(request, ENOMEM);
        return;
    }
    reading->request = request;
    reading->ino = ino;
    reading->handle = handle_of(file);
    reading->offset = (uint64_t)offset;
    reading->size = size;
    reading->changed_ns = 0;
    try_reading(reading);
}
