/* What staging.c and staged.c share. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "client/staging.h"

#define MARK ".to"
#define NEW_MARK ".new" /* until it replaces the old one */
#define JOURNAL ".upload"
#define NAME_BYTES (STAGED_ID_BYTES + 32)

struct staged {
    struct staging *staging;
    int fd;
    _Atomic unsigned holds;
    uint64_t size;
    bool is_marked;
    bool is_read_only; /* in place of a link that could not be made */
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
    unsigned limit_percent; /* until the stock is taken */
    _Atomic uint64_t next_serial;
    uint64_t inherited_journal; /* the highest number that an earlier process has given one */
    _Atomic uint64_t journals;  /* of this one */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_room;
    LIST_HEAD(, staged) held;
    uint64_t held_bytes;
    struct kept_total kept; /* when last counted; the user may have removed some since */
    unsigned publishing;
};
