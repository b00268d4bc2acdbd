/*
 * Changes to a directory source, other than uploads. Each is an errand on the source's lane, so a
 * hung filesystem costs its caller the deadline and no more.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "ufs/change_backend.h"
#include "ufs/local.h"

#define PARTS_MAX (1U << 20)

struct change {
    struct errand errand;
    bool is_file;
    char version[VERSION_LENGTH_MAX + 1]; /* of a file */
    struct attributes attributes;
    char to[PATH_LENGTH_MAX + 1];
    bool is_repeated; /* it may have been made already, which has moved the file's change time */

    bool has_arrived;
    bool is_described; /* `status` is of the same bytes as `version` */
    struct stat status;
};

int local_sync_folder(int folder, struct error *err)
{
    if (fsync(folder) == 0 || errno == EINVAL) /* some filesystems have no such call */
        return 0;
    tree_change_error(-errno, err);
    return error_wrap(err, "cannot sync its folder");
}

static struct change *change_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct change, errand);
}

static int check_subject(const struct change *change, const struct stat *status, struct error *err)
{
    bool is_retimed = change->attributes.given & ATTRIBUTE_MTIME &&
                      timespec_to_ns(status->st_mtim) == change->attributes.mtime_ns;

    if (change->is_file && !local_is_version(status, change->version) &&
        !(change->is_repeated && local_was_version(status, change->version, is_retimed)))
        return error_set(err, -ESTALE, "it has changed");
    if (!change->is_file && !S_ISDIR(status->st_mode))
        return tree_change_error(-ENOTDIR, err);
    return 0;
}

static int stale_if_gone(const struct change *change, int rc, struct error *err)
{
    if (change->is_file && (rc == -ENOENT || rc == -ENOTDIR || rc == -EEXIST))
        return err->code = -ESTALE;
    return rc;
}

