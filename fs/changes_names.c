/* The operations on names and attributes, in a mount with --rw. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "fs/internal.h"

#define SIZE_UNCHANGED UINT64_MAX

static int make_directory(struct change *change, struct error *err)
{
    const struct newcomer newcomer = change_newcomer(change);
    uint64_t ino;

    if (desk_make_directory(change->desk, change->ticket, &newcomer, &ino, err) < 0)
        return err->code;
    return change_reply_entry(change, ino, NULL, err);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode)
{
    struct change *change = change_create_named(request, directory, NULL, name);

    if (!change)
        return;
    change->attributes.mode = mode;
    change_post(change, PACE_OF_STORE, "mkdir", make_directory);
}

/* Links and special files. Filesystems that lack them answer EPERM. */
static void refuse_kind(fuse_req_t request, fuse_ino_t directory)
{
    const struct fs *fs = fs_of(request);

    respond_code(request, fs_is_writable(fs, directory) ? -EPERM : -EROFS);
}

static int make_empty_file(struct change *change, struct error *err)
{
    const struct newcomer newcomer = change_newcomer(change);
    struct handle *handle;
    uint64_t ino;

    if (desk_create(change->desk, change->ticket, &newcomer, &ino, &handle, err) < 0)
        return err->code;
    int rc = desk_sync(handle, err);
    desk_release(handle);
    return rc < 0 ? rc : change_reply_entry(change, ino, NULL, err);
}

static void on_mknod(fuse_req_t request, fuse_ino_t directory, const char *name, mode_t mode,
                     dev_t device)
{
    struct change *change;

    if (!S_ISREG(mode)) {
        refuse_kind(request, directory);
    } else if ((change = change_create_named(request, directory, NULL, name))) {
        change->attributes.mode = mode;
        change_post(change, PACE_OF_STORE, "making a file", make_empty_file);
    }
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t directory, const char *name)
{
    refuse_kind(request, directory);
}

static void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t directory, const char *name)
{
    refuse_kind(request, directory);
}

/* What a program has closed is in the store before its name, or its directory's, changes. */
static void await_name(const struct change *change)
{
    struct node_copy found;
    struct error ignored; /* the desk meets it too */

    if (namespace_find(client_names(change->fs->client), change->ino, change->bytes, &found,
                       &ignored) > 0)
        change_await_releases(change, S_ISDIR(found.node.entry.mode) ? 0 : found.node.ino);
}

static int remove_name(struct change *change, struct error *err)
{
    return change_reply(change,
                        desk_remove(change->desk, change->ticket, change->ino, change->bytes, err));
}

static void on_remove(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    struct change *change = change_create_named(request, directory, NULL, name);

    if (change)
        change_post(change, PACE_OF_STORE, "a removal", remove_name);
}

static int rename_name(struct change *change, struct error *err)
{
    const struct place_in_tree from = {change->ino, change->bytes};
    const struct place_in_tree to = {change->new_directory, change->new_name};

    if (!desk_has_begun(change->desk, change->ticket)) /* those releases would wait for it */
        await_name(change);
    return change_reply(change, desk_rename(change->desk, change->ticket, from, to, err));
}

/* For RENAME_NOREPLACE, the kernel has just looked the new name up. */
static void on_rename(fuse_req_t request, fuse_ino_t directory, const char *name,
                      fuse_ino_t new_directory, const char *new_name, unsigned flags)
{
    size_t name_bytes = strlen(name) + 1;
    size_t new_name_bytes = strlen(new_name) + 1;
    struct change *change;

    if (flags & ~(unsigned)RENAME_NOREPLACE) {
        respond_code(request, -EINVAL);
    } else if ((change = change_create(request, directory, NULL, name_bytes + new_name_bytes))) {
        change->new_directory = new_directory;
        change->new_name =
            memcpy(mempcpy(change->bytes, name, name_bytes), new_name, new_name_bytes);
        change_post(change, PACE_OF_STORE, "a rename", rename_name);
    }
}

static int resize(const struct change *change, struct error *err)
{
    if (!change->handle)
        return desk_truncate(change->desk, change->ticket, change->ino, change->size, err);
    return desk_resize(change->handle, fuse_req_ctx(change->request)->pid, change->size,
                       RESIZE_EXACTLY, err);
}

