/*
 * The FUSE operations that change nothing, but for reads.c. Each answers from the namespace if it
 * can, and otherwise leaves its reply to a completion. An inode's number is never reused, so
 * nothing counts look-ups.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "client/reports.h"
#include "fs/control_answers.h"
#include "fs/internal.h"
#include "fs/premount.h"

#define KERNEL_CACHE_MS_MAX (INT64_C(365) * 24 * 3600 * 1000)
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
    struct bookmark *bookmark; /* NULL without --rw */
    size_t capacity;
    size_t size;
    char bytes[];
};

/* To a question about a name, some errors are ordinary answers. */
static void reply_error(fuse_req_t request, const char *action, const struct error *err)
{
    if (err->code == -ENOENT || err->code == -ENOTDIR || err->code == -ENAMETOOLONG)
        respond_code(request, err->code);
    else
        respond_fault(request, action, err);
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
        .st_nlink = !node->is_removed, /* for a directory, 1 tells find that the count is unknown */
        .st_uid = entry->uid == OWNER_UNKNOWN ? shown->uid : entry->uid,
        .st_gid = entry->gid == OWNER_UNKNOWN ? shown->gid : entry->gid,
        .st_size = (off_t)entry->size,
        .st_blksize = SHIM_FILE_BLKSIZE,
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
struct fuse_entry_param fs_entry(const struct fs *fs, const struct node *node, int64_t valid_ms)
{
    key_table_note_node(fs->key_table, node);
    return (struct fuse_entry_param){.ino = entry_is_bare(&node->entry) ? 0 : node->ino,
                                     .attr = fs_attributes(fs, node),
                                     .attr_timeout = node->stale ? 0 : to_seconds(FOREVER_MS),
                                     .entry_timeout = to_seconds(valid_ms)};
}

void fs_reply_attributes(fuse_req_t request, const struct node *node)
{
    struct stat attributes = fs_attributes(fs_of(request), node);

    key_table_note_node(fs_of(request)->key_table, node);
    respond_attributes(request, &attributes, node->stale ? 0 : to_seconds(FOREVER_MS));
}

bool fs_is_writable(const struct fs *fs, fuse_ino_t ino)
{
    struct node_copy found;
    struct error ignored; /* then nothing can be done with it */

    return fs->changes && namespace_get(client_names(fs->client), ino, &found, &ignored) == 0 &&
           client_outlet(fs->client, &found.node);
}

static void looked_up(void *request, const struct catalog_answer *answer)
{
    struct fuse_entry_param entry = {.entry_timeout = to_seconds(answer->valid_ms)};

    if (answer->node)
        entry = fs_entry(fs_of(request), answer->node, answer->valid_ms);
    else if (answer->valid_ms > 0)
        fs_of(request)->absent_until_ms = clock_now_ms() + CATALOG_ABSENCE_MS_MAX;
    if (answer->node || answer->error->code == -ENOENT)
        respond_entry(request, &entry);
    else
        reply_error(request, "a look-up", answer->error);
}

static void on_lookup(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    catalog_lookup(client_catalog(fs_of(request)->client), directory, name, FOREVER_MS, looked_up,
                   request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct node_copy found;
    struct error err;

    if (namespace_get(client_names(fs->client), ino, &found, &err) < 0) {
        reply_error(request, "stat", &err);
    } else if (found.node.stale && !file) { /* a read of an open file may go on to its end */
        respond_code(request, -ESTALE);     /* on which the kernel looks the path up again */
    } else {
        fs_reply_attributes(request, &found.node);
    }
}

/* After ENOSYS the kernel sends no more opens or releases, and keeps its page cache across them. */
static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    file->direct_io = true;
    if (fs_of(request)->config.direct_io)
        respond_opened(request, file);
    else
        respond_opens_are_needless(request);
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
        respond_no_memory(request);
        return;
    }
    *errand =
        (struct errand){.task.run = run_errand, .request = request, .ino = ino, .serve = serve};
    crew_post(crew, &errand->task);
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
    struct fuse_entry_param entry = fs_entry(page->fs, node, catalog_valid_ms(catalog, node));

    if (page->bookmark && !bookmark_add(page->bookmark, node->ino, node->entry.name))
        return false;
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
    char after[NAME_LENGTH_MAX + 1];
    struct node_copy found;

    int rc = namespace_get(names, at_start ? ino : offset, &found, err);
    if (rc < 0)
        return rc;
    if ((offset < OFFSET_AFTER_DOT && !add_dots(page, ".", ino, OFFSET_AFTER_DOT)) ||
        (offset < OFFSET_AFTER_DOT_DOT &&
         !add_dots(page, "..", found.node.parent, OFFSET_AFTER_DOT_DOT)))
        return 0;
    (void)snprintf(after, sizeof after, "%s", at_start ? "" : found.node.entry.name);
    if (page->bookmark)
        bookmark_turn_page(page->bookmark, at_start ? 0 : offset, after);
    rc = namespace_scan(names, ino, after, add_node, page, err);
    if (page->bookmark)
        bookmark_save(page->bookmark);
    return rc;
}

