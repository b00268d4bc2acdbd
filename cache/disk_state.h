/*
 * The disk tier as its own files see it. Each folder is a volume, whose data is a row of segments.
 * A segment is filled in sequence and emptied as a whole. The index says where a block lies, and
 * a byte in memory says whether it still counts, so keeping and dropping need no I/O.
 *
 *   disk.c        starting, stopping, and the watchdog      disk_write.c    the queues of writes
 *   disk_load.c   the index, from the tables of contents    disk_writer.c   a volume's one writer
 *   disk_blocks.c the state of blocks and segments          disk_reclaim.c  making room
 *   disk_read.c   a volume's readers
 *
 * The one lock guards all that changes, unless a field says otherwise. No I/O is done under it.
 */
#pragma once

#include "base/clock.h"
#include "base/crew.h"
#include "base/region.h"
#include "base/waits.h"
#include "cache/disk.h"
#include "cache/disk_files.h"
#include "cache/disk_index.h"
#include "cache/history.h"

#define DISK_READERS 32
#define DISK_READ_BYTES MIB /* in one system call */
#define DISK_BATCH_BYTES (8 * MIB)
#define DISK_BATCH_BLOCKS 512

#define DISK_NO_SEGMENT UINT32_MAX
#define DISK_NEVER INT64_MAX

/* The bits of an entry's state. */
enum {
    ENTRY_LIVE = 1,
    ENTRY_KEPT = 2,     /* without ENTRY_LIVE: it was damaged, and its next copy is to be kept */
    ENTRY_RESERVED = 4, /* it was kept when the last process ended */
    ENTRY_ORDERED = 8,  /* an order has asked for it since room was last made in its segment */
};

/* Bytes are sums of disk_room_for(). Only the writer changes `count`, `end` and `generation`. */
struct segment {
    uint8_t *states; /* of each entry; a number is not used twice in one generation */
    uint32_t count;
    uint32_t generation;
    uint32_t end; /* of what is written */
    uint32_t live_blocks;
    uint32_t live_bytes;
    uint32_t kept_bytes;
    uint32_t reserved_bytes;
    uint32_t hit_bytes; /* since `used_ms` */
    int64_t used_ms;
    uint32_t next_dirty;
    bool is_dirty; /* its head on the disk is out of date */
    bool is_allocated;
    bool is_moving; /* its blocks are being moved together */
};

struct disk_reader {
    struct task task;
    struct volume *volume;
    uint8_t *buffer;
    struct disk_read *read; /* the watchdog may take it while `waiting_ms` is set */
    int64_t waiting_ms;     /* since when it waits for the disk, or 0 */
    bool is_hung;
    SLIST_ENTRY(disk_reader) link;
};

STAILQ_HEAD(disk_reads, disk_read);
STAILQ_HEAD(disk_writes, disk_write);
STAILQ_HEAD(disk_barriers, disk_barrier);

struct disk_writer {
    pthread_t thread;
    pthread_cond_t has_work;
    struct disk_writes urgent; /* served first */
    struct disk_writes backlog;
    uint64_t queued_bytes; /* with those taken */
    /* The watchdog may take these while `waiting_ms` is set. */
    struct disk_write *taken[DISK_BATCH_BLOCKS];
    int64_t waiting_ms;
    uint64_t settled; /* the number of the last barrier that it has met */
    bool is_running;
    bool is_hung;
    bool is_closed; /* to more writes, as it is on its last turn */
    bool has_ended;
};

enum trouble { TROUBLE_DAMAGE, TROUBLE_READ, TROUBLE_WRITE, TROUBLE_SPACE, TROUBLE_HANG, TROUBLES };

struct volume {
    struct disk *disk;
    uint32_t number;
    struct disk_files files; /* constant; with no segments if the folder is left out */
    struct region buffers;   /* the readers', and then the writer's */

    struct segment *segments;
    uint32_t open; /* the segment being filled */
    uint32_t first_dirty;
    uint32_t allocated_count;
    uint32_t reach; /* the segments that the filesystem had room for at the start */
    uint64_t live_bytes;
    uint64_t live_blocks;

    /* What the writer last found, so that hopeless writes are not even queued. */
    bool is_full;      /* nothing fits without displacing, except in the open segment */
    bool is_stuck;     /* not even an order fits */
    int64_t idlest_ms; /* nothing that a miss could displace was last used before */
    int64_t grow_ms;   /* when to try again for space that the filesystem refused, or 0 */

    struct crew *crew;
    struct disk_reads reads;
    struct disk_reader readers[DISK_READERS];
    SLIST_HEAD(, disk_reader) idle_readers;
    unsigned busy_readers;
    unsigned hung_readers;
    unsigned failed_reads; /* in a row */
    int64_t reads_resume_ms;

    struct disk_writer writer;
    int64_t writes_resume_ms;

    int64_t quiet_until_ms[TROUBLES];
};

struct disk {
    struct disk_config config; /* without its strings */
    struct disk_index *index;
    pthread_mutex_t publishing; /* taken first; a row and its state change together under it */
    pthread_mutex_t lock;

    struct history misses;
    double mean_gap_ms;    /* between two misses of a block, of late */
    uint64_t gap_bytes;    /* how many the mean stands for */
    uint64_t total_bytes;  /* constant */
    int64_t load_began_ms; /* orders that follow each other closely are taken for one load */
    int64_t ordered_ms;
    uint64_t backlog_bytes;
    struct disk_barriers barriers;
    uint64_t last_barrier;
    struct disk_stats counted; /* those that are not sums over the volumes */

