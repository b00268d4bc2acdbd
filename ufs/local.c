/*
 * A directory as an under-store. Its filesystem may hang, so every call is made by a job on the
 * source's own lane. A job has its own copy of the question, and touches the request and the
 * under-store only under a hold. That is why bytes pass through a buffer of the job's.
 */
#include "ufs/local.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "ufs/change_backend.h"

#define CHUNK_BYTES (256 * KIB) /* stays in a core's cache between its two copies */
#define UNSETTLED_MARK "~"

struct job {
    struct lane_job base;

    /* Only under a hold, and at the end. */
    const struct ufs *ufs;
    struct query *query; /* or */
    struct ufs_read *read;

    /* Of a read. */
    uint64_t offset;
    uint64_t length;
    uint64_t size;
    char version[VERSION_LENGTH_MAX + 1];

    char path[]; /* from the source's top */
};

/* The change time catches a rewrite that puts the modification time back. */
static void version_of(char out[VERSION_LENGTH_MAX + 1], const struct stat *status)
{
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%" PRIx64 "-%" PRIx64 "-%" PRIx64,
                   (uint64_t)status->st_ino, (uint64_t)timespec_to_ns(status->st_mtim),
                   (uint64_t)timespec_to_ns(status->st_ctim));
}

bool local_versions_match(const char *one, const char *other)
{
    size_t length = strcspn(one, UNSETTLED_MARK);

    return strcspn(other, UNSETTLED_MARK) == length && strncmp(one, other, length) == 0;
}

bool local_is_version(const struct stat *status, const char *version)
{
    char actual[VERSION_LENGTH_MAX + 1];

    version_of(actual, status);
    return S_ISREG(status->st_mode) && local_versions_match(actual, version);
}

bool local_was_version(const struct stat *status, const char *version, bool is_retimed)
{
    char actual[VERSION_LENGTH_MAX + 1];

    version_of(actual, status);
    const char *dash = is_retimed ? strchr(actual, '-') : strrchr(actual, '-');
    return S_ISREG(status->st_mode) && strncmp(actual, version, (size_t)(dash - actual) + 1) == 0;
}

uint64_t ufs_directory_inode(const char *version)
{
    return strtoull(version, NULL, 16);
}

/*
 * A write moves a file's times as it begins, and a writer through mmap moves them only once for
 * each page until that is written back. So bytes that are read soon after a change may not be the
 * last under those times. Such a version is marked, which gives the settled file another key.
 */
static void mark_if_unsettled(const struct ufs *ufs, char version[VERSION_LENGTH_MAX + 1],
                              const struct stat *status)
{
    if (clock_date_ns() - timespec_to_ns(status->st_ctim) < ufs_settle_ms(ufs) * NS_PER_MS)
        memcpy(version + strlen(version), UNSETTLED_MARK, sizeof UNSETTLED_MARK);
}

static struct entry entry_of(const struct ufs *ufs, const char *name, const struct stat *status,
                             char version[VERSION_LENGTH_MAX + 1])
{
    bool is_file = S_ISREG(status->st_mode);

    version_of(version, status);
    if (is_file) /* a directory's version tells it from its namesake on another host */
        mark_if_unsettled(ufs, version, status);
    return (struct entry){.name = name,
                          .version = version,
                          .size = is_file ? (uint64_t)status->st_size : 0,
                          .mtime_ns = timespec_to_ns(status->st_mtim),
                          .mode = status->st_mode & (S_IFMT | S_ISVTX | ACCESSPERMS),
                          .uid = status->st_uid,
                          .gid = status->st_gid};
}

void local_describe(const struct ufs *ufs, const struct stat *status, struct stored *out)
{
    out->entry = entry_of(ufs, "", status, out->version);
}

static int run_stat(struct lane_job *base, const void *tree, struct error *err)
{
    struct job *job = CONTAINER_OF(base, struct job, base);
    char version[VERSION_LENGTH_MAX + 1];
    struct stat status = {0};

    if (tree_stat(tree, job->path, &status, err) < 0 || lane_hold(base, err) < 0)
        return err->code;
    struct entry entry = entry_of(job->ufs, path_name(job->query->path), &status, version);
    entry_put(&job->query->entries, &entry);
    lane_release(base);
    return 0;
}

