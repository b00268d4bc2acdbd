#include "bench/layers/library_medium.h"

#include "client/library/internal.h"
#include "client/reports.h"

static struct warmfs_file *file_of(int64_t file)
{
    return (struct warmfs_file *)((uintptr_t)file << 1); // NOLINT(performance-no-int-to-ptr)
}

/* A medium's file is not negative, and a pointer may have a tag in its top bits. */
static int64_t open_file(struct medium *medium, size_t node)
{
    const struct library_medium *library = CONTAINER_OF(medium, struct library_medium, medium);
    struct warmfs_file *file;

    int rc = warmfs_open(library->fs, library->tree->nodes[node].path, NULL, &file);
    return rc < 0 ? rc : (int64_t)((uintptr_t)file >> 1);
}

static ssize_t read_file(struct medium *medium, int64_t file, void *buffer, size_t size,
                         uint64_t offset)
{
    return warmfs_pread(file_of(file), buffer, size, offset);
}

static void close_file(struct medium *medium, int64_t file)
{
    warmfs_close(file_of(file));
}

int library_medium_open(struct library_medium *out, const char *source, const struct strings *flags,
                        const struct snapshot *tree, struct error *err)
{
    *out = (struct library_medium){{open_file, read_file, close_file}, tree};
    int rc = warmfs_connect(source, (const char *const *)flags->items, &out->fs);
    return rc < 0 ? error_set(err, rc, "%s", warmfs_error()) : 0;
}

uint64_t library_medium_origin_bytes(const struct library_medium *medium)
{
    return reports_add_up(client_cluster(medium->fs->client), "origin_bytes");
}

void library_medium_close(struct library_medium *medium)
{
    warmfs_disconnect(medium->fs);
    medium->fs = NULL;
}
