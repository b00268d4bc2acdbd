/*
 * A read is answered whole or not at all. It claims nothing, so no reader can hold a block against
 * the worker: it copies, and then checks that the block has been listed throughout.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/readahead.h"
#include "client/shim/shim.h"

#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000U /* Linux 6.8; earlier ones give the number that is reused */
#endif

#define READ_BYTES_MAX 0x7fff0000 /* the kernel gives at least so many at once */

struct reading {
    int fd;
    const struct iovec *parts;
    int part_count;
    uint64_t wanted; /* by all the parts */
    struct mount_id mount;
    struct shown_file file;
    struct file_key key;
    const struct holdings *holdings;
};

/* A block on a roster, for as long as its slot's turn stays. */
struct sighting {
    const struct local_arena *arena;
    const struct roster_slot *slot;
    uint32_t turn;
    const uint8_t *data;
};

/* How far a read has filled its parts. */
struct cursor {
    const struct iovec *part;
    size_t used;
};

/* It asks no daemon and no server, whatever the filesystem. */
static bool identify(struct reading *reading)
{
    struct statx file;

    if (syscall(SYS_statx, reading->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                STATX_TYPE | STATX_INO | STATX_SIZE | STATX_MTIME | STATX_MNT_ID_UNIQUE, &file) < 0)
        return false;
    reading->mount = (struct mount_id){file.stx_dev_minor, file.stx_mnt_id};
    reading->file = (struct shown_file){
        file.stx_ino, file.stx_size,
        (int64_t)((uint64_t)file.stx_mtime.tv_sec * NS_PER_S + file.stx_mtime.tv_nsec)};
    return S_ISREG(file.stx_mode) && file.stx_dev_major == 0 &&
           file.stx_blksize == SHIM_FILE_BLKSIZE && file.stx_ino >= SHIM_FILE_INO_MIN;
}

static bool look(struct reading *reading)
{
    bool is_ours = identify(reading);

    hints_note_look(reading->fd, is_ours);
    return is_ours;
}

bool answer_is_ours(int fd)
{
    const int code = errno;
    bool is_ours = look(&(struct reading){fd});

    errno = code;
    return is_ours;
}

/* What the kernel would refuse or cut short is left to it. */
static bool add_up_parts(struct reading *reading)
{
    if (!reading->parts || reading->part_count > IOV_MAX)
        return false;
    for (int i = 0; i < reading->part_count; i++) {
        const struct iovec *part = &reading->parts[i];

        if (part->iov_len > SSIZE_MAX / IOV_MAX || (!part->iov_base && part->iov_len > 0))
            return false;
        reading->wanted += part->iov_len;
    }
    return reading->wanted > 0;
}

static const struct roster_slot *slots_of(const struct local_arena *arena)
{
    return (const void *)(arena->memory.base + arena->plan.slots_offset);
}

static bool sight(const struct reading *reading, uint64_t offset, struct sighting *out)
{
    const struct block_id id = block_id_at(reading->key, offset);
    const struct holdings *holdings = reading->holdings;

    for (size_t i = 0; i < holdings->arena_count; i++) {
        const struct local_arena *arena = &holdings->arenas[i];
        uint64_t place;

        out->slot = roster_find(&arena->plan, slots_of(arena), &id,
                                block_size(&id, reading->file.size), &out->turn, &place);
        if (out->slot) {
            out->arena = arena;
            out->data = arena->memory.base + place;
            return true;
        }
    }
    return false;
}

static bool has_stayed(const struct sighting *sighting)
{
    atomic_thread_fence(memory_order_acquire);
    return sighting->slot->turn == sighting->turn;
}

/* For the worker's eviction policy, and its metrics. */
static void note_hit(const struct sighting *sighting, uint64_t bytes)
{
    const struct local_arena *arena = sighting->arena;
    _Atomic uint8_t *marks = (void *)(arena->memory.base + arena->plan.marks_offset);
    struct roster_tally *tallies = (void *)(arena->memory.base + arena->plan.tallies_offset);
    struct roster_tally *tally = &tallies[(unsigned)sched_getcpu() % ROSTER_TALLIES];

    roster_mark(marks, slots_of(arena), sighting->slot);
    atomic_fetch_add_explicit(&tally->hits, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&tally->bytes, bytes, memory_order_relaxed);
}

static void scatter(struct cursor *to, const uint8_t *from, uint64_t size)
{
    while (size > 0) {
        size_t piece = MIN(size, to->part->iov_len - to->used);

        if (piece > 0)
            memcpy((uint8_t *)to->part->iov_base + to->used, from, piece);
        from += piece;
        size -= piece;
        to->used += piece;
        if (to->used == to->part->iov_len)
            *to = (struct cursor){to->part + 1};
    }
}

static bool may_be_read_ahead(const struct reading *reading)
{
    return reading->file.size > BLOCK_BYTES;
}

