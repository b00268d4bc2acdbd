/*
 * Whatever is opened, the kernel resolves beneath a folder that the user named, so no link escapes
 * however it is swapped. Most paths need nothing more. One with a link that is absolute or leads
 * out is first traced, opening nothing, to learn which folder to open it beneath.
 */
#include "ufs/local_tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"

#define RENAME_RACE_TRIES 16
#define TEMPORARY_PREFIX ".warmfs-upload-"
#define TEMPORARY_DIGITS 16
#define NOT_SHOWN "it is neither a file nor a directory"

/* Without O_NONBLOCK, a pipe put in a file's place would hang the open. */
#define FILE_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY)

struct tree {
    struct strings folders; /* absolute: the source, then those that links may lead into */
};

struct location {
    const char *folder; /* one of the tree's */
    const char *rest;   /* from there; it lies in `real` */
    char real[PATH_MAX];
};

int tree_create(const struct source *source, struct tree **out, struct error *err)
{
    const struct strings *others = &source->settings.link_targets;
    struct tree *tree = calloc(1, sizeof *tree);

    if (!tree)
        return error_no_memory(err);
    int rc = strings_add(&tree->folders, err, "/%s", source->prefix);
    for (size_t i = 0; rc == 0 && i < others->count; i++)
        rc = strings_add(&tree->folders, err, "%s", others->items[i]);
    if (rc < 0)
        tree_free(tree);
    else
        *out = tree;
    return rc;
}

void tree_free(void *tree)
{
    strings_free(&((struct tree *)tree)->folders);
    free(tree);
}

int tree_error(int code, struct error *err)
{
    if (code == -ENOENT || code == -ENOTDIR || code == -ELOOP)
        return error_set(err, -ENOENT, "%s", strerror(-code));
    return error_set(err, code == -EACCES ? -EACCES : -EIO, "%s", strerror(-code));
}

int tree_change_error(int code, struct error *err)
{
    static const int telling[] = {EACCES,       EPERM,  EROFS,  ENOSPC, EDQUOT,    EFBIG,
                                  ENAMETOOLONG, EILSEQ, EEXIST, ENOENT, ENOTEMPTY, ENOTDIR,
                                  EISDIR,       EXDEV,  EINVAL, EBUSY,  EMLINK};
    int told = -EIO;

    for (size_t i = 0; i < ARRAY_SIZE(telling); i++)
        if (code == -telling[i])
            told = code;
    return error_set(err, told, "%s", strerror(-code));
}

bool tree_is_temporary(const char *name)
{
    return text_starts_with(name, TEMPORARY_PREFIX) &&
           strlen(name) == strlen(TEMPORARY_PREFIX) + TEMPORARY_DIGITS;
}

void tree_name_temporary(char out[NAME_LENGTH_MAX + 1])
{
    uint64_t number;

    if (getrandom(&number, sizeof number, GRND_NONBLOCK) != sizeof number)
        number = (uint64_t)clock_now_ns();
    (void)snprintf(out, NAME_LENGTH_MAX + 1, TEMPORARY_PREFIX "%0*" PRIx64, TEMPORARY_DIGITS,
                   number);
}

/*
 * Returns a descriptor, or a negative errno: -EXDEV for a link that is absolute or leads out. The
 * folder is opened anew each time, because people regenerate a dataset by replacing its directory.
 */
static int open_beneath(const char *folder, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(flags | O_CLOEXEC),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    int top = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int fd = -EAGAIN;

    if (top < 0)
        return -errno;
    for (int tries = 0; fd == -EAGAIN && tries < RENAME_RACE_TRIES; tries++) {
        fd = (int)syscall(SYS_openat2, top, *path ? path : ".", &how, sizeof how);
        fd = fd < 0 ? -errno : fd;
    }
    close(top);
    return fd;
}

static bool is_shown(const struct stat *status)
{
    return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode);
}

static int refuse_target(const char *real, struct error *err)
{
    struct stat status;

    if (stat(real, &status) < 0)
        return tree_error(-errno, err);
    if (!is_shown(&status))
        return error_set(err, -ENOENT, NOT_SHOWN);
    size_t length = S_ISDIR(status.st_mode) ? strlen(real) : (size_t)(strrchr(real, '/') - real);
    return error_set(err, -ENOENT,
                     "it is a link that leads out of the source; to follow it, give "
                     "--allow-links-into %.*s",
                     (int)MAX(length, 1U), real);
}

