/*
 * Making room. The policy's first few victims usually leave a hole that is large enough, since
 * holes merge. When they do not, as when large files follow small ones, a victim's neighbours go
 * with it. So no space is ever set aside for one size of block.
 */
#include "cache/arena.h"

#include <errno.h>
#include <stdlib.h>

#define FIRST_BUCKET_COUNT 1024

/* A block's heap memory. It counts against the capacity where it is a noticeable share. */
#define BOOKKEEPING_BYTES (sizeof(struct block) + sizeof(struct extent) + 32)
#define SMALL_BLOCK_BYTES (64 * KIB)

/* Victims evicted alone before neighbours are, and victims whose neighbourhood is then tried. */
#define LONE_VICTIMS 8
#define NEIGHBOURHOOD_TRIES 256

/* Victims passed over at one go because a mount has read them; it bounds the time under the lock.
 */
#define REPRIEVES_MAX 1024

struct arena {
    uint64_t capacity;
    struct arena_usage usage;
    struct extents *extents;
    struct roster *roster;
    const struct policy_ops *ops;
    struct policy *policy;
    struct block **buckets;
    size_t bucket_count; /* a power of two */
};

struct arena *arena_create(uint64_t capacity, const struct policy_ops *policy,
                           struct roster *roster)
{
    struct arena *arena = malloc(sizeof *arena);

    if (!arena)
        return NULL;
    *arena = (struct arena){
        .capacity = capacity,
        .extents = extents_create(capacity),
        .roster = roster,
        .ops = policy,
        .policy = policy->create(),
        .buckets = calloc(FIRST_BUCKET_COUNT, sizeof(struct block *)),
        .bucket_count = FIRST_BUCKET_COUNT,
    };
    if (arena->extents && arena->policy && arena->buckets)
        return arena;
    arena_destroy(arena);
    return NULL;
}

void arena_destroy(struct arena *arena)
{
    if (!arena)
        return;
    for (size_t i = 0; arena->buckets && i < arena->bucket_count; i++) {
        for (struct block *block = arena->buckets[i], *next; block; block = next) {
            next = block->next_in_bucket;
            free(block);
        }
    }
    if (arena->policy)
        arena->ops->destroy(arena->policy);
    extents_destroy(arena->extents);
    free(arena->buckets);
    free(arena);
}

static struct block **bucket_of(const struct arena *arena, const struct block_id *id)
{
    return &arena->buckets[block_id_hash(id) & (arena->bucket_count - 1)];
}

static void link_in_bucket(struct arena *arena, struct block *block)
{
    struct block **bucket = bucket_of(arena, &block->id);

    block->next_in_bucket = *bucket;
    *bucket = block;
}

/* Without memory the chains get longer, and nothing else changes. */
static void double_buckets(struct arena *arena)
{
    struct block **old = arena->buckets;
    size_t old_count = arena->bucket_count;
    struct block **doubled = calloc(2 * old_count, sizeof(struct block *));

    if (!doubled)
        return;
    arena->buckets = doubled;
    arena->bucket_count = 2 * old_count;
    for (size_t i = 0; i < old_count; i++) {
        for (struct block *block = old[i], *next; block; block = next) {
            next = block->next_in_bucket;
            link_in_bucket(arena, block);
        }
    }
    free(old);
}

struct block *arena_find(const struct arena *arena, const struct block_id *id)
{
    struct block *block = *bucket_of(arena, id);

    while (block && !block_id_equal(&block->id, id))
        block = block->next_in_bucket;
    return block;
}

void arena_touch(struct arena *arena, struct block *block)
{
    arena->ops->touch(arena->policy, block);
}

void arena_unlist(struct arena *arena, struct block *block)
{
    struct block **link = bucket_of(arena, &block->id);

    while (*link != block)
        link = &(*link)->next_in_bucket;
    *link = block->next_in_bucket;
    arena->ops->remove(arena->policy, block);
    arena->usage.blocks--;
}

static uint64_t cost_of(uint32_t size)
{
    return round_up(size, EXTENT_GRAIN) + (size < SMALL_BLOCK_BYTES ? BOOKKEEPING_BYTES : 0);
}

/* Returns the hole that the block leaves. */
static struct extent *free_block(struct arena *arena, struct block *block)
{
    struct extent *hole = extents_give(arena->extents, block->extent);

