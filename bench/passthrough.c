/*
 * fsbench passthrough: the least that a FUSE filesystem can do, as a yardstick. It is mounted as
 * warmfs is, and handles opens and waits for requests alike. Names come from a
 * snapshot, and bytes from the directory or, as the floor, from memory.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/region.h"
#include "bench/commands.h"
#include "bench/snapshot.h"
#include "cli/daemon.h"
#include "fs/gateway.h"
#include "fs/mount_point.h"

#define KERNEL_CACHE_S 1e7

struct yardstick {
    bool from_memory;
    bool direct_io;
    bool sleeping;
    bool foreground;
    struct gateway *gateway;
    struct snapshot tree; /* an inode is a node's index plus 1 */
    struct region memory;
    uint8_t **contents; /* of each node, in `memory` */
};

static const struct option_spec options[] = {
    {"from-memory", OPTION_SWITCH, offsetof(struct yardstick, from_memory), NULL, NULL,
     "load every file first, so that a read costs nothing but FUSE"},
    {"direct-io", OPTION_SWITCH, offsetof(struct yardstick, direct_io), NULL, NULL,
     "bypass the kernel's page cache"},
    {"sleeping", OPTION_SWITCH, offsetof(struct yardstick, sleeping), NULL, NULL,
     "with --from-memory: sleep between requests, and do not poll"},
    {"foreground", OPTION_SWITCH, offsetof(struct yardstick, foreground), NULL, NULL,
     "stay in front", .letter = 'f', .is_flag_only = true},
    {0},
};

static const struct snapshot *tree_of(fuse_req_t request)
{
    return &((const struct yardstick *)fuse_req_userdata(request))->tree;
}

static struct fuse_entry_param entry_of(const struct snapshot *tree, size_t index)
{
    const struct snapshot_node *node = &tree->nodes[index];

    return (struct fuse_entry_param){.ino = index + 1,
                                     .attr = {.st_ino = index + 1,
                                              .st_mode = node->mode,
                                              .st_nlink = 1,
                                              .st_size = (off_t)node->size,
                                              .st_blksize = 128 * KIB,
                                              .st_blocks = (blkcnt_t)howmany(node->size, 512),
                                              .st_mtim = node->mtime},
                                     .attr_timeout = KERNEL_CACHE_S,
                                     .entry_timeout = KERNEL_CACHE_S};
}

static struct fuse_entry_param owned(struct fuse_entry_param entry, fuse_req_t request)
{
    entry.attr.st_uid = fuse_req_ctx(request)->uid; /* only the mount's own user gets in */
    entry.attr.st_gid = fuse_req_ctx(request)->gid;
    return entry;
}

static void on_lookup(fuse_req_t request, fuse_ino_t directory, const char *name)
{
    const struct snapshot *tree = tree_of(request);
    const struct snapshot_node *node = snapshot_find(tree, directory - 1, name);
    struct fuse_entry_param entry = {.entry_timeout = KERNEL_CACHE_S};

    if (node)
        entry = owned(entry_of(tree, (size_t)(node - tree->nodes)), request);
    fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    struct fuse_entry_param entry = owned(entry_of(tree_of(request), ino - 1), request);

    fuse_reply_attr(request, &entry.attr, KERNEL_CACHE_S);
}

static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *file)
{
    const struct yardstick *yardstick = fuse_req_userdata(request);

    file->direct_io = true;
    if (yardstick->direct_io)
        fuse_reply_open(request, file);
    else
        fuse_reply_err(request, ENOSYS);
}

/* Returns 0 or a negative errno. */
static int read_exactly(const struct snapshot *tree, size_t index, uint8_t *out, size_t size,
                        uint64_t offset)
{
    int fd = openat(tree->folder, tree->nodes[index].path, O_RDONLY | O_CLOEXEC);
    int code = fd < 0 ? errno : 0;

    for (size_t done = 0; code == 0 && done < size;) {
        ssize_t got = pread(fd, out + done, size - done, (off_t)(offset + done));
        code = got > 0 ? 0 : got == 0 ? ESTALE : errno;
        done += (size_t)MAX(got, 0);
    }
    if (fd >= 0)
        close(fd);
    return -code;
}