/* Whoever uses it meets the fault. Its permissions are not known, so other users get none. */
static struct entry unexamined_entry(const struct dirent *item)
{
    struct entry entry = ufs_file_entry(item->d_name, "", 0, 0);

    entry.mode = item->d_type == DT_DIR ? S_IFDIR | 0700 : S_IFREG | 0600;
    return entry;
}

static int list_one(struct job *job, const struct tree *tree, int folder, const struct dirent *item,
                    struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];
    char path[PATH_LENGTH_MAX + 1];
    struct stat status;
    struct error fault;
    int rc = 0;

    if (fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        rc = tree_error(-errno, &fault);
    else if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        rc = path_join(path, job->path, item->d_name) == 0
                 ? tree_stat(tree, path, &status, &fault)
                 : error_set(&fault, -ENOENT, "its path is too long");

    if (lane_hold(&job->base, err) < 0)
        return err->code;
    if (rc == -ENOENT) {
        ufs_list_hide(job->ufs, job->query, item->d_name, fault.text);
    } else {
        struct entry entry =
            rc == 0 ? entry_of(job->ufs, item->d_name, &status, version) : unexamined_entry(item);
        ufs_list_add(job->ufs, job->query, &entry);
    }
    lane_release(&job->base);
    return 0;
}

/* In one page, because a position is good only within its own stream. */
static int list_all(struct job *job, const struct tree *tree, DIR *folder, struct error *err)
{
    for (;;) {
        errno = 0;
        const struct dirent *item = readdir(folder);
        if (!item)
            return errno ? tree_error(-errno, err) : 0;
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0 ||
            tree_is_temporary(item->d_name))
            continue;
        int rc = list_one(job, tree, dirfd(folder), item, err);
        if (rc < 0)
            return rc;
    }
}

static int run_list(struct lane_job *base, const void *tree, struct error *err)
{
    struct job *job = CONTAINER_OF(base, struct job, base);
    int fd = tree_open_folder(tree, job->path, err);

    if (fd < 0)
        return fd;
    DIR *folder = fdopendir(fd);
    if (!folder) {
        tree_error(-errno, err);
        close(fd);
        return err->code;
    }
    int rc = list_all(job, tree, folder, err);
    closedir(folder);
    return rc;
}

/* NFS says ESTALE of an open file that has been removed or replaced. */
static int read_error(int code, struct error *err)
{
    return code == -ESTALE ? error_sys(err, code, "it has changed") : tree_error(code, err);
}

static int check_unchanged(const struct job *job, int fd, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return read_error(-errno, err);
    if (!local_is_version(&status, job->version) || (uint64_t)status.st_size != job->size)
        return error_set(err, -ESTALE, "it has changed");
    return 0;
}

static int deliver(struct job *job, const char *chunk, size_t size, struct error *err)
{
    int rc = lane_hold(&job->base, err);

    if (rc < 0)
        return rc;
    job->read->placed_ms = job->base.began_ns / NS_PER_MS;
    ufs_read_advance(job->ufs, job->read, chunk, size);
    lane_release(&job->base);
    return 0;
}

/* The check after each chunk catches any write that has begun since the version was given. */
static int read_chunks(struct job *job, int fd, char *chunk, struct error *err)
{
    int rc = check_unchanged(job, fd, err);

    for (uint64_t done = 0; rc == 0 && done < job->length;) {
        ssize_t size =
            pread(fd, chunk, MIN(job->length - done, CHUNK_BYTES), (off_t)(job->offset + done));
        if (size < 0)
            return read_error(-errno, err);
        rc = check_unchanged(job, fd, err);
        if (rc == 0 && size == 0)
            rc = error_set(err, -EIO, "it is shorter than its size says");
        if (rc == 0)
            rc = deliver(job, chunk, (size_t)size, err);
        done += (uint64_t)size;
    }
    return rc;
}

