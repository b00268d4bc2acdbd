/* What the arena's own files share. */
#pragma once

#include "cache/arena.h"
#include "cache/block_index.h"
#include "cache/refills.h"

struct arena {
    uint8_t *base;
    uint64_t capacity;
    struct arena_usage usage;
    struct refills refills;
    struct extents *extents;
    struct roster *roster;
    struct records *records;
    const struct policy_ops *ops;
    struct policy *policy;
    struct block_index index;
    size_t sweep_hand;
    struct block_id last_cleared_for;
    struct extent *last_restored;
};

/* It has no place yet. NULL if out of memory. */
struct block *arena_new_block(const struct arena *arena, const struct block_id *id, uint32_t size);
