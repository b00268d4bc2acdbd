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

#define PAGE_ENTRIES 65536
#define CHUNK_BYTES MIB
#define RENAME_RACE_TRIES 16

struct local {
    struct ufs ufs;
    int root;
};

struct job {
    struct task task;
    const struct local *local;
    struct query *query; /* or */
    struct ufs_read *read;
};

/* Returns a descriptor, or a negative errno. */
static int open_beneath(const struct local *local, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(flags | O_CLOEXEC),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    const char *relative = path_below(local->ufs.source->prefix, path);

    for (int tries = 1;; tries++) {
        long fd = syscall(SYS_openat2, local->root, *relative ? relative : ".", &how, sizeof how);
        if (fd >= 0)
            return (int)fd;
        if (errno != EAGAIN || tries == RENAME_RACE_TRIES)
            return -errno;
    }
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

static int stat_beneath(const struct local *local, const char *path, struct stat *out)
{
    int fd = open_beneath(local, path, O_PATH);

    if (fd < 0)
        return fd;
    int rc = fstat(fd, out) < 0 ? -errno : 0;
    close(fd);
    return rc;
}

/* Whether the directory at `path` is also above it, which would make the tree endless. */
static bool is_own_ancestor(const struct local *local, const char *path, const struct stat *status)
{
    size_t prefix_length = strlen(local->ufs.source->prefix);
    char above[PATH_LENGTH_MAX + 1];
    struct stat other = {0};

    (void)snprintf(above, sizeof above, "%s", path);
    while (strlen(above) > prefix_length) {
        char *slash = strrchr(above, '/');
        *(slash ? slash : above) = '\0';
        if (stat_beneath(local, above, &other) == 0 && other.st_dev == status->st_dev &&
            other.st_ino == status->st_ino)
            return true;
    }
    return false;
}

/* Like stat(), but what a mount does not show is -ENOENT. */
static int examine(const struct local *local, const char *path, struct stat *out, struct error *err)
{
    int rc = stat_beneath(local, path, out);

    if (rc < 0)
        return translate(rc, err);
    if (!S_ISREG(out->st_mode) && !S_ISDIR(out->st_mode))
        return error_set(err, -ENOENT, "it is neither a file nor a directory");
    if (S_ISDIR(out->st_mode) && is_own_ancestor(local, path, out))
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

static struct entry entry_of(const char *name, const struct stat *status,
                             char version[VERSION_LENGTH_MAX + 1])
{
    bool is_file = S_ISREG(status->st_mode);

    version_of(version, status);
    return (struct entry){.name = name,
                          .version = is_file ? version : "",
                          .size = is_file ? (uint64_t)status->st_size : 0,
                          .mtime_ns = timespec_to_ns(status->st_mtim),
                          .mode = status->st_mode & (S_IFMT | ACCESSPERMS),
                          .uid = status->st_uid,
                          .gid = status->st_gid};
}

static void answer_stat(const struct local *local, struct query *query)
{
    char version[VERSION_LENGTH_MAX + 1];
    struct stat status = {0};

    if (examine(local, query->path, &status, &query->error) == 0) {
        struct entry entry = entry_of(path_name(query->path), &status, version);
        entry_put(&query->entries, &entry);
    }
}

static int list_one(const struct local *local, struct query *query, int folder, const char *name)
{
    char version[VERSION_LENGTH_MAX + 1];
    char path[PATH_LENGTH_MAX + 1];
    struct stat status;
    struct error fault;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : translate(-errno, &query->error);
    bool is_plain = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    if (!is_plain && path_join(path, query->path, name) == 0 &&
        examine(local, path, &status, &fault) < 0) {
        if (fault.code == -EIO) {
            query->error = fault;
            return error_wrap(&query->error, "%s", name);
        }
        ufs_list_hide(&local->ufs, query, name, fault.text);
        return 0;
    }
    struct entry entry = entry_of(name, &status, version);
    ufs_list_add(&local->ufs, query, &entry);
    return 0;
}

static int list_page(const struct local *local, struct query *query, DIR *folder)
{
    if (*query->cursor)
        seekdir(folder, strtol(query->cursor, NULL, 10));
    for (int count = 0; count < PAGE_ENTRIES; count++) {
        if (ufs_is_stopping(&local->ufs))
            return error_set(&query->error, -ECANCELED, "shutting down");
        errno = 0;
        const struct dirent *item = readdir(folder);
        if (!item)
            return errno ? translate(-errno, &query->error) : 0;
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0)
            continue;
        int rc = list_one(local, query, dirfd(folder), item->d_name);
        if (rc < 0)
            return rc;
    }
    if (asprintf(&query->next_cursor, "%ld", telldir(folder)) >= 0)
        return 0;
    query->next_cursor = NULL;
    return error_no_memory(&query->error);
}

static void answer_list(const struct local *local, struct query *query)
{
    int fd = open_beneath(local, query->path, O_RDONLY | O_DIRECTORY);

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
    list_page(local, query, folder);
    closedir(folder);
}

static int check_unchanged(int fd, const struct file_ref *file, struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];
    struct stat status;

    if (fstat(fd, &status) < 0)
        return translate(-errno, err);
    version_of(version, &status);
    if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size != file->size ||
        strcmp(version, file->version) != 0)
        return error_set(err, -ESTALE, "it has changed");
    return 0;
}

