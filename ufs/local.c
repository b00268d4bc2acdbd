/*
 * A directory as an under-store. Symbolic links are followed, but never out of the source: the
 * kernel resolves every path beneath it. Calls block, so they run on the engine's crew, and a hung
 * filesystem holds its request for as long as it hangs.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "ufs/backend.h"

#define CHUNK_BYTES MIB
#define UNSETTLED_MARK "~"
#define RENAME_RACE_TRIES 16

struct job {
    struct task task;
    const struct ufs *ufs;
    struct query *query; /* or */
    struct ufs_read *read;
};

/* Anew each time, because people regenerate a dataset by replacing its directory. */
static int open_root(const struct ufs *ufs)
{
    char path[PATH_LENGTH_MAX + 2];

    (void)snprintf(path, sizeof path, "/%s", ufs->source->prefix);
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* Returns a descriptor, or a negative errno. */
static int open_beneath(const struct ufs *ufs, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(flags | O_CLOEXEC),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    const char *relative = path_below(ufs->source->prefix, path);
    int root = open_root(ufs);
    int fd = -EAGAIN;

    if (root < 0)
        return root;
    for (int tries = 0; fd == -EAGAIN && tries < RENAME_RACE_TRIES; tries++) {
        fd = (int)syscall(SYS_openat2, root, *relative ? relative : ".", &how, sizeof how);
        fd = fd < 0 ? -errno : fd;
    }
    close(root);
    return fd;
}

static int translate(int code, struct error *err)
{
    switch (-code) {
    case EXDEV:
        return error_set(err, -ENOENT, "it is a link that is absolute or leads out of the source");
    case ENOENT:
    case ENOTDIR:
    case ELOOP:
        return error_set(err, -ENOENT, "%s", strerror(-code));
    default:
        return error_set(err, code == -EACCES ? -EACCES : -EIO, "%s", strerror(-code));
    }
}

static int stat_beneath(const struct ufs *ufs, const char *path, struct stat *out)
{
    int fd = open_beneath(ufs, path, O_PATH);

    if (fd < 0)
        return fd;
    int rc = fstat(fd, out) < 0 ? -errno : 0;
    close(fd);
    return rc;
}

/* Whether the directory at `path` is also above it, which would make the tree endless. */
static bool is_own_ancestor(const struct ufs *ufs, const char *path, const struct stat *status)
{
    size_t prefix_length = strlen(ufs->source->prefix);
    char above[PATH_LENGTH_MAX + 1];
    struct stat other = {0};

    (void)snprintf(above, sizeof above, "%s", path);
    while (strlen(above) > prefix_length) {
        char *slash = strrchr(above, '/');
        *(slash ? slash : above) = '\0';
        if (stat_beneath(ufs, above, &other) == 0 && other.st_dev == status->st_dev &&
            other.st_ino == status->st_ino)
            return true;
    }
    return false;
}

/* Like stat(), but what a mount does not show is -ENOENT. */
static int examine(const struct ufs *ufs, const char *path, struct stat *out, struct error *err)
{
    int rc = stat_beneath(ufs, path, out);

    if (rc < 0)
        return translate(rc, err);
    if (!S_ISREG(out->st_mode) && !S_ISDIR(out->st_mode))
        return error_set(err, -ENOENT, "it is neither a file nor a directory");
    if (S_ISDIR(out->st_mode) && is_own_ancestor(ufs, path, out))
        return error_set(err, -ENOENT, "it is a link to a directory that holds it");
    return 0;
}

/* The change time catches a rewrite that puts the modification time back. */
static void version_of(char out[VERSION_LENGTH_MAX + 1], const struct stat *status)
{
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%" PRIx64 "-%" PRIx64 "-%" PRIx64,
                   (uint64_t)status->st_ino, (uint64_t)timespec_to_ns(status->st_mtim),
                   (uint64_t)timespec_to_ns(status->st_ctim));
}

/*
 * A write moves a file's times as it begins, and a writer through mmap moves them only once for
 * each page until that is written back. So bytes that are read soon after a change may not be the
 * last under those times. Such a version is marked, which gives the settled file another key.
 */
static void mark_if_unsettled(const struct ufs *ufs, char version[VERSION_LENGTH_MAX + 1],
                              const struct stat *status)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_REALTIME, &now);
    if (timespec_to_ns(now) - timespec_to_ns(status->st_ctim) < ufs_settle_ms(ufs) * NS_PER_MS)
        memcpy(version + strlen(version), UNSETTLED_MARK, sizeof UNSETTLED_MARK);
}

static struct entry entry_of(const struct ufs *ufs, const char *name, const struct stat *status,
                             char version[VERSION_LENGTH_MAX + 1])
{
    bool is_file = S_ISREG(status->st_mode);

    version_of(version, status);
    mark_if_unsettled(ufs, version, status);
    return (struct entry){.name = name,
                          .version = is_file ? version : "",
                          .size = is_file ? (uint64_t)status->st_size : 0,
                          .mtime_ns = timespec_to_ns(status->st_mtim),
                          .mode = status->st_mode & (S_IFMT | ACCESSPERMS),
                          .uid = status->st_uid,
                          .gid = status->st_gid};
}

static void answer_stat(const struct ufs *ufs, struct query *query)
{
    char version[VERSION_LENGTH_MAX + 1];
    struct stat status = {0};

    if (examine(ufs, query->path, &status, &query->error) == 0) {
        struct entry entry = entry_of(ufs, path_name(query->path), &status, version);
        entry_put(&query->entries, &entry);
    }
}

