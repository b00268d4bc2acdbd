/* The blocks that an earlier process has left, until they have been checked. */
#include <errno.h>
#include <stdlib.h>

#include "cache/arena_state.h"

#define BUCKETS_AT_ONCE 1024 /* it bounds the time under the lock */

int arena_restore(struct arena *arena, uint32_t number, bool is_needed, struct block **out)
{
    const struct record *record = records_at(arena->records, number);
    struct extent *hole =
        arena->last_restored ? arena->last_restored->after : extents_first(arena->extents);

    if (!hole || record->offset < hole->offset)
        return -EEXIST;
    if (!is_needed && arena->usage.bytes + block_cost(record->size) > arena->capacity)
        return -ENOSPC;
    bool is_good = record->state == RECORD_WHOLE && !arena_find(arena, &record->id);
    if (!is_needed && !is_good)
        return -EEXIST;

    struct block *block = arena_new_block(arena, &record->id, record->size);
    if (block)
        block->extent = extents_take_at(arena->extents, hole, record->offset, block->size, block);
    if (!block || !block->extent) {
        free(block);
        return -ENOMEM;
    }
    block->record = number;
    block->unchecked = is_good;
    block->damaged = !is_good;
    block_index_add(&arena->index, block);
    arena->usage.bytes += block_cost(block->size);
    arena->usage.blocks++;
    arena->usage.unchecked_blocks += is_good;
    arena->last_restored = block->extent;
    *out = block;
    return 0;
}

static void tell_policy(struct arena *arena, bool of_kept)
{
    for (const struct extent *at = extents_first(arena->extents); at; at = at->after) {
        struct block *block = at->owner;

        if (!block || !records_at(arena->records, block->record)->was_kept == of_kept)
            continue;
        arena->ops->judge(arena->policy, block,
                          &(struct want){of_kept ? MOTIVE_ORDER : MOTIVE_GUESS});
        arena->ops->insert(arena->policy, block, &(struct want){MOTIVE_READ});
    }
}

/*
 * The policy starts afresh, and takes them as it would any blocks that come into free room. Those
 * that were kept come last, so that they stay until the ledger has been read and they are kept
 * again.
 */
uint64_t arena_end_restoring(struct arena *arena)
{
    const struct extent *last = arena->last_restored;

    tell_policy(arena, false);
    tell_policy(arena, true);
    arena->last_restored = NULL;
    return last ? last->offset + last->size : 0;
}

bool arena_next_unchecked(const struct arena *arena, size_t *hand, struct block **out)
{
    size_t end = MIN(*hand + BUCKETS_AT_ONCE, arena->index.bucket_count);

    *out = NULL;
    if (arena->usage.unchecked_blocks == 0 || *hand == end)
        return false;
    for (; *hand < end; ++*hand)
        for (*out = arena->index.buckets[*hand]; *out; *out = (*out)->next_in_bucket)
            if ((*out)->unchecked && !(*out)->checking)
                return true;
    return true;
}

void arena_note_checked(struct arena *arena, struct block *block)
{
    block->unchecked = false;
    block->filled = block->size;
    arena->usage.unchecked_blocks--;
    records_update(arena->records, block);
}