    pthread_t watchdog;
    pthread_cond_t has_work;
    bool has_watchdog;
    bool is_watching;
    bool is_stopping;
    bool has_stopped;
    bool is_abandoned; /* to threads that hang; nothing may be freed, and no callback called */

    size_t volume_count;
    struct volume volumes[];
};

static inline void disk_lock(struct disk *disk)
{
    waits_lock(&disk->lock, WAIT_DISK_LOCK);
}

static inline void disk_unlock(struct disk *disk)
{
    pthread_mutex_unlock(&disk->lock);
}

/* The only clock that the next process shares. */
static inline int64_t disk_unix_ms(void)
{
    return clock_date_ns() / NS_PER_MS;
}

static inline bool volume_can_read(const struct volume *volume, int64_t now_ms)
{
    return volume->hung_readers == 0 && now_ms >= volume->reads_resume_ms;
}

static inline bool volume_can_write(const struct volume *volume, int64_t now_ms)
{
    return volume->writer.is_running && !volume->writer.is_hung && !volume->writer.is_closed &&
           now_ms >= volume->writes_resume_ms && volume_can_read(volume, now_ms);
}

/* disk.c */

/* Under the lock, whenever something begins that has a deadline. */
void disk_alert_watchdog(struct disk *disk);

/* Without the lock. Counts an error, and warns of each kind once a minute at most. */
void volume_report(struct volume *volume, enum trouble trouble, const char *format, ...)
    PRINTF_LIKE(3);

/* Without the lock. Completes the barriers that every working volume has met. */
void disk_pass_barriers(struct disk *disk);

/* disk_load.c: before there are threads. Only want of memory or a failing index is an error. */
int disk_load(struct disk *disk, struct error *err);

/* disk_blocks.c: all under the lock, but for the first. */

/* Takes the lock, and keeps it only if the block has an entry, live or not. */
bool disk_find_and_lock(struct disk *disk, const struct block_id *id, struct disk_row *row);

/* NULL if the entry's segment has been emptied or renumbered since. */
uint8_t *disk_state_at(struct disk *disk, const struct disk_place *place);

/* The one way to change the state of an entry that has one. */
void disk_set_state(struct disk *disk, const struct disk_place *place, uint32_t size,
                    uint8_t state);

/* Ends an entry whose block has a new place, and gives the bits that the new one inherits. */
uint8_t disk_supersede(struct disk *disk, const struct disk_place *place, uint32_t size);

/* Makes room for the states of so many entries. */
bool segment_extend(struct segment *segment, uint32_t count);

/* Takes all of a segment's entries out of every sum, and leaves their states. */
void volume_uncount(struct volume *volume, uint32_t number);

void volume_mark_dirty(struct volume *volume, uint32_t number);
void volume_mark_used(struct volume *volume, uint32_t number);

/* Whether the entry is live, on a disk that can be read. */
bool disk_is_readable(struct disk *disk, const struct disk_place *place);
int disk_touch_row(struct disk *disk, const struct disk_row *row, bool is_order, bool keep);
void disk_note_order(struct disk *disk);

/* disk_read.c */

/* Before there are reads. */
void volume_prepare_readers(struct volume *volume);

/* Under the lock. Moves the reads that have waited too long to `late`, and returns whether the
 * volume has just been found hung. */
bool volume_watch_reads(struct volume *volume, int64_t now_ms, struct disk_reads *late);

/* disk_write.c: all under the lock, but for the last. */

bool volume_may_have_room(const struct volume *volume, uint32_t size, int64_t idle_ms);

/* Takes a write off the volume's account, and adds it to `ended` with its result. One that found
 * no room goes to another volume instead, if one may have some. */
void volume_end_write(struct volume *volume, struct disk_write *write, int result,
                      struct disk_writes *ended);
bool volume_watch_writes(struct volume *volume, int64_t now_ms, struct disk_writes *late);
void disk_complete_writes(struct disk_writes *ended);

/* disk_writer.c: the rest is for the writer's thread, without the lock. */

int volume_start_writer(struct volume *volume, struct error *err);

/* Tells the watchdog that the disk has answered. */
void volume_note_progress(struct volume *volume);
int volume_write_heads(struct volume *volume);

/*
 * disk_reclaim.c. Leaves the open segment with room for a block, displacing only what has been idle
 * for `idle_ms`, or anything if that is 0. Returns 1, 0 if there is none, or a negative errno.
 */
int volume_make_room(struct volume *volume, uint32_t size, int64_t idle_ms);

static inline bool volume_fits(const struct volume *volume, uint64_t bytes, uint32_t blocks)
{
    if (volume->open == DISK_NO_SEGMENT)
        return false;

    const struct segment *open = &volume->segments[volume->open];
    return open->end + bytes <= volume->files.segment_bytes &&
           open->count + blocks <= volume->files.segment_bytes / DISK_GRAIN;
}

#define DISK_BUFFER_BYTES (DISK_READERS * DISK_READ_BYTES + DISK_BATCH_BYTES + BLOCK_BYTES)

static inline uint8_t *volume_batch_buffer(const struct volume *volume)
{
    return volume->buffers.base + DISK_READERS * DISK_READ_BYTES;
}

/* BLOCK_BYTES, for the writer. */
static inline uint8_t *volume_scratch(const struct volume *volume)
{
    return volume_batch_buffer(volume) + DISK_BATCH_BYTES;
}
