/*
 * The process's operations as they end, for `warmfs trace`. While somebody listens they go to a
 * ring of fixed size, which each listener follows at its own pace; a slow one loses events and is
 * told how many. Otherwise tracing costs one relaxed load. Any thread.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/sheet.h"

#define TRACE_RING_BYTES (8 * MIB)
#define TRACE_LISTENERS_MAX 16
#define TRACE_LAPSE_MS 5000 /* a listener that has not read for this long is taken for dead */

/* A string that is NULL counts as "". */
struct trace_event {
    const char *op;
    const char *path;    /* as a failure's */
    const char *process; /* on a worker, the mount's address or "" */
    pid_t pid;           /* 0 on a worker */
    uint64_t offset, size;
    uint64_t file_size;  /* 0 if it is not known */
    int64_t duration_ns; /* it ended just now */
    int code;            /* 0, or a negative errno */
    const char *server;  /* who served it: a worker's name, "embedded", "fallback" or "mount" */
    const char *tier;    /* from where: "ram", "disk", "peer", "origin", "staging" or "" */

    int64_t ended_ns; /* since 1970; trace_emit() sets it */
};

extern _Atomic bool trace_has_listeners;

/* Test this before gathering an event. */
static inline bool trace_is_on(void)
{
    return atomic_load_explicit(&trace_has_listeners, memory_order_relaxed);
}

/* Copies it. Never waits for a listener. */
void trace_emit(const struct trace_event *event);

/* Gives a number, below 2^63, for a listener that hears what ends from now on. */
int trace_join(uint64_t *listener, struct error *err);

/* One that has lapsed is allowed. */
void trace_leave(uint64_t listener);

struct trace_progress {
    uint64_t lost; /* events that were overwritten before these */
    bool has_more;
};

#define TRACE_BATCH_BYTES (128 * KIB)

/* Visits the listener's next batch of events, with no lock held. -ESRCH if it has lapsed. */
int trace_read(uint64_t listener, void (*visit)(void *arg, const struct trace_event *event),
               void *arg, struct trace_progress *progress, struct error *err);

void trace_collect(struct sheet *sheet);