/* A write moves the file's times before its bytes, so a check after a chunk vouches for it. */
static int read_chunks(const struct local *local, struct ufs_read *read, int fd, char *scratch)
{
    int rc = check_unchanged(fd, &read->file, &read->error);

    for (uint64_t done = 0; rc == 0 && done < read->length;) {
        if (ufs_is_stopping(&local->ufs))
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
            ufs_read_advance(&local->ufs, read, chunk, (size_t)size);
        done += (uint64_t)size;
    }
    return rc;
}

static void answer_read(const struct local *local, struct ufs_read *read)
{
    /* Without O_NONBLOCK, a pipe put in the file's place would hang the open. */
    int fd = open_beneath(local, read->file.path, O_RDONLY | O_NONBLOCK | O_NOCTTY);

    if (fd < 0) {
        translate(fd, &read->error);
        return;
    }
    char *scratch = read->buffer ? NULL : malloc(MIN(read->length, CHUNK_BYTES));
    if (read->buffer || scratch)
        read_chunks(local, read, fd, scratch);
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
        ufs_query_done(&job->local->ufs, job->query, error_of(job));
    else
        ufs_read_done(&job->local->ufs, job->read, error_of(job));
}

static void run_job(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, task);

    if (!job->query)
        answer_read(job->local, job->read);
    else if (job->query->kind == QUERY_STAT)
        answer_stat(job->local, job->query);
    else
        answer_list(job->local, job->query);
    complete(job);
    free(job);
}

static void submit(struct ufs *ufs, struct query *query, struct ufs_read *read)
{
    const struct job wanted = {
        .task.run = run_job, .local = (struct local *)ufs, .query = query, .read = read};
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

static int local_open(struct ufs *ufs, struct error *err)
{
    struct local *local = (struct local *)ufs;
    char path[PATH_LENGTH_MAX + 2];

    (void)snprintf(path, sizeof path, "/%s", ufs->source->prefix);
    local->root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (local->root < 0)
        return error_sys(err, -errno, "a source must be a directory that this user can read");
    int fd = open_beneath(local, ufs->source->prefix, O_PATH);
    if (fd == -ENOSYS || fd == -EPERM)
        return error_sys(err, fd, "a directory source needs openat2(), from Linux 5.6 on");
    if (fd < 0)
        return translate(fd, err);
    close(fd);
    return 0;
}

static void local_close(struct ufs *ufs)
{
    const struct local *local = (struct local *)ufs;

    if (local->root >= 0)
        close(local->root);
}

const struct ufs_ops local_ops = {
    .state_size = sizeof(struct local),
    .open = local_open,
    .close = local_close,
    .stat = local_query,
    .list = local_query,
    .read = local_read,
};