static void reply_page(struct directory_page *page, uint64_t ino, uint64_t offset)
{
    struct error err;

    if (fill_page(page, ino, offset, &err) < 0)
        reply_error(page->request, "a listing", &err);
    else
        respond_listing(page->request, page->bytes, page->size);
    free(page);
}

static void listed(void *arg, const struct catalog_answer *answer)
{
    struct directory_page *page = arg;

    if (answer->node) {
        reply_page(page, answer->node->ino, OFFSET_START);
    } else {
        reply_error(page->request, "a listing", answer->error);
        free(page);
    }
}

/* Opens of directories are real: without, the kernel would cache listings past their TTL. */
static void on_opendir(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    respond_opened(request, file);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    respond_code(request, 0);
}

static void open_bookmark(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct bookmarks *bookmarks = fs_of(request)->bookmarks;
    struct error err;

    if (bookmark_open(bookmarks, &file->fh, &err) < 0)
        respond_failure(request, err.code, &err);
    else if (respond_opened(request, file) < 0)
        bookmark_close(bookmarks, file->fh);
}

static void close_bookmark(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    bookmark_close(fs_of(request)->bookmarks, file->fh);
    respond_code(request, 0);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    struct fs *fs = fs_of(request);
    struct directory_page *page = malloc(sizeof *page + size);

    if (!page) {
        respond_no_memory(request);
        return;
    }
    *page = (struct directory_page){
        fs, request, fs->bookmarks ? bookmark_find(fs->bookmarks, file->fh) : NULL, size};
    if (offset == OFFSET_START)
        client_list(fs->client, ino, listed, page);
    else
        reply_page(page, ino, (uint64_t)offset);
}

/* df shows the room in staging where files can be written, and else the cache of the workers. */
static void report_space(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    struct statvfs space = {.f_bsize = STATFS_BLOCK_BYTES,
                            .f_frsize = STATFS_BLOCK_BYTES,
                            .f_namemax = NAME_LENGTH_MAX};

    if (fs_is_writable(fs, ino)) {
        struct staging_usage staging = staging_usage(desk_staging(changes_desk(fs->changes)));

        space.f_blocks = staging.limit_bytes / STATFS_BLOCK_BYTES;
        space.f_bfree = staging.free_bytes / STATFS_BLOCK_BYTES;
    } else {
        struct cluster *cluster = client_cluster(fs->client);
        uint64_t used = howmany(reports_add_up(cluster, "used_bytes"), STATFS_BLOCK_BYTES);

        space.f_blocks = cluster_census(cluster).capacity_bytes / STATFS_BLOCK_BYTES;
        space.f_bfree = space.f_blocks - MIN(used, space.f_blocks);
    }
    space.f_bavail = space.f_bfree;
    respond_space(request, &space);
}

static void on_statfs(fuse_req_t request, fuse_ino_t ino)
{
    fs_hand_over(fs_of(request)->chores, request, ino, report_space);
}

static void on_init(void *arg, struct fuse_conn_info *connection)
{
    const struct fs *fs = arg;

    gateway_tune(arg, connection);
    /* All the pieces of a large O_DIRECT write would come at once, and wait in memory. */
    if (fs->config.staging.folder)
        connection->want &= ~(unsigned)FUSE_CAP_ASYNC_DIO;
    /*
     * This turns default_permissions on, which a premount may lack. Without it nobody checks modes,
     * and an open does not ask about a stale inode. No file has an ACL.
     */
    if (premount_is_named(fs->config.mount_point))
        connection->want |= connection->capable & FUSE_CAP_POSIX_ACL;
}

struct fuse_lowlevel_ops fs_operations(bool writes)
{
    struct fuse_lowlevel_ops operations = {
        .init = on_init,
        .lookup = on_lookup,
        .getattr = on_getattr,
        .open = on_open,
        .read = writes ? fs_read_changeable : fs_read,
        .opendir = writes ? open_bookmark : on_opendir,
        .readdirplus = on_readdirplus,
        .releasedir = writes ? close_bookmark : on_releasedir,
        .statfs = on_statfs,
        .ioctl = control_on_ioctl,
    };

    if (writes) {
        changes_add_file_operations(&operations);
        changes_add_name_operations(&operations);
    }
    return operations;
}
