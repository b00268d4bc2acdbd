/*
 * libwarmfs reads a warmfs source straight from its workers, without FUSE. docs/library.md is the
 * reference. Build with `pkg-config --cflags --libs warmfs`.
 *
 * A failure is a negative errno, and warmfs_error() gives its cause. Any thread may call any
 * function, but no signal handler may, and no thread may be cancelled in one. A path starts at the
 * top of the source.
 *
 * A child of fork() connects for itself. What it has inherited fails with -ECHILD, and may be
 * closed or left alone.
 */
#ifndef WARMFS_H
#define WARMFS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct warmfs;
struct warmfs_file;
struct warmfs_batch;

/* In a listing, of a file that the origin would not describe. warmfs_stat() asks again. */
#define WARMFS_SIZE_UNKNOWN UINT64_MAX

/* Structures keep their size. Later releases give meaning to what is reserved. */
struct warmfs_info {
    uint64_t size;
    int64_t mtime_ns;
    uint32_t mode; /* as st_mode */
    uint32_t reserved[11];
};

struct warmfs_read {
    struct warmfs_file *file; /* give this or `path`, and NULL for the other */
    const char *path;
    void *buffer;
    uint64_t size;
    uint64_t offset;
    int64_t result;       /* as warmfs_pread()'s, once the batch has ended */
    uint64_t reserved[2]; /* must be 0 */
};

/* The cause of this thread's last failure. Never NULL; it lasts until the thread's next call. */
const char *warmfs_error(void);

/*
 * `source` is a SOURCE as for `warmfs mount`, or a directory in a mount, whose source and workers
 * are then used; or NULL with --sources. `flags` are that command's, ended by NULL; or NULL for
 * none.
 */
int warmfs_connect(const char *source, const char *const *flags, struct warmfs **out);

/*
 * Ends what is in flight with -ECANCELED, and unregisters all buffers, to which nothing is written
 * afterwards. Files still need warmfs_close(), and batches warmfs_wait(). NULL is allowed.
 */
void warmfs_disconnect(struct warmfs *fs);

int warmfs_stat(struct warmfs *fs, const char *path, struct warmfs_info *out);

/* Its arguments last for the call. It may make any call. */
typedef int warmfs_visit(void *arg, const char *name, const struct warmfs_info *info);

/* Visits a directory's names, in no order. If `visit` gives other than 0, so does this, at once. */
int warmfs_list(struct warmfs *fs, const char *path, warmfs_visit *visit, void *arg);

/* Opens one version of a file: reads give its bytes or fail, with -ESTALE. `info` may be NULL. */
int warmfs_open(struct warmfs *fs, const char *path, struct warmfs_info *info,
                struct warmfs_file **out);

/* Returns how many bytes it has read: `size`, or fewer only at the end of the file. */
int64_t warmfs_pread(struct warmfs_file *file, void *buffer, size_t size, uint64_t offset);

/* Once no call and no batch uses it. NULL is allowed. */
void warmfs_close(struct warmfs_file *file);

/*
 * Starts the reads, and waits for no worker. They, their files and their buffers are the library's
 * until the batch has ended; their paths are copied. On failure none has started.
 */
int warmfs_submit(struct warmfs *fs, struct warmfs_read *reads, size_t count,
                  struct warmfs_batch **out);

/*
 * -EINPROGRESS if reads are still under way after `timeout_ms`; a negative one never passes.
 * Otherwise the batch has ended and is freed, and this is 0 or the error of the first that failed.
 */
int warmfs_wait(struct warmfs_batch *batch, int timeout_ms);

/* Lets workers write into this memory by RDMA, so that reads into any part of it need no copy. */
int warmfs_register(struct warmfs *fs, void *memory, size_t size);

/* Due before the memory is freed. -EBUSY while a read into it is under way. */
int warmfs_unregister(struct warmfs *fs, void *memory);

/* "direct_bytes" have come by RDMA straight into registered memory; "copied_bytes" are the rest. */
int64_t warmfs_counter(struct warmfs *fs, const char *name);

#ifdef __cplusplus
}
#endif

#endif