static void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    const struct yardstick *yardstick = fuse_req_userdata(request);
    uint64_t file_size = yardstick->tree.nodes[ino - 1].size;
    uint64_t start = MIN((uint64_t)offset, file_size);

    size = MIN(size, file_size - start);
    if (yardstick->from_memory) {
        gateway_note_read(yardstick->gateway, size);
        fuse_reply_buf(request, (const char *)yardstick->contents[ino - 1] + start, size);
        return;
    }
    uint8_t *buffer = malloc(size + 1);
    int rc = buffer ? read_exactly(&yardstick->tree, ino - 1, buffer, size, start) : -ENOMEM;
    if (rc < 0)
        fuse_reply_err(request, -rc);
    else
        fuse_reply_buf(request, (const char *)buffer, size);
    free(buffer);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    const struct snapshot *tree = tree_of(request);
    const struct snapshot_node *directory = &tree->nodes[ino - 1];
    char page[32 * KIB];
    size_t used = 0;

    size = MIN(size, sizeof page);
    for (size_t i = (size_t)offset; i < directory->child_count; i++) {
        size_t index = directory->first_child + i;
        struct fuse_entry_param entry = owned(entry_of(tree, index), request);
        size_t needed = fuse_add_direntry_plus(request, page + used, size - used,
                                               tree->nodes[index].name, &entry, (off_t)i + 1);
        if (needed > size - used)
            break;
        used += needed;
    }
    fuse_reply_buf(request, page, used);
}

static int load(struct yardstick *yardstick, struct error *err)
{
    const struct snapshot *tree = &yardstick->tree;

    if (tree->bytes > memory_allowed_bytes() / 2)
        return error_set(err, -ENOMEM, "the files would take over half of the memory; use fewer");
    yardstick->contents = calloc(tree->count, sizeof *yardstick->contents);
    if (!yardstick->contents)
        return error_no_memory(err);
    int rc = region_create(&yardstick->memory, "fsbench-floor", tree->bytes + 1, false, err);
    uint8_t *next = yardstick->memory.base;
    for (size_t i = 0; rc == 0 && i < tree->count; i++) {
        if (!S_ISREG(tree->nodes[i].mode))
            continue;
        yardstick->contents[i] = next;
        rc = read_exactly(tree, i, next, tree->nodes[i].size, 0);
        if (rc < 0)
            error_sys(err, rc, "cannot load %s", tree->nodes[i].path);
        next += tree->nodes[i].size;
    }
    return rc;
}

static int serve(struct yardstick *yardstick, const char *folder, const char *mount_point,
                 struct launcher *launcher)
{
    static const struct fuse_lowlevel_ops operations = {.init = gateway_tune,
                                                        .lookup = on_lookup,
                                                        .getattr = on_getattr,
                                                        .open = on_open,
                                                        .read = on_read,
                                                        .readdirplus = on_readdirplus};
    const struct gateway_config config = {
        .operations = &operations,
        .userdata = yardstick,
        .type = "fsbench",
        .label = folder,
        .mount_point = mount_point,
        .intake = {.polls = yardstick->from_memory && !yardstick->sleeping,
                   .ended = daemon_request_stop}};
    struct error err;

    daemon_prepare();
    int rc = snapshot_take(&yardstick->tree, folder, &err);
    if (rc == 0 && yardstick->from_memory)
        rc = load(yardstick, &err);
    daemon_hold_signals();
    if (rc == 0)
        rc = gateway_open(&config, &yardstick->gateway, &err);
    if (rc < 0)
        daemon_report(launcher, EXIT_FAILED, err.text);
    else if (daemon_report(launcher, EXIT_DONE, "mounted; end it with fusermount3 -u"))
        daemon_await_stop();
    gateway_stop(yardstick->gateway);
    gateway_close(yardstick->gateway);
    free(yardstick->contents);
    region_destroy(&yardstick->memory);
    snapshot_free(&yardstick->tree);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct yardstick yardstick = {0};
    const struct option_group groups[] = {{"Options", options, &yardstick}, {0}};
    struct launcher launcher = LAUNCHER_NONE;
    struct strings operands = {0};
    char mount_point[PATH_MAX];
    struct error err;

    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE && operands.count != 2)
        status = misused("give a DIR and a MOUNTPOINT");
    if (status == COMMAND_CONTINUE && mount_point_check(operands.items[1], mount_point, &err) < 0)
        status = fail(&err);
    if (status == COMMAND_CONTINUE && !yardstick.foreground)
        status = daemon_fork(&launcher, NULL);
    if (status == COMMAND_CONTINUE)
        status = serve(&yardstick, operands.items[0], mount_point, &launcher);
    strings_free(&operands);
    return status;
}

const struct command passthrough_command = {
    .name = "passthrough",
    .purpose = "show a directory through FUSE alone",
    .usage = "  fsbench passthrough DIR MOUNTPOINT\n",
    .summary =
        "Shows DIR, as it is now, through a read-only FUSE mount with no cache. Run a job on\n"
        "both to see what FUSE alone costs it.",
    .examples = "  fsbench passthrough /data/train /mnt/plain\n",
    .run = run,
};
