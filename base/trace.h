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

struct trace_event {
    const char *op;
    const char *path;    /* as a failure's */
    const char *process; /* on a worker, the mount's address or "" */
    pid_t pid;           /* 0 on a worker */
    uint64_t offset, size;
    int64_t duration_ns; /* it ended just now */
    int code;            /* 0, or a negative errno */
    const char *server;  /* who served it: a worker's name, "embedded", "fallback" or "mount" */
    const char *tier;    /* from where: "ram", "disk", "peer", "origin", "staging" or "" */
};

extern _Atomic bool trace_has_listeners;

/* Test this before gathering an event. */
static inline bool trace_is_on(void)
{
    return atomic_load_explicit(&trace_has_listeners, memory_order_relaxed);
}

/* Copies it. Never waits for a listener. */
void trace_emit(const struct trace_event *event);
