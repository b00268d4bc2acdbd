/*
 * Borrows the engine's threads for changes. Gangs take turns, a step at a time, and nobody ever
 * waits for a step that has not begun: so one gang cannot starve another, and they can nest.
 */
#pragma once

#include "ufs/backend.h"

struct gang;

/* `step` does one piece of work, or returns false if there is none. NULL if out of memory. */
struct gang *gang_create(const struct ufs *ufs, bool (*step)(void *arg), void *arg);

/* There is one more piece. Any thread; never waits. */
void gang_rouse(struct gang *gang);

/* Waits for the steps that have begun, and allows no more. NULL is allowed. */
void gang_dismiss(struct gang *gang);

typedef int gang_piece_fn(void *arg, size_t index, struct error *err);

/*
 * Calls `piece` for each index below `count`, in parallel and on this thread too. After a failure
 * it begins no more, and returns the first.
 */
int gang_run(const struct ufs *ufs, size_t count, gang_piece_fn *piece, void *arg,
             struct error *err);