/* Finds the folder that holds `at->real`. Most are named by their real paths, which is cheaper. */
static int find_folder(const struct tree *tree, struct location *at, struct error *err)
{
    char resolved[PATH_MAX];
    int doubt = 0;

    for (int resolves = 0; resolves < 2; resolves++) {
        for (size_t i = 0; i < tree->folders.count; i++) {
            at->folder = tree->folders.items[i];
            const char *real = resolves ? realpath(at->folder, resolved) : at->folder;
            if (!real && errno != ENOENT && errno != ENOTDIR)
                doubt = -errno;
            at->rest = real ? path_below(real + 1, at->real + 1) : NULL;
            if (at->rest)
                return 0;
        }
    }
    return doubt < 0 ? tree_error(doubt, err) : refuse_target(at->real, err);
}

/* Every link on the way must end in one of the folders, or a hidden one would lead to names. */
static int trace(const struct tree *tree, const char *path, bool follows_last, struct location *at,
                 struct error *err)
{
    char next[PATH_MAX];
    struct stat status;

    if (!realpath(tree->folders.items[0], at->real))
        return tree_error(-errno, err);
    while (*path) {
        int length = (int)strcspn(path, "/");
        const char *above = at->real[1] ? at->real : "";

        if (snprintf(next, sizeof next, "%s/%.*s", above, length, path) >= (int)sizeof next)
            return tree_error(-ENAMETOOLONG, err);
        path += length + (path[length] == '/');
        if (lstat(next, &status) < 0)
            return tree_error(-errno, err);
        if (!S_ISLNK(status.st_mode) || (!*path && !follows_last))
            memcpy(at->real, next, strlen(next) + 1);
        else if (!realpath(next, at->real))
            return tree_error(-errno, err);
        else if (*path && find_folder(tree, at, err) < 0)
            return err->code;
    }
    return find_folder(tree, at, err);
}

/*
 * Takes `handle`, of O_PATH. Merely opening a device or a pipe does things, so this looks first.
 * A file is then safe to wait for, as another program's lease on it demands.
 */
static int reopen_file(int handle, struct error *err)
{
    struct stat status;
    int fd;

    if (fstat(handle, &status) < 0)
        fd = tree_error(-errno, err);
    else if (!S_ISREG(status.st_mode))
        fd = error_set(err, -ENOENT, "it has changed, and is not a file");
    else if ((fd = open(proc_fd_path(handle).text, O_RDONLY | O_CLOEXEC)) < 0)
        fd = errno == ENOENT
                 ? error_set(err, -EIO, "opening it through a link or under a lease needs /proc")
                 : tree_error(-errno, err);
    close(handle);
    return fd;
}

static int open_path(const struct tree *tree, const char *path, int flags, struct error *err)
{
    struct location at;
    bool is_file = flags == FILE_FLAGS;

    int fd = open_beneath(tree->folders.items[0], path, flags);
    if (fd == -EWOULDBLOCK && is_file) { /* it is leased */
        fd = open_beneath(tree->folders.items[0], path, O_PATH);
        if (fd >= 0)
            return reopen_file(fd, err);
    }
    if (fd != -EXDEV)
        return fd < 0 ? tree_error(fd, err) : fd;

    int rc = trace(tree, path, !(flags & O_NOFOLLOW), &at, err);
    if (rc < 0)
        return rc;
    fd = open_beneath(at.folder, at.rest, is_file ? O_PATH : flags);
    if (fd == -EXDEV)
        return error_set(err, -EIO, "a link changed while it was followed");
    if (fd < 0)
        return tree_error(fd, err);
    return is_file ? reopen_file(fd, err) : fd;
}

int tree_open_file(const struct tree *tree, const char *path, struct error *err)
{
    return open_path(tree, path, FILE_FLAGS, err);
}

int tree_open_folder(const struct tree *tree, const char *path, struct error *err)
{
    return open_path(tree, path, O_RDONLY | O_DIRECTORY, err);
}

static int stat_path(const struct tree *tree, const char *path, int flags, struct stat *out,
                     struct error *err)
{
    int fd = open_path(tree, path, O_PATH | flags, err);

