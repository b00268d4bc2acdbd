/*
 * Stands before a channel. While that shares the worker's arena, it answers reads of cached blocks
 * itself, by the worker's roster, on the caller's thread. All other calls go to the channel.
 */
#pragma once

#include "client/local_arenas.h"
#include "transport/channel.h"

struct shortcut;

/* NULL if out of memory. */
struct shortcut *shortcut_create(void);

/* After the channel has stopped, and every lease is released. NULL is allowed. */
void shortcut_destroy(struct shortcut *shortcut);

/* From the channel's `changed`, which comes before any call. */
void shortcut_follow(struct shortcut *shortcut, struct channel *channel);

struct service *shortcut_service(struct shortcut *shortcut);

/* False if it has no seat. */
bool shortcut_lend_arena(struct shortcut *shortcut, struct arena_loan *out);
