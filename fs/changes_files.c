/* The operations on open files, in a mount with --rw. Reads are in reads.c. */
#include <fcntl.h>
#include <string.h>

#include "fs/internal.h"

/* The kernel's pages are always the inode's: its own writes pass through them. */
static void describe_opening(const struct fs *fs, struct fuse_file_info *file,
                             struct handle *handle)
{
    file->fh = handle_id(handle);
    file->keep_cache = true;
    file->direct_io = fs->config.direct_io;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
    file->noflush = !handle_writes(handle);
#endif
}

static void reply_opening(fuse_req_t request, struct fuse_file_info *file, struct handle *handle)
{
    struct fs *fs = fs_of(request);

    if (!handle_writes(handle))
        key_table_note_use(fs->key_table, handle_ino(handle));
    describe_opening(fs, file, handle);
    changes_note_opening(fs->changes, file->fh, respond_opened(request, file));
}

static enum opening opening_of(const struct fuse_file_info *file)
{
    if (file->flags & O_TRUNC)
        return OPEN_TO_OVERWRITE;
    return (file->flags & O_ACCMODE) == O_RDONLY ? OPEN_TO_READ : OPEN_TO_WRITE;
}

static int open_in_turn(struct change *change, struct error *err)
{
    struct handle *handle;

    change_await_releases(change, change->ino);
    if (desk_open(change->desk, change->ticket, change->ino, opening_of(&change->file), &handle,
                  err) < 0)
        return err->code;
    reply_opening(change->request, &change->file, handle);
    return 0;
}

/* An open that follows a close finds what came of that: the new file, or else the old one. */
static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct changes *changes = fs_of(request)->changes;
    struct change *change;
    struct handle *handle;
    struct error err;
    int rc = -EAGAIN;

    if (opening_of(file) == OPEN_TO_READ && !changes_is_releasing(changes, ino))
        rc = desk_try_open_to_read(changes_desk(changes), changes_ticket(), ino, &handle, &err);
    if (rc == 0)
        reply_opening(request, file, handle);
    else if (rc != -EAGAIN)
        change_reply_error(request, "an open", false, &err);
    else if ((change = change_create(request, ino, file, 0)))
        change_post(change, PACE_OF_STORE, "an open", open_in_turn);
}

static int create(struct change *change, struct error *err)
{
    const struct newcomer newcomer = change_newcomer(change);
    struct handle *handle;
    uint64_t ino;

    if (desk_create(change->desk, change->ticket, &newcomer, &ino, &handle, err) < 0)
        return err->code;
    describe_opening(change->fs, &change->file, handle);
    int rc = change_reply_entry(change, ino, &change->file, err);
    if (rc < 0)
        desk_release(handle);
    return rc;
}

static void on_create(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    struct change *change = change_create_named(request, directory, file, name);

    if (!change)
        return;
    change->attributes.mode = mode;
    change_post(change, PACE_OF_STORE, "making a file", create);
}

static int write_bytes(struct change *change, struct error *err)
{
    const struct desk_write write = {fuse_req_ctx(change->request)->pid, change->file.writepage,
                                     change->offset, change->bytes, change->size};

    if (desk_write(change->handle, &write, err) < 0)
        return err->code;
    respond_written(change->request, change->size);
    return 0;
}

static void on_write(fuse_req_t request, fuse_ino_t ino, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *file)
{
    struct change *change = change_create(request, ino, file, size);

    if (!change)
        return;
    memcpy(change->bytes, bytes, size);
    change->offset = (uint64_t)offset;
    change->size = size;
    change_post(change, PACE_OF_DISK, "a write", write_bytes);
}

static int extend(struct change *change, struct error *err)
{
    return change_reply(change, desk_resize(change->handle, fuse_req_ctx(change->request)->pid,
                                            change->size, RESIZE_IF_SHORTER, err));
}

static void on_fallocate(fuse_req_t request, fuse_ino_t ino, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    struct change *change;

    if (mode != 0) {
        respond_code(request, -EOPNOTSUPP);
    } else if ((change = change_create(request, ino, file, 0))) {
        change->size = (uint64_t)offset + (uint64_t)length;
        change_post(change, PACE_OF_DISK, "fallocate", extend);
    }
}

static int flush(struct change *change, struct error *err)
{
    return change_reply(change,
                        desk_flush(change->handle, fuse_req_ctx(change->request)->pid, err));
}

static void on_flush(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct handle *handle = changes_find_handle(request, file);
    struct change *change;

    if (!handle)
        return;
    if (!handle_writes(handle))
        respond_code(request, 0);
    else if ((change = change_create(request, ino, file, 0)))
        change_post(change, PACE_OF_STORE, NULL, flush);
}

static int sync_file(struct change *change, struct error *err)
{
    change_await_releases(change, change->ino);
    return change_reply(change, desk_sync(change->handle, err));
}

static void on_fsync(fuse_req_t request, fuse_ino_t ino, int only_data, struct fuse_file_info *file)
{
    struct change *change = change_create(request, ino, file, 0);

    if (change)
        change_post(change, PACE_OF_STORE, NULL, sync_file);
}

/* One that is resent may find the handle gone, or in the heir's hands. */
static void on_release(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct changes *changes = fs_of(request)->changes;
    struct handle *handle = desk_take_handle(changes_desk(changes), file->fh);

    if (!handle || desk_try_release(handle))
        respond_code(request, 0);
    else
        changes_release(changes, request, handle);
}

void changes_add_file_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->create = on_create;
    operations->write = on_write;
    operations->fallocate = on_fallocate;
    operations->flush = on_flush;
    operations->fsync = on_fsync;
    operations->release = on_release;
}
