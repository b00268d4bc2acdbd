/*
 * The processes that have written through one open file. Every close of a copy of its descriptor
 * looks the same, a forked child's too, so only this tells which of them should publish.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define AUTHORS_MAX 16

/* It starts zeroed. One thread at a time. */
struct authors {
    pid_t processes[AUTHORS_MAX];
    unsigned count;
    pid_t last_thread;
    bool may_be_anyone;
};

/* `thread` is waiting for its call, or is 0 if it is unknown, as in another PID namespace. */
void authors_add(struct authors *authors, pid_t thread);

/* In doubt, true: a close must not return 0 with its file unpublished. */
bool authors_include(const struct authors *authors, pid_t thread);
