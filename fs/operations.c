/*
 * The FUSE operations. Each answers from the namespace or the cache if it can, and otherwise leaves
 * its reply to a completion. An inode is one version of one file for good, so nothing here counts
 * look-ups or keeps state for an open file.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/reports.h"
#include "fs/internal.h"

#define KERNEL_CACHE_MS_MAX (INT64_C(365) * 24 * 3600 * 1000)
#define PREFERRED_READ_BYTES (128 * KIB)
#define STATFS_BLOCK_BYTES 4096

/* A directory's offset is the inode of the entry last given, or one of these. */
enum { OFFSET_START, OFFSET_AFTER_DOT, OFFSET_AFTER_DOT_DOT };

/* A request that waits for a crew. */
struct errand {
    struct task task;
    fuse_req_t request;
    fuse_ino_t ino;
    void (*serve)(struct fs *fs, fuse_req_t request, fuse_ino_t ino);
};

struct directory_page {
    struct fs *fs;
    fuse_req_t request;
    size_t capacity;
    size_t size;
    char bytes[];
};

static struct fs *fs_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

/* FUSE can carry only an errno, so the cause goes to the log. */
static void reply_failure(fuse_req_t request, const char *action, const struct error *err)
{
    int code = -err->code;
    bool is_about_name = code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG;

    if (!is_about_name && code != ECANCELED)
        log_error("%s failed: %s", action, err->text);
    fuse_reply_err(request, is_about_name || code == ESTALE || code == EACCES ? code : EIO);
}

struct stat fs_attributes(const struct fs *fs, const struct node *node)
{
    const struct entry *entry = &node->entry;
    struct timespec time = {entry->mtime_ns / NS_PER_S, entry->mtime_ns % NS_PER_S};
    const struct fs_ownership *shown = &fs->config.ownership;
    mode_t own_mode =
        S_ISDIR(entry->mode) ? S_IFDIR | shown->directory_mode : S_IFREG | shown->file_mode;

    if (time.tv_nsec < 0)
        time = (struct timespec){time.tv_sec - 1, time.tv_nsec + NS_PER_S};
    return (struct stat){
        .st_ino = node->ino,
        .st_mode = entry->uid == OWNER_UNKNOWN ? own_mode : entry->mode,
        .st_nlink = 1, /* for a directory, this tells find that the count is unknown */
        .st_uid = entry->uid == OWNER_UNKNOWN ? shown->uid : entry->uid,
        .st_gid = entry->gid == OWNER_UNKNOWN ? shown->gid : entry->gid,
        .st_size = (off_t)entry->size,
        .st_blksize = PREFERRED_READ_BYTES,
        .st_blocks = (blkcnt_t)howmany(entry->size, 512),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
}

static double to_seconds(int64_t ms)
{
    return (double)MIN(ms, KERNEL_CACHE_MS_MAX) / 1000;
}

/* Only the name expires: the look-up that renews it brings the attributes along. In a listing, an
 * inode of 0 gives the name alone. */
static struct fuse_entry_param entry_of(const struct fs *fs, const struct node *node,
                                        int64_t valid_ms)
{
    return (struct fuse_entry_param){.ino = entry_is_bare(&node->entry) ? 0 : node->ino,
                                     .attr = fs_attributes(fs, node),
                                     .attr_timeout = node->stale ? 0 : to_seconds(FOREVER_MS),
                                     .entry_timeout = to_seconds(valid_ms)};
}

static void looked_up(void *request, const struct catalog_answer *answer)
{
    struct fuse_entry_param entry = {.entry_timeout = to_seconds(answer->valid_ms)};

    if (answer->node)
        entry = entry_of(fs_of(request), answer->node, answer->valid_ms);
    else if (answer->valid_ms > 0)
        fs_of(request)->absent_until_ms = clock_now_ms() + CATALOG_ABSENCE_MS_MAX;
    if (answer->node || answer->error->code == -ENOENT)
        fuse_reply_entry(request, &entry);
    else
        reply_failure(request, "a look-up", answer->error);
}

static void on_lookup(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    struct fs *fs = fs_of(request);

    fs->counters.lookups++;
    catalog_lookup(client_catalog(fs->client), directory, name, FOREVER_MS, looked_up, request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct node_copy found;
    struct error err;

    fs->counters.getattrs++;
    if (namespace_get(client_names(fs->client), ino, &found, &err) < 0) {
        reply_failure(request, "stat", &err);
    } else if (found.node.stale && !file) { /* a read of an open file may go on to its end */
        fuse_reply_err(request, ESTALE);    /* on which the kernel looks the path up again */
    } else {
        struct stat attributes = fs_attributes(fs, &found.node);
        fuse_reply_attr(request, &attributes, found.node.stale ? 0 : to_seconds(FOREVER_MS));
    }
}

/* After ENOSYS the kernel sends no more opens or releases, and keeps its page cache across them. */
static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    file->direct_io = true;
    if (fs_of(request)->config.direct_io)
        fuse_reply_open(request, file);
    else
        fuse_reply_err(request, ENOSYS);
}

static void run_errand(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);

    errand->serve(fs_of(errand->request), errand->request, errand->ino);
    free(errand);
}

void fs_hand_over(struct crew *crew, fuse_req_t request, fuse_ino_t ino,
                  void (*serve)(struct fs *fs, fuse_req_t request, fuse_ino_t ino))
{
    struct errand *errand = malloc(sizeof *errand);

    if (!errand) {
        fuse_reply_err(request, ENOMEM);
        return;
    }
    *errand =
        (struct errand){.task.run = run_errand, .request = request, .ino = ino, .serve = serve};
    crew_post(crew, &errand->task);
}

