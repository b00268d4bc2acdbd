/*
 * The library that `warmfs run` preloads. It answers reads of cached files from the worker's arena,
 * and leaves all else to the kernel.
 *
 *     calls.c --> hints.c     is this descriptor worth a look?
 *             '-> answer.c    which file is it, at what offset, and are its blocks there?
 *                 '-> attachment.c, handover.c    a mount's key table and arenas, mapped
 *
 * It runs in other people's programs, on any thread, in signal handlers and between fork and exec.
 * So it takes no lock, allocates nothing, keeps no descriptor and prints nothing. It never believes
 * what it remembers of a descriptor: a wrong hint costs time, and the kernel is asked which file
 * it is at every read that is answered here.
 */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "client/shim/contract.h"

/* hints.c */

void hints_note_open(int fd, int directory_fd, const char *path, int flags);
void hints_forget(int fd);
bool hints_is_worth_a_look(int fd);
void hints_note_look(int fd, bool is_ours);

/* Whether it is at, or just past, the end of a recent read that the kernel had to answer. */
bool hints_follows_a_miss(uint64_t ino, uint64_t offset);
void hints_note_miss(uint64_t ino, uint64_t offset, uint64_t end);

/* answer.c */

#define AT_POSITION ((off_t)-1)
#define NOT_ANSWERED ((ssize_t)-2)

/* As preadv2() with no flags. After NOT_ANSWERED only the buffers may have changed. */
ssize_t answer_read(int fd, const struct iovec *parts, int count, off_t offset);

/* Whether it looks like a file of a mount. If so, it is a regular file. */
bool answer_is_ours(int fd);

/* handover.c */

struct mapping {
    uint8_t *base; /* NULL if there is none */
    size_t size;
};

struct local_arena {
    struct mapping memory;
    struct roster_plan plan;
};

/* What a daemon has handed over, checked and mapped. */
struct holdings {
    struct mapping table;
    uint64_t slot_count;
    uint64_t arenas_mark;
    size_t arena_count;
    struct local_arena arenas[SHIM_ARENAS_MAX];
};

/* Asks the daemon behind the file `fd`. On failure nothing is left. */
bool holdings_fetch(int fd, struct holdings *out);
void holdings_unmap(struct holdings *holdings);

static inline const struct key_table_layout *holdings_table(const struct holdings *holdings)
{
    return (const void *)holdings->table.base;
}

/* attachment.c */

struct mount_id {
    uint64_t device;
    uint64_t number; /* from Linux 6.8, never reused */
};

/* Those of the mount that `fd` is in, which stay mapped until attachment_leave(); or NULL. */
const struct holdings *attachment_enter(struct mount_id mount, int fd);
void attachment_leave(const struct holdings *holdings);
