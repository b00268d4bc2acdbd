/*
 * Commits the arena's memory a little ahead of its use, on a thread of its own. The first touch of
 * a page costs more than filling it, and would hold up every transfer of the thread that made it.
 */
#pragma once

#include "base/region.h"

struct runway;

/* Commits the first `reserve` bytes of `capacity` before it returns. */
int runway_start(const struct region *arena, uint64_t capacity, uint64_t reserve,
                 struct runway **out, struct error *err);

/* NULL is allowed. */
void runway_stop(struct runway *runway);

/* The bytes up to `end` are about to be used. Any thread; never waits. */
void runway_extend(struct runway *runway, uint64_t end);
