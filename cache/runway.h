/*
 * Commits a shared arena a little ahead of its use, on a thread of its own; a writer that gets
 * there first commits its own page. Left to page faults, the arena would come in small pages, which
 * take several times as long to fill and are slower to copy from.
 */
#pragma once

#include "base/region.h"

struct runway;

int runway_start(const struct region *arena, uint64_t capacity, struct runway **out,
                 struct error *err);

/* NULL is allowed. */
void runway_stop(struct runway *runway);

/* The bytes up to `end` will be used soon. Any thread; never waits. */
void runway_extend(struct runway *runway, uint64_t end);

/* Returns once these bytes are committed, for a thread that is about to write them. */
void runway_reach(struct runway *runway, uint64_t offset, uint64_t size);
