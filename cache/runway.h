/*
 * Commits a shared arena a little ahead of its use, on a thread of its own. Left to page faults, it
 * would come in small pages, which are slower to fill and to copy from.
 */
#pragma once

#include "base/region.h"

struct runway;

int runway_start(const struct region *arena, uint64_t capacity, struct runway **out,
                 struct error *err);

/* NULL is allowed. */
void runway_stop(struct runway *runway);

/* The bytes up to `end` are about to be used. Any thread; never waits. */
void runway_extend(struct runway *runway, uint64_t end);
