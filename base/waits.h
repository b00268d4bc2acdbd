/* Time that threads and requests spend waiting for locks and for room. Any thread. */
#pragma once

#include <pthread.h>

#include "base/sheet.h"

enum wait_kind {
    WAIT_CACHE_LOCK,
    WAIT_DISK_LOCK,
    WAIT_CATALOG_LOCK,
    WAIT_CLUSTER_LOCK,
    WAIT_READAHEAD_LOCK,
    WAIT_POOL_LOCK,
    WAIT_PATH_CLAIM,      /* a change, behind another at or above its path */
    WAIT_BUFFER,          /* a call, for one of the mount's buffers */
    WAIT_CREDIT,          /* a call, for a worker to answer earlier ones */
    WAIT_CACHE_ROOM,      /* a miss, for room in the cache or for its turn to take some */
    WAIT_ORIGIN_TRANSFER, /* a request to the origin, for its turn */
    WAIT_STAGING_ROOM,
    WAIT_KINDS,
};

void waits_note(enum wait_kind kind, int64_t ns);

/* The slow half of waits_lock(). */
void waits_block(pthread_mutex_t *lock, enum wait_kind kind);

/* As pthread_mutex_lock(). The clock is read only if the lock is taken. */
static inline void waits_lock(pthread_mutex_t *lock, enum wait_kind kind)
{
    if (pthread_mutex_trylock(lock) != 0)
        waits_block(lock, kind);
}

void waits_collect(struct sheet *sheet);
