/*
 * Blocks on local disks, under those in RAM. They outlast the process, and each is checked against
 * its name whenever it is read back. Whatever goes wrong with a disk is a miss and a warning.
 *
 * Any thread may call anything. Only disk_start() and disk_stop() wait for a disk; all other I/O is
 * on the tier's own threads, and in its own buffers. Callbacks run on those threads, must not
 * block, and may call the tier unless they say otherwise.
 */
#pragma once

#include "base/thread.h"
#include "cache/block_id.h"

#define DISK_FOLDERS_MAX 64
#define DISK_FOLDER_BYTES_MIN (16 * MIB)

struct disk;

struct disk_config {
    char *const *folders; /* they must exist */
    size_t folder_count;
    uint64_t bytes;         /* for all folders together, in equal parts; or 0, and then: */
    unsigned percent;       /* of the space that each folder's filesystem has for it */
    const char *index_dir;  /* a local folder that can be relied on */
    uint64_t backlog_bytes; /* of writes that wait without holding anyone up */
    /* Data that is read from RAM is not idle. It must not call the tier. May be NULL. */
    bool (*is_in_ram)(void *arg, const struct block_id *id);
    void *arg;

    /* Zero gives the default. */
    int64_t deadline_ms;       /* after which a disk that has not answered is hung */
    int64_t rest_ms;           /* for how long a disk that fails is left alone */
    int64_t (*clock_ms)(void); /* by which data is idle */
};

/* The caller fills in the first part, and keeps it alive until `done`. */
struct disk_read {
    struct block_id id;
    uint32_t size;
    void *buffer; /* never touched after `done` */
    /* If not `is_good` the buffer holds anything at all. */
    void (*done)(struct disk_read *read, bool is_good);
    /* Called before the buffer is written, on a thread that may wait for memory. May be NULL. */
    void (*prepare)(struct disk_read *read);

    int64_t since_ms;
    STAILQ_ENTRY(disk_read) link;
};

/* The caller fills in the first part, and keeps it and the data alive until `done`. */
struct disk_write {
    struct block_id id;
    uint32_t size;
    const void *data;
    bool is_order; /* a user's: it takes the place of whatever is idlest, and is never skipped */
    bool keep;     /* as disk_touch(); for an order */
    /* Asked just before the block would show. It must not call the tier. May be NULL. */
    bool (*is_wanted)(struct disk_write *write);
    /*
     * 0 once the block would outlast the process. -ENOSPC: there is no room for it, or no more can
     * be kept. -ECANCELED: it was not wanted. -EIO: the disk fails or does not keep up.
     */
    void (*done)(struct disk_write *write, int result);

    bool is_urgent; /* for `done`: disk_write() gave DISK_WRITE_URGENT */

    int64_t idle_ms; /* it may displace what has been idle for so long */
    int64_t since_ms;
    unsigned tries;
    int result;
    STAILQ_ENTRY(disk_write) link;
};

enum disk_write_answer {
    DISK_WRITE_REFUSED, /* `done` is not called */
    DISK_WRITE_QUEUED,
    /* It is an order, or beyond the backlog: the caller starts no more in its place until `done`.
     * Unless it is an order, that is within a few seconds. */
    DISK_WRITE_URGENT,
};

enum disk_holding { DISK_ABSENT, DISK_HELD, DISK_KEPT };

struct disk_stats {
    uint64_t capacity_bytes; /* less than was asked if a filesystem lacks the room */
    uint64_t used_bytes;
    uint64_t blocks;
    uint64_t loadable_bytes; /* what fits of blocks of mixed sizes */
    uint64_t keepable_bytes; /* what fits of blocks of any size */
    uint64_t kept_bytes;
    uint64_t hits;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t queued_bytes;   /* yet to be written */
    uint64_t skipped_writes; /* because the disk did not keep up */
    uint64_t evictions;
    uint64_t errors;
    uint64_t failed_folders; /* that take no writes just now */
};

/* Reads each folder's table of contents. A folder that is only full or failing is left out. */
int disk_start(const struct disk_config *config, struct disk **out, struct error *err);

/* Finishes what was accepted, or gives it up if a disk hangs, and refuses more. NULL is allowed. */
void disk_stop(struct disk *disk);

/* After disk_stop(). NULL is allowed. */
void disk_free(struct disk *disk);

/* False if the block is not there; `done` is then not called. */
bool disk_read(struct disk *disk, struct disk_read *read);

/* Offers a block that was missed. A full tier refuses it unless it has earned a place. */
enum disk_write_answer disk_write(struct disk *disk, struct disk_write *write);

/* Asking does not count as using it. */
enum disk_holding disk_holding(struct disk *disk, const struct block_id *id);

/*
 * Counts a block as just used, and with `keep` exempts it from eviction until disk_release().
 * -ENOENT, or -ENOSPC if no more can be kept. After a restart a block that was kept is only held,
 * but it is spared until disk_end_replay(), so that its owner can keep it again.
 */
int disk_touch(struct disk *disk, const struct block_id *id, bool keep);
void disk_release(struct disk *disk, const struct block_id *id);
void disk_end_replay(struct disk *disk);

/* -ENOENT, or -EPERM if it is kept. The disk is told at once; disk_settle() waits for that. */
int disk_drop(struct disk *disk, const struct block_id *id);

/* The caller sets `done`, which is called exactly once, and perhaps at once. */
struct disk_barrier {
    void (*done)(struct disk_barrier *barrier);

    uint64_t number;
    STAILQ_ENTRY(disk_barrier) link;
};

/* Waits until all that has been written, kept or dropped would outlast a power cut, on the disks
 * that work. */
void disk_settle(struct disk *disk, struct disk_barrier *barrier);

struct disk_stats disk_stats(struct disk *disk);

/* The room that a block of this size takes. */
uint64_t disk_cost(uint32_t size);
