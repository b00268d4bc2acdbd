/*
 * Stands before a worker: this process's, or one behind a channel. While it can see that worker's
 * roster, it answers a READ or a LOAD of cached blocks itself, on the caller's thread and without
 * the cache's lock. Its reply to a LOAD is empty. All other calls go on to the worker.
 */
#pragma once

#include "client/local_arenas.h"
#include "transport/channel.h"
#include "worker/worker.h"

struct shortcut;

/* For a channel, which it must then follow. NULL if out of memory. */
struct shortcut *shortcut_create(void);

/* For a worker in this process, which outlives it. NULL if out of memory. */
struct shortcut *shortcut_create_embedded(struct worker *worker);

/* After any channel has stopped, and every lease is released. NULL is allowed. */
void shortcut_destroy(struct shortcut *shortcut);

/* From the channel's `changed`, which comes before any call. */
void shortcut_follow(struct shortcut *shortcut, struct channel *channel);

struct service *shortcut_service(struct shortcut *shortcut);

/* False if it has no seat over shm. */
bool shortcut_lend_arena(struct shortcut *shortcut, struct arena_loan *out);
