#include "bench/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/path.h"
#include "bench/interrupt.h"

#define NODES_PER_SHOW 64

static int add_node(struct snapshot *snapshot, size_t parent, const char *name,
                    const struct stat *status, bool is_link, struct error *err)
{
    const char *above = snapshot->count > 0 ? snapshot->nodes[parent].path : "";
    struct snapshot_node node = {.parent = parent,
                                 .mode = status->st_mode,
                                 .device = status->st_dev,
                                 .inode = status->st_ino,
                                 .mtime = status->st_mtim};

    struct snapshot_node *nodes =
        array_make_room(snapshot->nodes, snapshot->count, &snapshot->capacity, sizeof *nodes);
    if (!nodes)
        return error_no_memory(err);
    snapshot->nodes = nodes;
    if (asprintf(&node.path, "%s%s%s", above, *above ? "/" : "", name) < 0)
        return error_no_memory(err);
    node.name = path_name(node.path);
    if (S_ISREG(node.mode)) {
        node.size = (uint64_t)status->st_size;
        node.is_linked = is_link || status->st_nlink > 1;
        snapshot->has_links |= node.is_linked;
        snapshot->files++;
        snapshot->bytes += node.size;
    }
    nodes[snapshot->count++] = node;
    snapshot->spans_devices |= node.device != nodes[0].device;
    return 0;
}

static int compare_nodes(const void *left, const void *right)
{
    return strcmp(((const struct snapshot_node *)left)->name,
                  ((const struct snapshot_node *)right)->name);
}

/* Leaves `status` alone unless the link leads to a file. */
static int follow_link(struct snapshot *snapshot, struct trial *trial, size_t directory,
                       const char *name, struct stat *status)
{
    char path[PATH_LENGTH_MAX + 1];
    struct stat target;

    int fd = path_join(path, snapshot->nodes[directory].path, name)
                 ?: trial_open(trial, snapshot->folder, path, O_PATH, 0);
    snapshot->links_out += fd == -EXDEV;
    if (fd < 0)
        return fd == -EXDEV || fd == -ELOOP || fd == -ENOTDIR ? 0 : fd;
    int rc = fstat(fd, &target) < 0 ? -errno : 0;
    close(fd);
    if (rc == 0 && S_ISREG(target.st_mode))
        *status = target;
    return rc;
}

static void show_progress(const struct snapshot *snapshot, struct trial *trial)
{
    char text[32];

    if (!trial->ops || snapshot->count % NODES_PER_SHOW != 1)
        return;
    (void)snprintf(text, sizeof text, "%ju files", (uintmax_t)snapshot->files);
    trial_show(trial, "listing", -1, text);
}

static int add_entries(struct snapshot *snapshot, struct trial *trial, size_t directory,
                       DIR *stream, struct error *err)
{
    while (!interrupt_pending()) {
        struct stat status;

        show_progress(snapshot, trial);
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? error_sys(err, -errno, "cannot read it") : 0;
        if (!path_name_is_valid(entry->d_name))
            continue;
        int rc = fstatat(dirfd(stream), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
        bool is_link = rc == 0 && S_ISLNK(status.st_mode);
        if (is_link)
            rc = follow_link(snapshot, trial, directory, entry->d_name, &status);
        if (rc < 0 && rc != -ENOENT)
            return error_sys(err, rc, "%s", entry->d_name);
        if (rc == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) &&
            add_node(snapshot, directory, entry->d_name, &status, is_link, err) < 0)
            return err->code;
    }
    return 0;
}

static int scan(struct snapshot *snapshot, struct trial *trial, size_t directory, struct error *err)
{
    const char *path = snapshot->nodes[directory].path;
    int fd = trial_open(trial, snapshot->folder, *path ? path : ".", O_RDONLY | O_DIRECTORY, 0);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    size_t first = snapshot->count;

    int rc = stream ? add_entries(snapshot, trial, directory, stream, err)
                    : error_sys(err, fd < 0 ? fd : -errno, "cannot open it");
    if (stream)
        closedir(stream);
    else if (fd >= 0)
        close(fd);
    if (rc < 0)
        return error_wrap(err, "the folder \"%s\"", path);
    snapshot->nodes[directory].first_child = first;
    snapshot->nodes[directory].child_count = snapshot->count - first;
    qsort(snapshot->nodes + first, snapshot->count - first, sizeof *snapshot->nodes, compare_nodes);
    return interrupt_check(err);
}

int snapshot_take(struct snapshot *snapshot, const char *folder, struct error *err)
{
    return snapshot_take_in(snapshot, &(struct trial){.root = -1}, folder, err);
}

int snapshot_take_in(struct snapshot *snapshot, struct trial *trial, const char *folder,
                     struct error *err)
{
    struct stat status;

    *snapshot = (struct snapshot){.folder = trial_open_folder(trial, folder, err)};
    if (snapshot->folder < 0)
        return snapshot->folder;
    if (fstat(snapshot->folder, &status) < 0)
        return error_sys(err, -errno, "%s", folder);
    int rc = add_node(snapshot, 0, "", &status, false, err);
    for (size_t i = 0; rc == 0 && i < snapshot->count; i++)
        if (S_ISDIR(snapshot->nodes[i].mode))
            rc = scan(snapshot, trial, i, err);
    return rc;
}

void snapshot_free(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++)
        free(snapshot->nodes[i].path);
    free(snapshot->nodes);
    if (snapshot->folder > 0)
        close(snapshot->folder);
    *snapshot = (struct snapshot){0};
}

const struct snapshot_node *snapshot_find(const struct snapshot *snapshot, size_t directory,
                                          const char *name)
{
    const struct snapshot_node *parent = &snapshot->nodes[directory];

    return bsearch(&(struct snapshot_node){.name = name}, snapshot->nodes + parent->first_child,
                   parent->child_count, sizeof *parent, compare_nodes);
}
