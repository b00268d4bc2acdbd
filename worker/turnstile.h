/*
 * Bounds the room that readers' fills from one source hold. A fill takes its room before its bytes
 * come, so the readers of a stalled source would otherwise evict everything, and leave no room for
 * other sources. Any thread; nothing waits.
 */
#pragma once

#include "base/thread.h"

struct entrant {
    /* Exactly once, without the lock: go on, or give up because the fills before it keep failing.
     */
    void (*turn)(struct entrant *entrant, bool admitted);
    uint32_t size; /* of its block, which is counted from its admission */
    int64_t since_ms;
    bool was_held; /* for `turn`: there was no room when it came */
    STAILQ_ENTRY(entrant) link;
};

struct turnstile {
    uint64_t bytes_max;
    pthread_mutex_t lock; /* guards all below */
    uint64_t bytes;
    STAILQ_HEAD(, entrant) queue; /* as long as the callers have reads in flight */
    int64_t failed_ms;            /* when a fill last failed, if none has succeeded since; else 0 */
    bool turning;                 /* a thread is letting the queue through */
};

void turnstile_init(struct turnstile *turnstile, uint64_t bytes_max);

/* For a read that will start a fill. Its turn comes at once if there is room, and else in order. */
void turnstile_enter(struct turnstile *turnstile, struct entrant *entrant);

/* For a fill that has not entered, and for an entrant that was admitted and starts none. */
void turnstile_count(struct turnstile *turnstile, uint32_t size);
void turnstile_refund(struct turnstile *turnstile, uint32_t size);

/* As a fill order's `ended`. */
void turnstile_fill_ended(void *arg, uint32_t size, bool failed);
