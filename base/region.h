/* Large page-aligned stretches of memory: the arena and the buffer pool. Committed as touched. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

#define REGION_HUGE_PAGE_BYTES (2 * MIB) /* every region starts at a multiple of this */

struct region {
    uint8_t *base; /* NULL if there is none */
    size_t size;
    int fd;             /* a memfd or a file in memory, or -1 if the region is private */
    uint32_t lock_byte; /* of that, on which each borrower holds a read lock; 0 if they hold none */
};

/* Another process can map a `shareable` region through its descriptor. */
int region_create(struct region *region, const char *name, size_t size, bool shareable,
                  struct error *err);

/* Maps a file on tmpfs or hugetlbfs, or a memfd. Takes `fd` over, on failure too. */
int region_map(struct region *region, int fd, size_t size, struct error *err);

/* As mmap(), of private memory if `fd` is -1, at the start of a huge page. Safe in a signal
 * handler. */
void *region_map_aligned(int fd, size_t size, size_t page_bytes, int protection);

/* Memory that shrank would end its reader with SIGBUS. A file takes no seal, so it must be one that
 * only the worker's own user can open. `seals` is what F_GET_SEALS gave. */
static inline bool region_keeps_its_size(int seals, mode_t mode)
{
    return seals >= 0 && (seals & F_SEAL_SHRINK || !(mode & (S_IRWXG | S_IRWXO)));
}

/* -EFBIG if `ulimit -f` forbids a file of this size. Trying would end the process with SIGXFSZ. */
int region_check_size(uint64_t size);

/* Of the file's filesystem, or the usual ones if `fd` is -1. */
size_t region_page_bytes(int fd);

/*
 * A descriptor for another process to attach. Its lock is its own, and lasts until it has been
 * closed and unmapped everywhere, whatever becomes of this process.
 */
int region_lend(const struct region *region, struct error *err);

/* Whether a borrower of the file holds a lock from byte `first` to before `end`. True if in doubt.
 */
bool region_is_borrowed(int fd, uint32_t first, uint32_t end);

/* Maps another process's region read-only. Takes `fd` over, on failure too. */
int region_attach(struct region *region, int fd, struct error *err);

/* Makes those pages of an attached region writable that hold its bytes from `offset` to `end`. */
int region_allow_writes(const struct region *region, size_t offset, size_t end, struct error *err);

/* Does nothing to a zeroed region. */
void region_destroy(struct region *region);

/*
 * Commits part of it from the start of a huge page, in huge pages if it can, and changes no byte:
 * others may be using it. Advice only, and before Linux 5.14 it does nothing.
 */
void region_commit(const struct region *region, size_t offset, size_t size);

bool region_contains(const struct region *region, const void *data, size_t size);