/*
 * With its attributes dropped, the next open asks for them, gets ESTALE and finds the new version.
 * Dropping the name or the pages instead could wait on a lock that a blocked reader holds. The
 * reply comes last, so that a reader who opens the file again at once already gets the new one.
 */
static void retire_version(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    struct error err;

    if (namespace_set_stale(client_names(fs->client), ino, &err) < 0)
        log_error("cannot record that a file has changed: %s", err.text);
    fs_drop_attributes(fs, ino);
    fuse_reply_err(request, ESTALE);
}

static void read_done(void *request, const struct read_result *result)
{
    struct fs *fs = fs_of(request);

    if (!result->error) {
        fs->counters.read_bytes += result->size;
        fuse_reply_iov(request, result->pieces, result->piece_count);
        return;
    }
    fs->counters.read_errors++;
    if (result->error->code == -ESTALE) {
        log_warn("a read failed: %s", result->error->text);
        fs_hand_over(fs->notifier, request, result->ino, retire_version);
    } else {
        reply_failure(request, "a read", result->error);
    }
}

static void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct node_copy found;
    struct error err;

    fs->counters.reads++;
    gateway_note_read(fs->gateway, size);
    if (namespace_get(client_names(fs->client), ino, &found, &err) < 0) {
        fs->counters.read_errors++;
        reply_failure(request, "a read", &err);
        return;
    }
    client_read(fs->client, &found.node, (uint64_t)offset, size, read_done, request);
}

static bool add_to_page(struct directory_page *page, const char *name,
                        const struct fuse_entry_param *entry, uint64_t offset_after)
{
    size_t room = page->capacity - page->size;
    size_t size = fuse_add_direntry_plus(page->request, page->bytes + page->size, room, name, entry,
                                         (off_t)offset_after);

    if (size <= room)
        page->size += size;
    return size <= room;
}

static bool add_node(void *arg, const struct node *node)
{
    struct directory_page *page = arg;
    struct catalog *catalog = client_catalog(page->fs->client);
    struct fuse_entry_param entry = entry_of(page->fs, node, catalog_valid_ms(catalog, node));

    return add_to_page(page, node->entry.name, &entry, node->ino);
}

static bool add_dots(struct directory_page *page, const char *name, uint64_t ino,
                     uint64_t offset_after)
{
    const struct fuse_entry_param entry = {.attr = {.st_ino = ino, .st_mode = S_IFDIR}};

    return add_to_page(page, name, &entry, offset_after);
}

/* A node outlives its name, so an offset stays good however the directory changes. */
static int fill_page(struct directory_page *page, uint64_t ino, uint64_t offset, struct error *err)
{
    struct names *names = client_names(page->fs->client);
    bool at_start = offset <= OFFSET_AFTER_DOT_DOT;
    struct node_copy found;

    int rc = namespace_get(names, at_start ? ino : offset, &found, err);
    if (rc < 0)
        return rc;
    if ((offset < OFFSET_AFTER_DOT && !add_dots(page, ".", ino, OFFSET_AFTER_DOT)) ||
        (offset < OFFSET_AFTER_DOT_DOT &&
         !add_dots(page, "..", found.node.parent, OFFSET_AFTER_DOT_DOT)))
        return 0;
    return namespace_scan(names, ino, at_start ? "" : found.node.entry.name, add_node, page, err);
}

static void reply_page(struct directory_page *page, uint64_t ino, uint64_t offset)
{
    struct error err;

    if (fill_page(page, ino, offset, &err) < 0)
        reply_failure(page->request, "a listing", &err);
    else
        fuse_reply_buf(page->request, page->bytes, page->size);
    free(page);
}

static void listed(void *arg, const struct catalog_answer *answer)
{
    struct directory_page *page = arg;

    if (answer->node) {
        reply_page(page, answer->node->ino, OFFSET_START);
    } else {
        reply_failure(page->request, "a listing", answer->error);
        free(page);
    }
}

/* Opens of directories are real, and libfuse answers them: without, the kernel would cache
 * listings past their TTL. */
static void on_readdirplus(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct directory_page *page = malloc(sizeof *page + size);

    fs->counters.readdirs++;
    if (!page) {
        fuse_reply_err(request, ENOMEM);
        return;
    }
    *page = (struct directory_page){.fs = fs, .request = request, .capacity = size};
    if (offset == OFFSET_START)
        client_list(fs->client, ino, listed, page);
    else
        reply_page(page, ino, (uint64_t)offset);
}

/* df shows the cache of the workers that are up. */
static void report_space(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    struct cluster *cluster = client_cluster(fs->client);
    uint64_t used = howmany(reports_add_up(cluster, "used_bytes"), STATFS_BLOCK_BYTES);
    struct statvfs space = {.f_bsize = STATFS_BLOCK_BYTES,
                            .f_frsize = STATFS_BLOCK_BYTES,
                            .f_blocks = cluster_census(cluster).capacity_bytes / STATFS_BLOCK_BYTES,
                            .f_namemax = NAME_LENGTH_MAX};

    space.f_bfree = space.f_bavail = space.f_blocks - MIN(used, space.f_blocks);
    fuse_reply_statfs(request, &space);
}

static void on_statfs(fuse_req_t request, fuse_ino_t ino)
{
    fs_hand_over(fs_of(request)->chores, request, ino, report_space);
}

const struct fuse_lowlevel_ops fs_operations = {
    .init = gateway_tune,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .open = on_open,
    .read = on_read,
    .readdirplus = on_readdirplus,
    .statfs = on_statfs,
    .ioctl = fs_ioctl,
};
