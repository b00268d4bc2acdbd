/*
 * The set of resident blocks: where each lies, how it is found, and which make room for a new one.
 * A block is one contiguous extent of about its own size, so that it is delivered by one RDMA Write
 * or one FUSE reply. Not thread-safe: the cache calls it under its lock.
 */
#pragma once

#include "cache/block.h"
#include "cache/policy.h"
#include "cache/records.h"
#include "cache/roster.h"

struct arena;

struct arena_usage {
    uint64_t bytes; /* never more than the capacity; small blocks count with their bookkeeping */
    uint64_t blocks;
    uint64_t unchecked_blocks;
    uint64_t evictions;
    uint64_t kept_bytes; /* part of `bytes` */
    uint64_t filled_bytes, refilled_bytes;
};

struct arena_config {
    uint8_t *base;
    uint64_t start; /* the offset from there of the first block */
    uint64_t capacity;
    const struct policy_ops *policy;
    struct roster *roster; /* or NULL. Blocks that are posted there are withdrawn before they go. */
    struct records *records; /* or NULL */
    size_t expected_blocks;
};

/* NULL if out of memory. */
struct arena *arena_create(const struct arena_config *config);
void arena_destroy(struct arena *arena);

/*
 * Gives a new arena a record's block, in order of offset: unchecked if it was whole, and else
 * damaged. -EEXIST if its place is taken, and -ENOSPC if it does not fit the budget and `is_needed`
 * is false.
 */
int arena_restore(struct arena *arena, uint32_t number, bool is_needed, struct block **out);

/* After the last of those, and before anything else. Returns the offset at which they end. */
uint64_t arena_end_restoring(struct arena *arena);

/* Looks a little way on from `hand`, which starts at 0, for a block whose check has not begun.
 * `out` may be NULL. False at the end. */
bool arena_next_unchecked(const struct arena *arena, size_t *hand, struct block **out);

void arena_note_checked(struct arena *arena, struct block *block);

/* For a block that is pinned. */
void arena_note_damage(struct arena *arena, struct block *block);

struct block *arena_find(const struct arena *arena, const struct block_id *id);

void arena_touch(struct arena *arena, struct block *block, const struct want *want);

/* Adds an empty, unpinned block, evicting others as its motive allows. -ENOSPC if there is no room.
 * Unpinned blocks may move. */
int arena_add(struct arena *arena, const struct block_id *id, uint32_t size,
              const struct want *want, struct block **out);

/* All of its bytes have arrived. */
void arena_note_filled(struct arena *arena, const struct block *block);

/* Whether the policy has to see each read of the block, which then stays off the roster. */
bool arena_wants_news(const struct arena *arena, const struct block *block);

/* A kept block is never evicted. */
void arena_set_kept(struct arena *arena, struct block *block, bool kept);

/* Marks a block to be dropped, which the next arena_touch() undoes. */
void arena_doom(struct arena *arena, struct block *block);

/* Frees the block, unless it is in use. */
bool arena_try_drop(struct arena *arena, struct block *block);

/* The block can no longer be found or evicted, but keeps its space until arena_free(). */
void arena_unlist(struct arena *arena, struct block *block);
void arena_free(struct arena *arena, struct block *block);

struct arena_usage arena_usage(const struct arena *arena);

/* How far readers may load ahead, all together. */
uint64_t arena_ahead_bytes(const struct arena *arena);