/* Returns a descriptor of O_PATH for the name itself, even if it is a link. */
static int open_name(const struct place *place, struct stat *status, struct error *err)
{
    int fd = openat(place->folder, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    if (fd >= 0 && fstat(fd, status) == 0)
        return fd;
    tree_change_error(-errno, err);
    if (fd >= 0)
        close(fd);
    return err->code;
}

/* The new version must not come to stand for bytes that another writer has put there meanwhile. */
static void describe(struct change *change, int fd, const struct stat *before)
{
    const struct stat *after = &change->status;

    change->is_described = fstat(fd, &change->status) == 0;
    if (change->is_file && change->is_described)
        change->is_described = after->st_size == before->st_size &&
                               (change->attributes.given & ATTRIBUTE_MTIME ||
                                timespec_to_ns(after->st_mtim) == timespec_to_ns(before->st_mtim));
}

static int run_set_attributes(struct errand *errand, struct error *err)
{
    struct change *change = change_of(errand);
    struct stat before = {0};
    struct place place;

    int rc = tree_find_place(errand->tree, errand->path, true, &place, err);
    if (rc < 0)
        return stale_if_gone(change, rc, err);
    int fd = open_name(&place, &before, err);
    close(place.folder);
    if (fd < 0)
        return stale_if_gone(change, fd, err);
    rc = check_subject(change, &before, err);
    if (rc == 0)
        rc = errand_go_on(errand, err);
    if (rc == 0)
        rc = local_apply(fd, &change->attributes, false, err);
    describe(change, fd, &before);
    close(fd);
    return rc == 0 && !change->is_described ? error_set(err, -ESTALE, "it has changed") : rc;
}

static int make_at(struct change *change, const struct place *place, struct error *err)
{
    bool has_mode = change->attributes.given & ATTRIBUTE_MODE;

    int rc = errand_go_on(&change->errand, err);
    if (rc < 0)
        return rc;
    if (mkdirat(place->folder, place->name, has_mode ? S_IRWXU : ACCESSPERMS) < 0 &&
        !(errno == EEXIST && change->is_repeated))
        return tree_change_error(-errno, err);
    int fd = openat(place->folder, place->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return tree_change_error(-errno, err);
    rc = local_apply(fd, &change->attributes, true, err);
    if (rc == 0 && fstat(fd, &change->status) < 0)
        rc = tree_change_error(-errno, err);
    close(fd);
    return rc < 0 ? rc : local_sync_folder(place->folder, err);
}

static int run_make_directory(struct errand *errand, struct error *err)
{
    struct place place;

    int rc = tree_find_place(errand->tree, errand->path, false, &place, err);
    if (rc < 0)
        return rc;
    rc = make_at(change_of(errand), &place, err);
    close(place.folder);
    return rc;
}

static int check_empty(const struct errand *errand, struct error *err)
{
    int fd = tree_open_folder(errand->tree, errand->path, err);
    int count = 0;

    if (fd < 0)
        return fd;
    DIR *folder = fdopendir(fd);
    if (!folder) {
        close(fd);
        return error_no_memory(err);
    }
    for (const struct dirent *item; count == 0 && (item = readdir(folder));)
        count += path_name_is_valid(item->d_name);
    closedir(folder);
    return count > 0 ? tree_change_error(-ENOTEMPTY, err) : 0;
}

static int remove_at(struct change *change, const struct place *place, struct error *err)
{
    struct stat status;

    if (fstatat(place->folder, place->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return tree_change_error(-errno, err);
    bool is_link = S_ISLNK(status.st_mode);
    int rc = is_link && !change->is_file ? check_empty(&change->errand, err) : 0;
    if (rc == 0)
        rc = errand_go_on(&change->errand, err);
    if (rc == 0 &&
        unlinkat(place->folder, place->name, change->is_file || is_link ? 0 : AT_REMOVEDIR) < 0)
        rc = tree_change_error(errno == EEXIST ? -ENOTEMPTY : -errno, err);
    return rc;
}

static int run_remove(struct errand *errand, struct error *err)
{
    struct place place;

    int rc = tree_find_place(errand->tree, errand->path, false, &place, err);
    if (rc == 0) {
        rc = remove_at(change_of(errand), &place, err);
        close(place.folder);
    }
    return rc == -ENOENT ? 0 : rc;
}

static bool are_one(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

static bool share_folder(const struct place *one, const struct place *other)
{
    struct stat left, right;

    return fstat(one->folder, &left) == 0 && fstat(other->folder, &right) == 0 &&
           are_one(&left, &right);
}

/* A relative link would lead elsewhere from another folder. */
static int check_link(const struct change *change, const struct place *from, const struct place *to,
                      struct error *err)
{
    char first = '\0';

    if (readlinkat(from->folder, from->name, &first, 1) < 0)
        return tree_change_error(-errno, err);
    if (first == '/' || share_folder(from, to))
        return 0;
    return error_set(err, change->is_file ? -EXDEV : -EPERM,
                     "it is a relative link, which cannot leave its folder");
}

/*
 * A mount shows each name of a file as a file of its own, so a move onto another of its names must
 * take the first away. rename() would leave both hard links, or put a link in its own target's
 * place. `own` is of the name itself, and `shown` of what it leads to.
 */
static int rename_or_unlink(const struct change *change, const struct place *from,
                            const struct place *to, const struct stat *own,
                            const struct stat *shown, struct error *err)
{
    bool is_link = S_ISLNK(own->st_mode);
    bool is_alias = share_folder(from, to) && strcasecmp(from->name, to->name) == 0;
    struct stat target;

    bool is_there = change->is_file && (is_link || (own->st_nlink > 1 && !is_alias)) &&
                    fstatat(to->folder, to->name, &target, AT_SYMLINK_NOFOLLOW) == 0 &&
                    are_one(&target, shown);
    if (is_link && !is_there && check_link(change, from, to, err) < 0)
        return err->code;
    int rc = is_there ? unlinkat(from->folder, from->name, 0)
                      : renameat(from->folder, from->name, to->folder, to->name);
    return rc < 0 ? tree_change_error(errno == EEXIST ? -ENOTEMPTY : -errno, err) : 0;
}

/* The old name has gone, so a process that died may have got as far as its rename(). */
static int find_moved(struct change *change, const struct place *to, struct error *err)
{
    int rc = tree_stat(change->errand.tree, change->to, &change->status, err);

    if (rc < 0)
        return stale_if_gone(change, rc, err);
    if (check_subject(change, &change->status, err) < 0)
        return err->code;
    change->has_arrived = true;
    change->is_described = change->is_file;
    return local_sync_folder(to->folder, err);
}

static int move_between(struct change *change, const struct place *from, const struct place *to,
                        struct error *err)
{
    struct errand *errand = &change->errand;
    struct stat own = {0};

    int fd = open_name(from, &own, err);
    if (fd == -ENOENT && change->is_repeated)
        return find_moved(change, to, err);
    if (fd < 0)
        return stale_if_gone(change, fd, err);
    struct stat shown = own;
    int rc = S_ISLNK(own.st_mode) ? tree_stat(errand->tree, errand->path, &shown, err) : 0;
    rc = rc < 0 ? stale_if_gone(change, rc, err) : check_subject(change, &shown, err);
    if (rc == 0)
        rc = errand_go_on(errand, err);
    if (rc == 0)
        rc = rename_or_unlink(change, from, to, &own, &shown, err);
    change->has_arrived = rc == 0;
    if (rc == 0 && S_ISREG(own.st_mode))
        describe(change, fd, &own);
    close(fd);
    if (rc == 0)
        rc = local_sync_folder(to->folder, err);
    return rc < 0 || share_folder(from, to) ? rc : local_sync_folder(from->folder, err);
}

static int run_move(struct errand *errand, struct error *err)
{
    struct change *change = change_of(errand);
    struct place from, to;

    int rc = tree_find_place(errand->tree, errand->path, false, &from, err);
    if (rc < 0)
        return stale_if_gone(change, rc, err);
    rc = tree_find_place(errand->tree, change->to, false, &to, err);
    if (rc == 0) {
        rc = move_between(change, &from, &to, err);
        close(to.folder);
    }
    close(from.folder);
    return rc;
}

/* `version` is NULL for a directory. */
static int make_change(struct ufs *ufs, const char *path, const char *version,
                       struct change *change, struct error *err)
{
    change->is_file = version;
    change->is_repeated |= (change->attributes.given & ATTRIBUTE_REPEATED) != 0;
    (void)snprintf(change->version, sizeof change->version, "%s", version ? version : "");
    return errand_run(ufs, path, &change->errand, sizeof *change, err);
}

static int set_attributes(struct ufs *ufs, const char *path, const char *version,
                          const struct attributes *attributes, struct stored *out,
                          struct error *err)
{
    struct change change = {.errand.run = run_set_attributes, .attributes = *attributes};

    int rc = make_change(ufs, path, version, &change, err);
    if (rc == 0)
        local_describe(ufs, &change.status, out);
    return rc;
}

static int make_directory(struct ufs *ufs, const char *path, const struct attributes *attributes,
                          struct stored *out, struct error *err)
{
    struct change change = {.errand.run = run_make_directory, .attributes = *attributes};

    int rc = make_change(ufs, path, NULL, &change, err);
    if (rc == 0)
        local_describe(ufs, &change.status, out);
    return rc;
}

static int remove_file(struct ufs *ufs, const char *path, struct error *err)
{
    return make_change(ufs, path, "", &(struct change){.errand.run = run_remove}, err);
}

static int remove_directory(struct ufs *ufs, const char *path, struct error *err)
{
    return make_change(ufs, path, NULL, &(struct change){.errand.run = run_remove}, err);
}

static int move(struct ufs *ufs, struct ufs_move *request, struct error *err)
{
    struct change change = {.errand.run = run_move, .is_repeated = request->stage != MOVE_NEW};
    struct stored moved;

    if (request->stage == MOVE_ARRIVED) {
        request->arrived(request);
        return 0;
    }
    move_begin(request);
    (void)snprintf(change.to, sizeof change.to, "%s", path_below(ufs->source->prefix, request->to));
    int rc = make_change(ufs, request->from, request->version, &change, err);
    if (change.is_described) {
        local_describe(ufs, &change.status, &moved);
        if (strcmp(moved.version, change.version) != 0)
            request->copied(request, "", request->version, moved.version);
    }
    if (change.has_arrived)
        request->arrived(request);
    return rc;
}

static int check_name(const char *path, struct error *err)
{
    if (tree_is_temporary(path_name(path)))
        return error_set(err, -EPERM, "such names are kept for files that are being written");
    return 0;
}

static struct part_limits limits(const struct ufs *ufs)
{
    return (struct part_limits){.bytes = ufs_part_limits(ufs)->bytes,
                                .bytes_max = FILE_BYTES_MAX / PARTS_MAX + 1,
                                .count_max = PARTS_MAX};
}

const struct change_ops local_change_ops = {
    .limits = limits,
    .versions_match = local_versions_match,
    .check_name = check_name,
    .set_attributes = set_attributes,
    .make_directory = make_directory,
    .remove_file = remove_file,
    .remove_directory = remove_directory,
    .move = move,
    .upload = &local_upload_ops,
};
