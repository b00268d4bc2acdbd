/* The sources under test, reached without warmfs's cache: their files, and plain reads of them. */
#pragma once

#include <limits.h>

#include "bench/run/trial.h"
#include "ufs/ufs.h"

#define CLOUD_PATH_BYTES (PATH_MAX + NAME_LENGTH_MAX + PATH_LENGTH_MAX + 3)

/* Of the folders in which soaks write, perhaps on other nodes. cloud_find_files() skips them. */
#define CLOUD_SCRATCH_PREFIX "fsbench-soak-"

/* For cloud_find_files(). With the first it looks for no spares. */
#define CLOUD_ANY_ROOM UINT64_MAX
#define CLOUD_AMPLE_ROOM (UINT64_MAX / 2)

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

    /* The rest is only of a search with a bound on its room. */
    bool lacks_room; /* that, and not the limit, has left files out */
    /* Behind the others in `files`: those that are not read, but that read-ahead may fetch. */
    size_t spare_count;
    bool may_overflow; /* read-ahead could take more than the room, so there must be none */
};

/* A run of the cloud's files. */
struct share {
    size_t first, count;
    uint64_t bytes;
};

/* `sources` must outlive it. On failure too, cloud_close() is due. */
int cloud_open(struct cloud *cloud, const struct sources *sources, unsigned readers,
               struct error *err);

/* Does nothing to a zeroed one. */
void cloud_close(struct cloud *cloud);

/*
 * Lists folders, level by level, and takes whole files until the next would pass `limit_bytes`.
 * If that leaves more than half of the limit unused, the start of that file is taken too.
 * `room_bytes` is a second limit, on what they take in a cache.
 */
int cloud_find_files(struct cloud *cloud, struct trial *trial, uint64_t limit_bytes,
                     uint64_t room_bytes, struct error *err);

/* Where `file` is in a mount of the sources. */
void cloud_locate(const struct cloud *cloud, const struct cloud_file *file, const char *mount_point,
                  char out[CLOUD_PATH_BYTES]);

/* Asks the store about one file. The caller frees `out->path`. -ENOENT if there is none. */
int cloud_stat(const struct cloud *cloud, uint32_t source, const char *path, struct cloud_file *out,
               struct error *err);

/* One GET. `take` is given the bytes in order, on another thread, before this returns. */
int cloud_read(const struct cloud *cloud, const struct cloud_file *file,
               void (*take)(void *arg, const void *bytes, size_t size), void *arg,
               struct error *err);
