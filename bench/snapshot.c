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

static int add_node(struct snapshot *snapshot, size_t parent, const char *name,
                    const struct stat *status, struct error *err)
{
    const char *above = snapshot->count > 0 ? snapshot->nodes[parent].path : "";
    struct snapshot_node node = {
        .parent = parent, .mode = status->st_mode, .mtime = status->st_mtim};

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
        snapshot->files++;
        snapshot->bytes += node.size;
    }
    snapshot->nodes[snapshot->count++] = node;
    return 0;
}

static int compare_nodes(const void *left, const void *right)
{
    return strcmp(((const struct snapshot_node *)left)->name,
                  ((const struct snapshot_node *)right)->name);
}

static int add_entries(struct snapshot *snapshot, size_t directory, DIR *stream, struct error *err)
{
    for (;;) {
        struct stat status;
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? error_sys(err, -errno, "cannot read it") : 0;
        if (!path_name_is_valid(entry->d_name))
            continue;
        if (fstatat(dirfd(stream), entry->d_name, &status, 0) < 0) {
            if (errno != ENOENT && errno != ELOOP)
                return error_sys(err, -errno, "%s", entry->d_name);
        } else if (S_ISREG(status.st_mode) ||
                   (S_ISDIR(status.st_mode) && entry->d_type != DT_LNK)) {
            if (add_node(snapshot, directory, entry->d_name, &status, err) < 0)
                return err->code;
        }
    }
}

static int scan(struct snapshot *snapshot, size_t directory, struct error *err)
{
    const char *path = snapshot->nodes[directory].path;
    int fd = openat(snapshot->folder, *path ? path : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    size_t first = snapshot->count;

    int rc = stream ? add_entries(snapshot, directory, stream, err)
                    : error_sys(err, -errno, "cannot open it");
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
    struct stat status;

    *snapshot = (struct snapshot){.folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (snapshot->folder < 0 || fstat(snapshot->folder, &status) < 0)
        return error_sys(err, -errno, "%s", folder);
    int rc = add_node(snapshot, 0, "", &status, err);
    for (size_t i = 0; rc == 0 && i < snapshot->count; i++)
        if (S_ISDIR(snapshot->nodes[i].mode))
            rc = scan(snapshot, i, err);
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
