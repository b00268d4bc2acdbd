/*
 * Under-stores: S3, HTTP and local directories behind one interface.
 *
 * Every query and read completes exactly once, within a deadline, on any thread and perhaps before
 * its submission returns. Completions must not block, and may submit more. Faults that may pass
 * are retried with jittered back-off. Error codes have one meaning on every back end:
 *
 *   -ENOENT     a query: the store says that there is no such file or directory
 *   -ESTALE     a read: the file is gone, or is no longer that version and size
 *   -EACCES     the store refused the credentials or the access
 *   -ECANCELED  the engine was stopped
 *   -EIO        anything else, such as a store that could not be asked
 */
#pragma once

#include "base/file_ref.h"
#include "base/query.h"
#include "ufs/source.h"

/* The threads and connections that all of a process's under-stores share. */
struct ufs_engine;

/* One source, opened. */
struct ufs;

/* How a file is cut up on its way into a store. The largest object is `count_max` of the largest.
 */
struct part_limits {
    uint64_t bytes;      /* of a part, unless the file needs larger ones (16 MiB) */
    uint64_t bytes_max;  /* 5 GiB */
    unsigned count_max;  /* 10,000 */
    uint64_t copy_bytes; /* the most that one request asks S3 to copy, if parts allow (256 MiB) */
    unsigned in_flight;  /* for all uploads and moves, besides one for each waiting caller (16) */
};

/* A zero takes the default. */
struct ufs_limits {
    unsigned threads;    /* that drive HTTP transfers; by default a share of the processors */
    unsigned transfers;  /* in flight at once (512); more wait in order of arrival */
    int64_t deadline_ms; /* how long a request may go without progress, retries included (30 s) */
    int64_t settle_ms;   /* how long after a change a local file may still be changing (60 s) */
    struct part_limits parts;
    const char *state_dir; /* for what keepsake.h keeps; by default nothing is */
};

struct ufs_counters {
    uint64_t requests; /* sent, of every kind, retries included */
    uint64_t retries;
    uint64_t bytes;       /* of file content received; counted before the read hears of them */
    uint64_t raced_bytes; /* asked for a second time, because the first request was slow */
    uint64_t throttled;
    uint64_t errors, denied; /* for good; the first includes the second */
    uint64_t in_flight;
    uint64_t first_bytes, first_byte_ns; /* replies that have begun, and the sum of their delays */
};

/* The reader fills in the first part and keeps it all alive until `done`. */
struct ufs_read {
    struct file_ref file; /* its path lies under the source's prefix */
    uint64_t offset;
    uint64_t length; /* within the file; all of it makes one plain GET */
    /*
     * The next `size` bytes have arrived and are known to be of this version. Each byte is given
     * once, in order, and lasts only for the call.
     */
    void (*progress)(struct ufs_read *read, const void *bytes, size_t size);
    void (*done)(struct ufs_read *read);
    /*
     * Optional. The store can send the file only from its start, and on the way to this read is
     * about to pass the block at `offset`. A read of that block that is made within the call costs
     * nothing.
     */
    void (*passing)(struct ufs_read *read, uint64_t offset);

    int64_t placed_ms; /* for the hooks: when its wait for a transfer ended; 0 if not known */
    struct error error;
};

int ufs_engine_start(const struct ufs_limits *limits, struct ufs_engine **out, struct error *err);

/* Cancels all that is in flight and returns once its completions have; later requests fail. */
void ufs_engine_stop(struct ufs_engine *engine);

/* After ufs_engine_stop(), and after closing its under-stores. */
void ufs_engine_free(struct ufs_engine *engine);

struct ufs_counters ufs_engine_counters(const struct ufs_engine *engine);

/*
 * Opens `source`, which must outlive the under-store, and proves that its prefix is a directory
 * that can be listed. Blocks for a few seconds at most; the error names the cause and the cure.
 */
int ufs_open(struct ufs_engine *engine, const struct source *source, struct ufs **out,
             struct error *err);

/*
 * As ufs_open(), for a source that has been opened before: it returns at once, and asks for no
 * proof. Requests wait until it is open, and fail with the cause if it is not by their deadline.
 */
int ufs_open_later(struct ufs_engine *engine, const struct source *source, struct ufs **out,
                   struct error *err);

/* Reads its token file again, and has its credentials renewed. On failure the old ones stay. */
int ufs_reload(struct ufs *ufs, struct error *err);

/* How far the store's clock is ahead of ours. False unless one of its replies has been dated. */
bool ufs_clock_ahead_s(const struct ufs *ufs, int64_t *ahead_s);

/* Once nothing of it is in flight. */
void ufs_close(struct ufs *ufs);

/*
 * The query's path is the source's prefix or lies under it. A list gives only valid names that make
 * valid paths; it hides and logs the others. A stat and a list give a file the same version.
 */
void ufs_query(struct ufs *ufs, struct query *query);

/* From the version of a directory source's directory. It is the same on every host that mounts it.
 */
uint64_t ufs_directory_inode(const char *version);

void ufs_read(struct ufs *ufs, struct ufs_read *read);