/*
 * The daemon reads ahead only of the reads that it sees. So a stream that has missed stays with it
 * until all the blocks are there, for further ahead than it would fetch them. The furthest is the
 * likeliest to be missing, but alone proves nothing: many readers begin with a file's footer.
 */
static bool needs_read_ahead(const struct reading *reading, uint64_t offset)
{
    uint64_t ahead = MIN(offset + READAHEAD_BYTES_MAX + 4 * BLOCK_BYTES, reading->file.size - 1);

    if (!may_be_read_ahead(reading) || !hints_follows_a_miss(reading->file.ino, offset))
        return false;
    for (uint64_t block = ahead / BLOCK_BYTES; block > offset / BLOCK_BYTES; block--)
        if (!sight(reading, block * BLOCK_BYTES, &(struct sighting){0}))
            return true;
    return false;
}

static bool copy(const struct reading *reading, uint64_t offset, uint64_t end)
{
    struct cursor cursor = {reading->parts};
    struct sighting block;

    while (offset < end) {
        uint64_t size = MIN(end - offset, BLOCK_BYTES - offset % BLOCK_BYTES);

        if (!sight(reading, offset, &block))
            return false;
        scatter(&cursor, block.data + offset % BLOCK_BYTES, size);
        if (!has_stayed(&block))
            return false;
        note_hit(&block, size);
        offset += size;
    }
    return true;
}

static ssize_t read_at(const struct reading *reading, off_t at)
{
    uint64_t offset = (uint64_t)at;

    if (at < 0 || offset + reading->wanted > INT64_MAX)
        return NOT_ANSWERED;
    if (offset >= reading->file.size)
        return 0;
    uint64_t size = MIN(reading->wanted, reading->file.size - offset);
    if (size <= READ_BYTES_MAX && !needs_read_ahead(reading, offset) &&
        copy(reading, offset, offset + size))
        return (ssize_t)size;
    if (may_be_read_ahead(reading))
        hints_note_miss(reading->file.ino, offset, offset + size);
    return NOT_ANSWERED;
}

/* Where a whole preadv() would take more than `wanted`. */
static ssize_t read_by_kernel(const struct reading *reading, off_t offset)
{
    uint64_t done = 0;

    for (const struct iovec *part = reading->parts; done < reading->wanted; part++) {
        long size = (long)MIN(part->iov_len, reading->wanted - done);
        long got = syscall(SYS_pread64, reading->fd, part->iov_base, size, (uint64_t)offset + done);

        if (got < size)
            return got < 0 && done == 0 ? -1 : (ssize_t)done + MAX(got, 0);
        done += (uint64_t)got;
    }
    return (ssize_t)done;
}

/*
 * Threads and processes may share the position, and must each get bytes of their own. It is moved
 * by the length, in one step, so whoever finds that another came first owns the range after.
 */
static ssize_t read_at_position(struct reading *reading)
{
    off_t start = lseek(reading->fd, 0, SEEK_CUR);
    ssize_t taken = read_at(reading, start);

    if (taken <= 0)
        return taken;
    off_t end = lseek(reading->fd, taken, SEEK_CUR);
    if (end == start + taken)
        return taken;
    if (end < 0)
        return NOT_ANSWERED;

    reading->wanted = (uint64_t)taken;
    ssize_t size = read_at(reading, end - taken);
    if (size == NOT_ANSWERED)
        size = read_by_kernel(reading, end - taken);
    if (size < taken) {
        int code = errno;

        (void)lseek(reading->fd, MAX(size, 0) - taken, SEEK_CUR);
        errno = code;
    }
    return size;
}

static bool is_open_to_read(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags >= 0 && (flags & (O_ACCMODE | O_PATH)) == O_RDONLY;
}

static ssize_t answer(struct reading *reading, off_t offset)
{
    const struct holdings *holdings = reading->holdings;
    uint64_t slot = key_slot_number(reading->file.ino, holdings->slot_count);

    if (!key_slot_get(&holdings_table(holdings)->slots[slot], &reading->file, &reading->key))
        return NOT_ANSWERED;
    if (offset == AT_POSITION) /* a file that is open for writing has no key */
        return read_at_position(reading);
    return is_open_to_read(reading->fd) ? read_at(reading, offset) : NOT_ANSWERED;
}

ssize_t answer_read(int fd, const struct iovec *parts, int count, off_t offset)
{
    struct reading reading = {fd, parts, count};
    const int code = errno;
    ssize_t size = NOT_ANSWERED;

    if (look(&reading) && add_up_parts(&reading)) {
        pthread_testcancel(); /* as a read does */
        reading.holdings = attachment_enter(reading.mount, fd);
    }
    if (reading.holdings) {
        size = answer(&reading, offset);
        attachment_leave(reading.holdings);
    }
    if (size != -1)
        errno = code;
    return size;
}
