#include "fs/refusals.h"

#include <fcntl.h>

#include "fs/internal.h"

static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    file->keep_cache = true;
    file->direct_io = fs_of(request)->config.direct_io;
    if ((file->flags & O_ACCMODE) != O_RDONLY || (file->flags & O_TRUNC))
        respond_code(request, -EROFS);
    else
        respond_opened(request, file);
}

static void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat *wanted, int fields,
                       struct fuse_file_info *file)
{
    respond_code(request, -EROFS);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode)
{
    respond_code(request, -EROFS);
}

static void on_mknod(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode,
                     dev_t device)
{
    respond_code(request, -EROFS);
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t directory, const char *name)
{
    respond_code(request, -EROFS);
}

static void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t directory, const char *name)
{
    respond_code(request, -EROFS);
}

static void on_remove(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    respond_code(request, -EROFS);
}

static void on_rename(fuse_req_t request, fuse_ino_t directory, const char *name,
                      fuse_ino_t new_directory, const char *new_name, unsigned flags)
{
    respond_code(request, -EROFS);
}

void refusals_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->setattr = on_setattr;
    operations->mkdir = on_mkdir;
    operations->mknod = on_mknod; /* which the kernel sends for want of `create` */
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = operations->rmdir = on_remove;
    operations->rename = on_rename;
}
