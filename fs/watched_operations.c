/* The table that libfuse is given. What a command does to ask its questions is not watched. */
#include "fs/control.h"
#include "fs/internal.h"

/* Each returns the operations that are to serve the request. */
static const struct fuse_lowlevel_ops *begin(fuse_req_t request, struct arrival arrival)
{
    struct fs *fs = fs_of(request);

    watch_begin(fs->watch, request, &arrival);
    return &fs->operations;
}

static const struct fuse_lowlevel_ops *begin_unless_ours(fuse_req_t request, struct arrival arrival,
                                                         const struct fuse_file_info *file)
{
    bool is_ours = (file->flags & (O_ACCMODE | O_SYNC | CONTROL_OPEN_MARK)) == CONTROL_OPEN_MARK;

    return is_ours ? &fs_of(request)->operations : begin(request, arrival);
}

static void on_lookup(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    begin(request, (struct arrival){WATCHED_lookup, directory, name})
        ->lookup(request, directory, name);
}

static void on_getattr(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_getattr, ino})->getattr(request, ino, file);
}

static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    begin_unless_ours(request, (struct arrival){WATCHED_open, ino}, file)->open(request, ino, file);
}

static void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_read, ino, NULL, (uint64_t)offset, size})
        ->read(request, ino, size, offset, file);
}

static void on_opendir(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    begin_unless_ours(request, (struct arrival){WATCHED_opendir, ino}, file)
        ->opendir(request, ino, file);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_readdir, ino})
        ->readdirplus(request, ino, size, offset, file);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    begin_unless_ours(request, (struct arrival){WATCHED_releasedir, ino}, file)
        ->releasedir(request, ino, file);
}

static void on_statfs(fuse_req_t request, fuse_ino_t ino)
{
    begin(request, (struct arrival){WATCHED_statfs, ino})->statfs(request, ino);
}

static void on_create(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_create, directory, name})
        ->create(request, directory, name, mode, file);
}

static void on_write(fuse_req_t request, fuse_ino_t ino, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_write, ino, NULL, (uint64_t)offset, size})
        ->write(request, ino, bytes, size, offset, file);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t ino, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    begin(request,
          (struct arrival){WATCHED_fallocate, ino, NULL, (uint64_t)offset, (uint64_t)length})
        ->fallocate(request, ino, mode, offset, length, file);
}

static void on_flush(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_flush, ino})->flush(request, ino, file);
}

static void on_fsync(fuse_req_t request, fuse_ino_t ino, int only_data, struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_fsync, ino})->fsync(request, ino, only_data, file);
}

static void on_release(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    begin_unless_ours(request, (struct arrival){WATCHED_release, ino}, file)
        ->release(request, ino, file);
}

static void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat *wanted, int fields,
                       struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_setattr, ino})
        ->setattr(request, ino, wanted, fields, file);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode)
{
    begin(request, (struct arrival){WATCHED_mkdir, directory, name})
        ->mkdir(request, directory, name, mode);
}

static void on_mknod(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode,
                     dev_t device)
{
    begin(request, (struct arrival){WATCHED_mknod, directory, name})
        ->mknod(request, directory, name, mode, device);
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t directory, const char *name)
{
    begin(request, (struct arrival){WATCHED_symlink, directory, name})
        ->symlink(request, text, directory, name);
}

static void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t directory, const char *name)
{
    begin(request, (struct arrival){WATCHED_link, directory, name})
        ->link(request, ino, directory, name);
}

static void on_unlink(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    begin(request, (struct arrival){WATCHED_unlink, directory, name})
        ->unlink(request, directory, name);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    begin(request, (struct arrival){WATCHED_rmdir, directory, name})
        ->rmdir(request, directory, name);
}

static void on_rename(fuse_req_t request, fuse_ino_t directory, const char *name,
                      fuse_ino_t new_directory, const char *new_name, unsigned flags)
{
    begin(request, (struct arrival){WATCHED_rename, directory, name})
        ->rename(request, directory, name, new_directory, new_name, flags);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t ino, int only_data,
                        struct fuse_file_info *file)
{
    begin(request, (struct arrival){WATCHED_fsyncdir, ino})
        ->fsyncdir(request, ino, only_data, file);
}

struct fuse_lowlevel_ops watched_operations(const struct fuse_lowlevel_ops *operations)
{
    struct fuse_lowlevel_ops watched = *operations;

#define WATCH(name) (watched.name = operations->name ? on_##name : NULL)
    WATCH(lookup);
    WATCH(getattr);
    WATCH(open);
    WATCH(read);
    WATCH(opendir);
    WATCH(readdirplus);
    WATCH(releasedir);
    WATCH(statfs);
    WATCH(create);
    WATCH(write);
    WATCH(fallocate);
    WATCH(flush);
    WATCH(fsync);
    WATCH(release);
    WATCH(setattr);
    WATCH(mkdir);
    WATCH(mknod);
    WATCH(symlink);
    WATCH(link);
    WATCH(unlink);
    WATCH(rmdir);
    WATCH(rename);
    WATCH(fsyncdir);
#undef WATCH
    return watched;
}