    if (fd < 0)
        return fd;
    int rc = fstat(fd, out) < 0 ? tree_error(-errno, err) : 0;
    close(fd);
    return rc;
}

/* Whether the directory at `path` is also above it, which would make the tree endless. */
static bool is_own_ancestor(const struct tree *tree, const char *path, const struct stat *status)
{
    char above[PATH_LENGTH_MAX + 1];
    struct stat other = {0};
    struct error ignored;

    (void)snprintf(above, sizeof above, "%s", path);
    while (*above) {
        char *slash = strrchr(above, '/');
        *(slash ? slash : above) = '\0';
        if (stat_path(tree, above, 0, &other, &ignored) == 0 && other.st_dev == status->st_dev &&
            other.st_ino == status->st_ino)
            return true;
    }
    return false;
}

int tree_stat(const struct tree *tree, const char *path, struct stat *out, struct error *err)
{
    if (tree_is_temporary(path_name(path)))
        return error_set(err, -ENOENT, "it is a file that is still being written");
    int rc = stat_path(tree, path, O_NOFOLLOW, out, err);
    if (rc == 0 && S_ISLNK(out->st_mode)) {
        rc = stat_path(tree, path, 0, out, err);
        if (rc == 0 && S_ISDIR(out->st_mode) && is_own_ancestor(tree, path, out))
            return error_set(err, -ENOENT, "it is a link to a directory that holds it");
    }
    return rc == 0 && !is_shown(out) ? error_set(err, -ENOENT, NOT_SHOWN) : rc;
}

/* Rewrites `path` as the one without links that leads to the same thing in the source itself. */
static int straighten(const struct tree *tree, char path[PATH_LENGTH_MAX + 1], struct error *err)
{
    struct location at;

    int rc = trace(tree, path, true, &at, err);
    if (rc < 0)
        return rc;
    if (at.folder != tree->folders.items[0])
        return error_set(err, -EROFS,
                         "it lies in %s, and nothing is written through --allow-links-into",
                         at.folder);
    return path_join(path, "", at.rest) < 0 ? tree_change_error(-ENAMETOOLONG, err) : 0;
}

static int open_place(const struct tree *tree, struct place *place, struct error *err)
{
    const char *name = path_name(place->path);
    int length = name == place->path ? 0 : (int)(name - place->path) - 1;
    char above[PATH_LENGTH_MAX + 1];

    (void)snprintf(place->name, sizeof place->name, "%s", *name ? name : ".");
    (void)snprintf(above, sizeof above, "%.*s", length, place->path);
    place->folder = open_beneath(tree->folders.items[0], above, O_RDONLY | O_DIRECTORY);
    if (place->folder == -EXDEV) {
        int rc = straighten(tree, above, err);
        if (rc < 0)
            return rc;
        place->folder = open_beneath(tree->folders.items[0], above, O_RDONLY | O_DIRECTORY);
    }
    return place->folder < 0 ? tree_change_error(place->folder, err) : 0;
}

int tree_find_place(const struct tree *tree, const char *path, bool follows, struct place *out,
                    struct error *err)
{
    struct stat status;

    (void)snprintf(out->path, sizeof out->path, "%s", path);
    int rc = open_place(tree, out, err);
    if (rc < 0 || !follows || fstatat(out->folder, out->name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISLNK(status.st_mode))
        return rc;
    close(out->folder);
    rc = straighten(tree, out->path, err);
    if (rc == -ENOENT) {
        err->code = -EEXIST;
        return error_wrap(err, "a link that the mount does not show has this name");
    }
    return rc < 0 ? rc : open_place(tree, out, err);
}

int tree_check(const struct tree *tree, struct error *err)
{
    int fd = open_beneath(tree->folders.items[0], "", O_RDONLY | O_DIRECTORY);

    if (fd == -ENOSYS || fd == -EPERM)
        return error_sys(err, fd, "a directory source needs openat2(), from Linux 5.6 on");
    if (fd < 0)
        return error_sys(err, fd, "a source must be a directory that this user can read");
    close(fd);
    for (size_t i = 1; i < tree->folders.count; i++) {
        fd = open_beneath(tree->folders.items[i], "", O_PATH);
        if (fd < 0)
            return error_sys(err, fd, "--allow-links-into %s", tree->folders.items[i]);
        close(fd);
    }
    return 0;
}