static int run_read(struct lane_job *base, const void *tree, struct error *err)
{
    struct job *job = CONTAINER_OF(base, struct job, base);
    int fd = tree_open_file(tree, job->path, err);

    if (fd < 0)
        return fd;
    char *chunk = malloc(MIN(job->length, CHUNK_BYTES));
    int rc = chunk ? read_chunks(job, fd, chunk, err) : error_no_memory(err);
    free(chunk);
    close(fd);
    return rc;
}

static const char *verb_of(const struct job *job)
{
    if (!job->query)
        return "read";
    return job->query->kind == QUERY_LIST ? "list" : "stat";
}

static void end_request(struct lane_job *base, const struct error *outcome)
{
    const struct job *job = CONTAINER_OF(base, struct job, base);

    log_debug("%s /%s: %s", verb_of(job), job->query ? job->query->path : job->read->file.path,
              outcome->code < 0 ? outcome->text : "done");
    if (job->query)
        ufs_query_done(job->ufs, job->query, outcome);
    else
        ufs_read_done(job->ufs, job->read, outcome);
}

static void submit(struct ufs *ufs, struct job *wanted, const char *path)
{
    const char *relative = path_below(ufs->source->prefix, path);
    struct job *job = malloc(sizeof *job + strlen(relative) + 1);
    struct error err;

    wanted->ufs = ufs;
    wanted->base.end = end_request;
    if (!job) {
        error_no_memory(&err);
        end_request(&wanted->base, &err);
        return;
    }
    *job = *wanted;
    memcpy(job->path, relative, strlen(relative) + 1);
    ufs_count_request(ufs);
    lane_submit(lane_of(ufs), &job->base);
}

static void local_stat(struct ufs *ufs, struct query *query)
{
    submit(ufs, &(struct job){.base.run = run_stat, .query = query}, query->path);
}

static void local_list(struct ufs *ufs, struct query *query)
{
    submit(ufs, &(struct job){.base.run = run_list, .query = query}, query->path);
}

static void local_read(struct ufs *ufs, struct ufs_read *read)
{
    struct job job = {.base.run = run_read,
                      .read = read,
                      .offset = read->offset,
                      .length = read->length,
                      .size = read->file.size};

    (void)snprintf(job.version, sizeof job.version, "%s", read->file.version);
    submit(ufs, &job, read->file.path);
}

static int run_probe(struct lane_job *base, const void *tree, struct error *err)
{
    return tree_check(tree, err);
}

static int local_probe(struct ufs *ufs, struct error *err)
{
    struct lane_job *job = calloc(1, sizeof *job);

    if (!job)
        return error_no_memory(err);
    job->run = run_probe;
    return lane_check(lane_of(ufs), job, err);
}

static void local_stop(struct ufs_stopper *stopper)
{
    lane_stop(CONTAINER_OF(stopper, struct local, stopper)->lane);
}

static int local_open(struct ufs *ufs, struct error *err)
{
    struct local *local = CONTAINER_OF(ufs, struct local, ufs);
    struct tree *tree;

    int rc = tree_create(ufs->source, &tree, err);
    if (rc < 0)
        return rc;
    const struct lane_config config = {.max_threads = ufs_blocking_threads(ufs),
                                       .deadline_ms = ufs_deadline_ms(ufs),
                                       .context = tree,
                                       .free_context = tree_free,
                                       .meter = ufs_meter(ufs)};
    rc = lane_start(&config, &local->lane, err);
    if (rc == 0) {
        local->stopper.stop = local_stop;
        ufs_add_stopper(ufs, &local->stopper);
    }
    return rc;
}

static void local_close(struct ufs *ufs)
{
    struct local *local = CONTAINER_OF(ufs, struct local, ufs);

    if (local->lane) {
        ufs_remove_stopper(ufs, &local->stopper);
        lane_close(local->lane);
    }
}

const struct ufs_ops local_ops = {
    .state_size = sizeof(struct local),
    .open = local_open,
    .probe = local_probe,
    .close = local_close,
    .stat = local_stat,
    .stat_file = local_stat,
    .list = local_list,
    .read = local_read,
    .change = &local_change_ops,
};