    arena->usage.bytes -= cost_of(block->size);
    free(block);
    return hole;
}

void arena_free(struct arena *arena, struct block *block)
{
    (void)free_block(arena, block);
}

static struct extent *evict(struct arena *arena, struct block *block)
{
    arena->usage.evictions++;
    arena_unlist(arena, block);
    return free_block(arena, block);
}

/* Once true, it stays so until the cache's lock is dropped. */
static bool can_evict(struct arena *arena, struct block *block)
{
    if (block->pins == 0 && block->posted)
        block->posted = !roster_withdraw(arena->roster, &block->id, block->extent->offset);
    return block->pins == 0 && !block->posted;
}

/* Reads by the roster are not announced, so this is where the policy learns of them. */
static struct block *next_victim(struct arena *arena, struct block *after)
{
    for (int reprieves = 0;;) {
        struct block *block = arena->ops->victim(arena->policy, after);

        if (block && block->posted && reprieves < REPRIEVES_MAX &&
            roster_take_mark(arena->roster, &block->id)) {
            arena_touch(arena, block);
            reprieves++;
        } else if (!block || can_evict(arena, block)) {
            return block;
        } else {
            after = block;
        }
    }
}

static bool can_clear(struct arena *arena, const struct extent *extent)
{
    return extent && (!extent->owner || can_evict(arena, extent->owner));
}

/* Evicts `victim` and its neighbours for a hole of `size`, or evicts nothing and returns NULL. */
static struct extent *clear_around(struct arena *arena, struct block *victim, uint32_t size)
{
    uint64_t room = 0;

    for (struct extent *at = victim->extent; room < size && can_clear(arena, at); at = at->after)
        room += at->size;
    for (struct extent *at = victim->extent->before; room < size && can_clear(arena, at);
         at = at->before)
        room += at->size;
    if (room < size)
        return NULL;

    struct extent *hole = evict(arena, victim);
    while (hole->size < size)
        hole = evict(arena, (can_clear(arena, hole->after) ? hole->after : hole->before)->owner);
    return hole;
}

static struct extent *make_hole(struct arena *arena, uint32_t size)
{
    struct extent *hole = NULL;
    struct block *victim = NULL;

    for (int i = 0; i < LONE_VICTIMS; i++) {
        victim = next_victim(arena, NULL);
        if (!victim)
            return NULL;
        hole = evict(arena, victim);
        if (hole->size >= size)
            return hole;
    }
    victim = NULL;
    for (int i = 0; i < NEIGHBOURHOOD_TRIES; i++) {
        victim = next_victim(arena, victim);
        hole = victim ? clear_around(arena, victim, size) : NULL;
        if (hole || !victim)
            break;
    }
    return hole;
}

static int place(struct arena *arena, struct block *block, bool may_evict)
{
    if (!may_evict && arena->usage.bytes + cost_of(block->size) > arena->capacity)
        return -ENOSPC;
    block->extent = extents_take(arena->extents, block->size, block);
    if (!block->extent) {
        struct extent *hole = may_evict ? make_hole(arena, block->size) : NULL;

        if (!hole)
            return -ENOSPC;
        block->extent = extents_take_from(arena->extents, hole, block->size, block);
        if (!block->extent)
            return -ENOMEM;
    }
    while (arena->usage.bytes + cost_of(block->size) > arena->capacity) {
        struct block *victim = next_victim(arena, NULL);

        if (!victim) {
            (void)extents_give(arena->extents, block->extent);
            return -ENOSPC;
        }
        (void)evict(arena, victim);
    }
    arena->usage.bytes += cost_of(block->size);
    return 0;
}

int arena_add(struct arena *arena, const struct block_id *id, uint32_t size, bool may_evict,
              struct block **out)
{
    struct block *block = malloc(sizeof *block);

    if (!block)
        return -ENOMEM;
    *block = (struct block){.id = *id, .size = size};

    int rc = place(arena, block, may_evict);
    if (rc < 0) {
        free(block);
        return rc;
    }
    if (++arena->usage.blocks > arena->bucket_count)
        double_buckets(arena);
    link_in_bucket(arena, block);
    arena->ops->insert(arena->policy, block);
    *out = block;
    return 0;
}

struct arena_usage arena_usage(const struct arena *arena)
{
    return arena->usage;
}
