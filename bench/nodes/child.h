/* A deputy's process, as its agent sees it. Everything is on the agent's loop. */
#pragma once

#include <event2/buffer.h>
#include <sys/types.h>

#include "base/loop.h"

struct child;

/* Starts this program again with `words`. `heard` is called whenever it has said more. */
int child_start(struct loop *loop, char *const *words, void (*heard)(void *arg), void *arg,
                struct child **out, struct error *err);

/* One that still runs is stopped, and cleans up by itself. NULL is allowed. */
void child_free(struct child *child);

pid_t child_pid(const struct child *child);

/* What it has said, for the caller to drain. It is made to wait while this holds a MiB. */
struct evbuffer *child_output(struct child *child);

/* Fails if it leaves too much unread. After child_stop() the bytes are dropped. */
int child_send(struct child *child, const void *bytes, size_t size, struct error *err);

/* Ends its input, which it takes as Ctrl-C. */
void child_stop(struct child *child);
void child_kill(struct child *child);

/* NULL until it has ended and all its output has come. Then a sentence on how it ended. */
const char *child_end(struct child *child);
