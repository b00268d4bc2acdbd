/* What staging.c and staged.c share. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "client/staging.h"

#define MARK ".to"
#define JOURNAL ".upload"
#define ID_BYTES 48
#define NAME_BYTES (ID_BYTES + 32)

struct staged {
    struct staging *staging;
    int fd;
    _Atomic unsigned holds;
    uint64_t size;
    bool is_marked;
    bool is_read_only; /* in place of a link that could not be made */
    _Atomic unsigned journals;
    LIST_ENTRY(staged) link;
    const char *id; /* the end of the path */
    char path[];
};

struct kept_total {
    uint64_t files, bytes;
};

struct staging {
    const char *folder;
    int fd;
    uint64_t limit_bytes;
    _Atomic uint64_t next_serial;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_room;
    LIST_HEAD(, staged) held;
    uint64_t held_bytes;
    struct kept_total kept; /* when last counted; the user may have removed some since */
    unsigned publishing;
};