static int list_one(const struct ufs *ufs, struct query *query, int folder, const char *name)
{
    char version[VERSION_LENGTH_MAX + 1];
    char path[PATH_LENGTH_MAX + 1];
    struct stat status;
    struct error fault;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : translate(-errno, &query->error);
    bool is_plain = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    if (!is_plain && path_join(path, query->path, name) == 0 &&
        examine(ufs, path, &status, &fault) < 0) {
        if (fault.code == -EIO) {
            query->error = fault;
            return error_wrap(&query->error, "%s", name);
        }
        ufs_list_hide(ufs, query, name, fault.text);
        return 0;
    }
    struct entry entry = entry_of(ufs, name, &status, version);
    ufs_list_add(ufs, query, &entry);
    return 0;
}

/* In one page, because a position is good only within its own stream. */
static int list_all(const struct ufs *ufs, struct query *query, DIR *folder)
{
    for (;;) {
        if (ufs_is_stopping(ufs))
            return error_set(&query->error, -ECANCELED, "shutting down");
        errno = 0;
        const struct dirent *item = readdir(folder);
        if (!item)
            return errno ? translate(-errno, &query->error) : 0;
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0)
            continue;
        int rc = list_one(ufs, query, dirfd(folder), item->d_name);
        if (rc < 0)
            return rc;
    }
}

static void answer_list(const struct ufs *ufs, struct query *query)
{
    int fd = open_beneath(ufs, query->path, O_RDONLY | O_DIRECTORY);

    if (fd < 0) {
        translate(fd, &query->error);
        return;
    }
    DIR *folder = fdopendir(fd);
    if (!folder) {
        translate(-errno, &query->error);
        close(fd);
        return;
    }
    list_all(ufs, query, folder);
    closedir(folder);
}

static int check_unchanged(int fd, const struct file_ref *file, struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];
    struct stat status;

    if (fstat(fd, &status) < 0)
        return translate(-errno, err);
    version_of(version, &status);
    size_t length = strcspn(file->version, UNSETTLED_MARK);
    if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size != file->size ||
        strlen(version) != length || strncmp(version, file->version, length) != 0)
        return error_set(err, -ESTALE, "it has changed");
    return 0;
}

/* The check after each chunk catches any write that has begun since the version was given. */
static int read_chunks(const struct ufs *ufs, struct ufs_read *read, int fd, char *scratch)
{
    int rc = check_unchanged(fd, &read->file, &read->error);

    for (uint64_t done = 0; rc == 0 && done < read->length;) {
        if (ufs_is_stopping(ufs))
            return error_set(&read->error, -ECANCELED, "shutting down");
        char *chunk = read->buffer ? (char *)read->buffer + done : scratch;
        ssize_t size =
            pread(fd, chunk, MIN(read->length - done, CHUNK_BYTES), (off_t)(read->offset + done));
        if (size < 0)
            return translate(-errno, &read->error);
        rc = check_unchanged(fd, &read->file, &read->error);
        if (rc == 0 && size == 0)
            rc = error_set(&read->error, -EIO, "it is shorter than its size says");
        if (rc == 0)
            ufs_read_advance(ufs, read, chunk, (size_t)size);
        done += (uint64_t)size;
    }
    return rc;
}

static void answer_read(const struct ufs *ufs, struct ufs_read *read)
{
    /* Without O_NONBLOCK, a pipe put in the file's place would hang the open. */
    int fd = open_beneath(ufs, read->file.path, O_RDONLY | O_NONBLOCK | O_NOCTTY);

    if (fd < 0) {
        translate(fd, &read->error);
        return;
    }
    char *scratch = read->buffer ? NULL : malloc(MIN(read->length, CHUNK_BYTES));
    if (read->buffer || scratch)
        read_chunks(ufs, read, fd, scratch);
    else
        error_no_memory(&read->error);
    free(scratch);
    close(fd);
}

static struct error *error_of(const struct job *job)
{
    return job->query ? &job->query->error : &job->read->error;
}

static void complete(const struct job *job)
{
    if (job->query)
        ufs_query_done(job->ufs, job->query, error_of(job));
    else
        ufs_read_done(job->ufs, job->read, error_of(job));
}

static void run_job(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, task);

    if (!job->query)
        answer_read(job->ufs, job->read);
    else if (job->query->kind == QUERY_STAT)
        answer_stat(job->ufs, job->query);
    else
        answer_list(job->ufs, job->query);
    complete(job);
    free(job);
}

static void submit(struct ufs *ufs, struct query *query, struct ufs_read *read)
{
    const struct job wanted = {.task.run = run_job, .ufs = ufs, .query = query, .read = read};
    struct job *job = malloc(sizeof *job);

    if (job) {
        *job = wanted;
        if (ufs_post_blocking(ufs, &job->task))
            return;
        free(job);
        error_set(error_of(&wanted), -ECANCELED, "shutting down");
    } else {
        error_no_memory(error_of(&wanted));
    }
    complete(&wanted);
}

static void local_query(struct ufs *ufs, struct query *query)
{
    submit(ufs, query, NULL);
}

static void local_read(struct ufs *ufs, struct ufs_read *read)
{
    submit(ufs, NULL, read);
}

static int local_probe(struct ufs *ufs, struct error *err)
{
    int fd = open_beneath(ufs, ufs->source->prefix, O_RDONLY | O_DIRECTORY);

    if (fd == -ENOSYS || fd == -EPERM)
        return error_sys(err, fd, "a directory source needs openat2(), from Linux 5.6 on");
    if (fd < 0)
        return error_sys(err, fd, "a source must be a directory that this user can read");
    close(fd);
    return 0;
}

const struct ufs_ops local_ops = {
    .state_size = sizeof(struct ufs),
    .probe = local_probe,
    .stat = local_query,
    .stat_file = local_query,
    .list = local_query,
    .read = local_read,
};