/* A node without an owner takes on the rest of what is shown for it. */
static void complete_ownership(struct attributes *attributes, const struct stat *shown)
{
    unsigned given = attributes->given;

    attributes->mode = given & ATTRIBUTE_MODE ? attributes->mode : shown->st_mode & ACCESSPERMS;
    attributes->uid = given & ATTRIBUTE_UID ? attributes->uid : shown->st_uid;
    attributes->gid = given & ATTRIBUTE_GID ? attributes->gid : shown->st_gid;
    attributes->given |= ATTRIBUTE_MODE | ATTRIBUTE_UID | ATTRIBUTE_GID;
}

/* An archiver sets a directory's time and mode last, so nothing may be published there later. */
static int set_attributes(struct change *change, struct error *err)
{
    struct names *names = client_names(change->fs->client);
    struct node_copy found;

    if (namespace_get(names, change->ino, &found, err) < 0)
        return err->code;
    bool has_begun = desk_has_begun(change->desk, change->ticket); /* after the wait and resize */
    if (!has_begun)
        change_await_releases(change, S_ISDIR(found.node.entry.mode) ? 0 : change->ino);
    if (found.node.entry.uid == OWNER_UNKNOWN && change->attributes.given != 0) {
        const struct stat shown = fs_attributes(change->fs, &found.node);
        complete_ownership(&change->attributes, &shown);
    }
    if ((!has_begun && change->size != SIZE_UNCHANGED && resize(change, err) < 0) ||
        desk_set_attributes(change->desk, change->ticket, change->ino, &change->attributes, err) <
            0 ||
        namespace_get(names, change->ino, &found, err) < 0)
        return err->code;
    fs_reply_attributes(change->request, &found.node);
    return 0;
}

/* Times that 64 bits of nanoseconds cannot hold are clamped, as filesystems do. */
static int64_t to_ns(struct timespec time)
{
    time.tv_sec = MIN(MAX(time.tv_sec, INT64_MIN / NS_PER_S + 1), INT64_MAX / NS_PER_S - 1);
    return timespec_to_ns(time);
}

/* The time of access is not kept, and a resize moves the time of change by itself. */
static struct attributes attributes_of(const struct stat *wanted, int fields)
{
    bool is_now = fields & FUSE_SET_ATTR_MTIME_NOW;
    bool sets_time = (fields & FUSE_SET_ATTR_MTIME) && !(is_now && (fields & FUSE_SET_ATTR_SIZE));

    return (struct attributes){(fields & FUSE_SET_ATTR_MODE ? ATTRIBUTE_MODE : 0) |
                                   (fields & FUSE_SET_ATTR_UID ? ATTRIBUTE_UID : 0) |
                                   (fields & FUSE_SET_ATTR_GID ? ATTRIBUTE_GID : 0) |
                                   (sets_time ? ATTRIBUTE_MTIME : 0),
                               wanted->st_mode & ACCESSPERMS, wanted->st_uid, wanted->st_gid,
                               is_now ? clock_date_ns() : to_ns(wanted->st_mtim)};
}

static void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat *wanted, int fields,
                       struct fuse_file_info *file)
{
    struct change *change = change_create(request, ino, file, 0);

    if (!change)
        return;
    change->attributes = attributes_of(wanted, fields);
    change->size = fields & FUSE_SET_ATTR_SIZE ? (uint64_t)wanted->st_size : SIZE_UNCHANGED;
    change_post(change, PACE_OF_STORE, "setting attributes", set_attributes);
}

/* Every other change to a directory is in the store when its call returns. */
static int sync_directory(struct change *change, struct error *err)
{
    change_await_releases(change, 0);
    return change_reply(change, 0);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t ino, int only_data,
                        struct fuse_file_info *file)
{
    struct change *change = change_create(request, ino, NULL, 0);

    if (change)
        change_post(change, PACE_OF_STORE, NULL, sync_directory);
}

void changes_add_name_operations(struct fuse_lowlevel_ops *operations)
{
    operations->mkdir = on_mkdir;
    operations->mknod = on_mknod;
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = on_remove;
    operations->rmdir = on_remove;
    operations->rename = on_rename;
    operations->setattr = on_setattr;
    operations->fsyncdir = on_fsyncdir;
}
