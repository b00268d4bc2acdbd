/*
 * Spares other files the system call that would show that they are not a mount's. A descriptor
 * gets one look. So does each file that is opened, until its directory has proved to hold only
 * others; after that one in so many does, since a relative path may come to mean a mount.
 */
#include <fcntl.h>

#include "client/shim/shim.h"

#define DESCRIPTORS 65536 /* higher ones are looked at every time */
#define DIRECTORIES 4096
#define STREAMS 32
#define SKIP_BYTES_MAX (256 * KIB) /* between two reads of a stream */

#define LOOKS_TO_DISMISS 8 /* in a row, at other files of a directory */
#define OPENS_PER_LOOK 64  /* from then on */

/* Or else it has not been looked at, and this is its directory's number. */
enum { NO_DIRECTORY = 0, OTHER = UINT16_MAX };

static _Atomic uint16_t descriptors[DESCRIPTORS];
static _Atomic uint8_t others_in_a_row[DIRECTORIES];
static _Atomic uint32_t holders[DIRECTORIES]; /* the sum of the directory that has the number */
static _Atomic uint64_t missed_ends[STREAMS]; /* each a place() */
static _Atomic unsigned streams_begun;

#define GET(hint) atomic_load_explicit(&(hint), memory_order_relaxed)
#define SET(hint, value) atomic_store_explicit(&(hint), value, memory_order_relaxed)

static bool has_hint(int fd)
{
    return fd >= 0 && fd < DESCRIPTORS;
}

static uint32_t directory_sum(int directory_fd, const char *path)
{
    const char *end = strrchr(path, '/') ?: path;
    uint64_t sum = *path == '/' ? 0 : (uint64_t)directory_fd;
    uint64_t word;

    for (; end - path >= (ptrdiff_t)sizeof word; path += sizeof word) {
        memcpy(&word, path, sizeof word);
        sum = (sum ^ word ^ sum >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    }
    for (; path < end; path++)
        sum = sum * 257 + (uint8_t)*path;
    sum = (sum ^ sum >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint32_t)(sum >> 32);
}

/* One that takes a number from another starts afresh, or a mount's could be dismissed unseen. */
static uint16_t directory_number(int directory_fd, const char *path)
{
    uint32_t sum = directory_sum(directory_fd, path);
    uint16_t number = (uint16_t)(1 + sum % (DIRECTORIES - 1));

    if (GET(holders[number]) != sum) {
        SET(holders[number], sum);
        SET(others_in_a_row[number], 0);
    }
    return number;
}

void hints_note_open(int fd, int directory_fd, const char *path, int flags)
{
    if (!has_hint(fd))
        return;
    if ((flags & O_ACCMODE) != O_RDONLY || flags & (O_DIRECTORY | O_PATH)) {
        SET(descriptors[fd], OTHER);
        return;
    }
    uint16_t directory = directory_number(directory_fd, path);
    uint8_t others = GET(others_in_a_row[directory]);
    bool is_dismissed = others >= LOOKS_TO_DISMISS;

    if (is_dismissed)
        SET(others_in_a_row[directory],
            others + 2 < LOOKS_TO_DISMISS + OPENS_PER_LOOK ? others + 1 : LOOKS_TO_DISMISS - 1);
    SET(descriptors[fd], is_dismissed ? OTHER : directory);
}

void hints_forget(int fd)
{
    if (has_hint(fd))
        SET(descriptors[fd], NO_DIRECTORY);
}

bool hints_is_worth_a_look(int fd)
{
    return has_hint(fd) ? GET(descriptors[fd]) != OTHER : fd >= 0;
}

void hints_note_look(int fd, bool is_ours)
{
    uint16_t directory = has_hint(fd) ? GET(descriptors[fd]) : OTHER;

    if (directory == OTHER)
        return;
    uint8_t others = GET(others_in_a_row[directory]);
    if (is_ours ? others > 0 : others < LOOKS_TO_DISMISS)
        SET(others_in_a_row[directory], is_ours ? 0 : others + 1);
    if (!is_ours)
        SET(descriptors[fd], OTHER);
}

/* On one line for all files, which lie far apart on it. */
static uint64_t place(uint64_t ino, uint64_t offset)
{
    return ino * UINT64_C(0x9e3779b97f4a7c15) + offset;
}

/* By file and not by descriptor, since each thread that shares one may be a stream. */
static _Atomic uint64_t *find_stream(uint64_t ino, uint64_t offset)
{
    for (_Atomic uint64_t *end = missed_ends; end < missed_ends + STREAMS; end++)
        if (place(ino, offset) - GET(*end) <= SKIP_BYTES_MAX)
            return end;
    return NULL;
}

bool hints_follows_a_miss(uint64_t ino, uint64_t offset)
{
    return find_stream(ino, offset);
}

void hints_note_miss(uint64_t ino, uint64_t offset, uint64_t end)
{
    _Atomic uint64_t *stream = find_stream(ino, offset) ?: &missed_ends[streams_begun++ % STREAMS];

    SET(*stream, place(ino, end));
}
