/* The sources under test, reached without warmfs's cache: their files, and plain reads of them. */
#pragma once

#include "ufs/ufs.h"

struct cloud_file {
    char *path; /* in its store; the version lies behind it in the same allocation */
    const char *version;
    uint64_t size;
    uint64_t length; /* how much of it is read, from the start */
    uint32_t source;
};

struct cloud {
    const struct sources *sources;
    struct ufs_engine *engine;
    struct ufs **stores;

    struct cloud_file *files;
    size_t file_count;
    size_t file_capacity;
    uint64_t bytes;
    bool limited; /* there is more than was taken */
};

/* `sources` must outlive it. On failure too, cloud_close() is due. */
int cloud_open(struct cloud *cloud, const struct sources *sources, unsigned readers,
               struct error *err);

/* Does nothing to a zeroed one. */
void cloud_close(struct cloud *cloud);

/*
 * Lists folders, level by level, and takes whole files until the next would pass `limit_bytes`.
 * If that leaves more than half of the limit unused, the start of that file is taken too.
 */
int cloud_find_files(struct cloud *cloud, uint64_t limit_bytes, struct error *err);

/* One GET. `take` is given the bytes in order, on another thread, before this returns. */
int cloud_read(const struct cloud *cloud, const struct cloud_file *file,
               void (*take)(void *arg, const void *bytes, size_t size), void *arg,
               struct error *err);
