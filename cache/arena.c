/*
 * Making room. The policy's first few victims usually leave a hole that is large enough, since
 * holes merge. When they do not, as when large files follow small ones, a victim's neighbours go
 * with it, and as a last resort kept blocks are moved out of the way. So no space is ever set aside
 * for one size of block.
 */
#include <errno.h>
#include <stdlib.h>

#include "cache/arena_state.h"

/* Victims evicted alone before neighbours are. */
#define LONE_VICTIMS 8

/* Victims whose neighbourhood is then looked at: until so many will do, and at most. */
#define CLEARINGS_COMPARED 16
#define CLEARINGS_TRIED 256

/* Reads by the roster are looked for among so many times the bytes that are added. */
#define SWEEP_FACTOR 32

/* Blocks whose marks are looked at in one go; it bounds the time under the lock. */
#define MARKS_MAX 1024

/* Extents in a row that would give a hole. */
struct clearing {
    struct extent *first;
    struct extent *last;
    uint64_t room;
    uint64_t worth; /* of the worthiest block that would go */
};

struct arena *arena_create(const struct arena_config *config)
{
    struct arena *arena = malloc(sizeof *arena);

    if (!arena)
        return NULL;
    *arena = (struct arena){
        .base = config->base,
        .capacity = config->capacity,
        .refills = refills_for(config->capacity),
        .extents = extents_create_at(config->start, config->capacity),
        .roster = config->roster,
        .records = config->records,
        .ops = config->policy,
        .policy = config->policy->create(config->capacity, config->roster),
    };
    if (block_index_init(&arena->index, config->expected_blocks) && arena->extents && arena->policy)
        return arena;
    arena_destroy(arena);
    return NULL;
}

void arena_destroy(struct arena *arena)
{
    if (!arena)
        return;
    block_index_free(&arena->index);
    if (arena->policy)
        arena->ops->destroy(arena->policy);
    extents_destroy(arena->extents);
    refills_free(&arena->refills);
    free(arena);
}

struct block *arena_find(const struct arena *arena, const struct block_id *id)
{
    return block_index_find(&arena->index, id);
}

void arena_touch(struct arena *arena, struct block *block, const struct want *want)
{
    block->doomed = false;
    if (!block->kept)
        arena->ops->touch(arena->policy, block, want);
}

/* While all has fitted, a block that has been read through is as good as any other. */
bool arena_wants_news(const struct arena *arena, const struct block *block)
{
    return block->wants_news && (arena->usage.evictions > 0 || block->read_bytes < block->size);
}

void arena_set_kept(struct arena *arena, struct block *block, bool kept)
{
    if (block->kept == kept)
        return;
    block->kept = kept;
    block->doomed = false;
    if (kept) {
        arena->usage.kept_bytes += block_cost(block->size);
        arena->ops->remove(arena->policy, block, NULL);
        block->wants_news = false;
    } else {
        arena->usage.kept_bytes -= block_cost(block->size);
        arena->ops->judge(arena->policy, block, &(struct want){MOTIVE_ORDER});
        arena->ops->insert(arena->policy, block, &(struct want){MOTIVE_ORDER});
    }
    records_update(arena->records, block);
    arena->ops->resize(arena->policy, arena->capacity - arena->usage.kept_bytes);
}

static void unlist(struct arena *arena, struct block *block, const struct block *successor)
{
    block_index_remove(&arena->index, block);
    arena->ops->remove(arena->policy, block, successor);
    arena->usage.blocks--;
    arena->usage.unchecked_blocks -= block->unchecked;
}

void arena_unlist(struct arena *arena, struct block *block)
{
    unlist(arena, block, NULL);
}

/* Returns the hole that the block leaves. */
static struct extent *free_block(struct arena *arena, struct block *block)
{
    struct extent *hole = extents_give(arena->extents, block->extent);

    arena->usage.bytes -= block_cost(block->size);
    records_remove(arena->records, block->record);
    free(block);
    return hole;
}

void arena_free(struct arena *arena, struct block *block)
{
    (void)free_block(arena, block);
}

static struct extent *evict(struct arena *arena, struct block *block, const struct block *successor)
{
    arena->usage.evictions++;
    refills_note_eviction(&arena->refills, &block->id, block->size);
    unlist(arena, block, successor);
    return free_block(arena, block);
}

/* It stays `posted` if a mount has claimed it. */
static void withdraw(struct arena *arena, struct block *block)
{
    if (block->posted)
        block->posted = !roster_withdraw(arena->roster, &block->id, block->extent->offset);
}

/* Whether nobody reads it. Once true, it stays so until the cache's lock is dropped. */
static bool is_unused(struct arena *arena, struct block *block)
{
    if (block->pins == 0)
        withdraw(arena, block);
    return block->pins == 0 && !block->posted;
}

void arena_doom(struct arena *arena, struct block *block)
{
    block->doomed = true;
    withdraw(arena, block); /* or the mark of an earlier read would pass for a new one */
}

bool arena_try_drop(struct arena *arena, struct block *block)
{
    if (!is_unused(arena, block))
        return false;
    arena_unlist(arena, block);
    arena_free(arena, block);
    return true;
}

/* Reads by the roster are not announced, so this is how the policy learns of them. */
static bool heed_mark(struct arena *arena, struct block *block)
{
    bool was_read = block->posted && roster_take_mark(arena->roster, &block->id);

    if (was_read)
        arena_touch(arena, block, &(struct want){MOTIVE_READ, 0, block->size});
    return was_read;
}

/* Without this, a block that was read long ago would pass for fresh when its turn came. */
static void sweep_marks(struct arena *arena, uint64_t bytes)
{
    uint64_t swept = 0;

    for (int step = 0; step < MARKS_MAX && swept < bytes; step++) {
        arena->sweep_hand = (arena->sweep_hand + 1) & (arena->index.bucket_count - 1);
        for (struct block *block = arena->index.buckets[arena->sweep_hand]; block;
             block = block->next_in_bucket) {
            heed_mark(arena, block);
            swept += block_cost(block->size);
        }
    }
}

static struct block *next_victim(struct arena *arena, struct block *after)
{
    for (int reprieves = 0;;) {
        struct block *block = arena->ops->victim(arena->policy, after);

        if (block && reprieves < MARKS_MAX && heed_mark(arena, block)) {
            reprieves++;
            after = NULL; /* the order may have changed */
        } else if (!block || is_unused(arena, block)) {
            return block;
        } else {
            after = block;
        }
    }
}

static bool take_in(const struct arena *arena, struct clearing *clearing,
                    const struct extent *extent)
{
    const struct block *block = extent ? extent->owner : NULL;

    if (!extent || (block && (block->pins > 0 || block->kept)))
        return false;
    clearing->room += extent->size;
    if (block)
        clearing->worth = MAX(clearing->worth, arena->ops->worth(arena->policy, block));
    return true;
}

static struct clearing survey(const struct arena *arena, struct extent *middle, uint32_t size)
{
    struct clearing clearing = {middle, middle};

    if (!take_in(arena, &clearing, middle))
        return clearing;
    while (clearing.room < size && take_in(arena, &clearing, clearing.last->after))
        clearing.last = clearing.last->after;
    while (clearing.room < size && take_in(arena, &clearing, clearing.first->before))
        clearing.first = clearing.first->before;
    return clearing;
}

/* Returns the hole, or changes nothing and returns NULL if a mount is reading there. */
static struct extent *clear(struct arena *arena, const struct clearing *clearing,
                            const struct block *successor)
{
    struct extent *hole = NULL;

    for (struct extent *at = clearing->first; at != clearing->last->after; at = at->after)
        if (at->owner && !is_unused(arena, at->owner))
            return NULL;
    for (struct extent *at = clearing->first; !hole || hole->size < successor->size;
         at = hole ? hole->after : at->after) {
        struct block *block = at->owner;

        if (!block) {
            hole = at;
        } else if (!block->kept) {
            hole = evict(arena, block, successor);
        } else if (hole) {
            memmove(arena->base + hole->offset, arena->base + at->offset, block->size);
            hole = extents_slide(arena->extents, hole);
            records_update(arena->records, block);
        }
    }
    return hole;
}

/*
 * Large blocks that land at random among small ones leave gaps that no other fits. So clearing goes
 * on from where it last ended, if what lies there is nearer in worth to `best` than to a new block.
 */
static struct clearing prefer_adjoining(struct arena *arena, struct clearing best, uint32_t size)
{
    const struct block *last = arena_find(arena, &arena->last_cleared_for);

    if (!last || last->kept || !last->extent->after)
        return best;
    struct clearing adjoining = survey(arena, last->extent->after, size);
    uint64_t fresh = MAX(arena->ops->worth(arena->policy, last), best.worth);
    return adjoining.room >= size && adjoining.worth <= (best.worth + fresh) / 2 ? adjoining : best;
}

static struct extent *clear_neighbourhood(struct arena *arena, const struct block *successor)
{
    struct clearing best = {.worth = UINT64_MAX};
    struct block *victim = NULL;
    int compared = 0;

    for (int i = 0; i < CLEARINGS_TRIED && compared < CLEARINGS_COMPARED && best.worth > 0; i++) {
        victim = arena->ops->victim(arena->policy, victim);
        if (!victim)
            break;
        struct clearing clearing = survey(arena, victim->extent, successor->size);
        if (clearing.room < successor->size)
            continue;
        compared++;
        if (clearing.worth < best.worth)
            best = clearing;
    }
    if (!best.first)
        return NULL;
    if (best.worth > 0)
        best = prefer_adjoining(arena, best, successor->size);
    arena->last_cleared_for = successor->id;
    return clear(arena, &best, successor);
}

static uint64_t kept_bytes_of(const struct extent *extent)
{
    return extent->owner && ((const struct block *)extent->owner)->kept ? extent->size : 0;
}

/* A block that is still `posted` off the roster has been found claimed, and perhaps still is. */
static bool is_in_the_way(struct arena *arena, struct block *block)
{
    return block &&
           (block->pins > 0 ||
            (block->posted && !roster_view_lists(roster_own_view(arena->roster), &block->id) &&
             !is_unused(arena, block)));
}

/* The last resort, which looks through the whole arena for where the least has to be moved. */
static struct extent *clear_anywhere(struct arena *arena, const struct block *successor)
{
    struct clearing best = {0};
    struct clearing window = {extents_first(arena->extents)};
    uint64_t least_moved = UINT64_MAX;
    uint64_t moved = 0;

    for (struct extent *at = window.first; at && least_moved > successor->size; at = at->after) {
        if (is_in_the_way(arena, at->owner)) {
            window = (struct clearing){at->after};
            moved = 0;
            continue;
        }
        window.last = at;
        window.room += at->size - kept_bytes_of(at);
        moved += kept_bytes_of(at);
        for (; window.room >= successor->size; window.first = window.first->after) {
            if (moved < least_moved) {
                best = window;
                least_moved = moved;
            }
            window.room -= window.first->size - kept_bytes_of(window.first);
            moved -= kept_bytes_of(window.first);
        }
    }
    return best.first ? clear(arena, &best, successor) : NULL;
}

static struct extent *make_hole(struct arena *arena, const struct block *successor)
{
    struct block *victim = next_victim(arena, NULL);
    bool is_worthless = victim && arena->ops->worth(arena->policy, victim) == 0;

    for (int i = 0; victim && i < LONE_VICTIMS; i++) {
        struct extent *hole = evict(arena, victim, successor);
        if (hole->size >= successor->size)
            return hole;
        victim = next_victim(arena, NULL);
        if (victim && is_worthless && arena->ops->worth(arena->policy, victim) > 0)
            break;
    }
    struct extent *hole = clear_neighbourhood(arena, successor);
    return hole ? hole : clear_anywhere(arena, successor);
}

static int place(struct arena *arena, struct block *newcomer, bool may_evict)
{
    if (!may_evict && arena->usage.bytes + block_cost(newcomer->size) > arena->capacity)
        return -ENOSPC;
    newcomer->extent = extents_take(arena->extents, newcomer->size, newcomer);
    if (!newcomer->extent) {
        struct extent *hole = may_evict ? make_hole(arena, newcomer) : NULL;

        if (!hole)
            return -ENOSPC;
        newcomer->extent = extents_take_from(arena->extents, hole, newcomer->size, newcomer);
        if (!newcomer->extent)
            return -ENOMEM;
    }
    while (arena->usage.bytes + block_cost(newcomer->size) > arena->capacity) {
        struct block *victim = next_victim(arena, NULL);

        if (!victim) {
            (void)extents_give(arena->extents, newcomer->extent);
            return -ENOSPC;
        }
        (void)evict(arena, victim, newcomer);
    }
    arena->usage.bytes += block_cost(newcomer->size);
    return 0;
}

struct block *arena_new_block(const struct arena *arena, const struct block_id *id, uint32_t size)
{
    size_t sum_count = arena->records ? block_part_count(size) : 0;
    struct block *block = malloc(sizeof *block + sum_count * sizeof *block->sums);

    if (!block)
        return NULL;
    *block = (struct block){.id = *id, .size = size};
    for (size_t i = 0; i < sum_count; i++)
        atomic_init(&block->sums[i], 0);
    return block;
}

int arena_add(struct arena *arena, const struct block_id *id, uint32_t size,
              const struct want *want, struct block **out)
{
    struct block *block = arena_new_block(arena, id, size);

    if (!block)
        return -ENOMEM;
    if (arena->roster && arena->usage.bytes > arena->capacity / 2)
        sweep_marks(arena, SWEEP_FACTOR * block_cost(size));

    int rc = arena->ops->judge(arena->policy, block, want)
                 ? place(arena, block, want->motive != MOTIVE_GUESS)
                 : -ENOSPC;
    if (rc < 0) {
        free(block);
        return rc;
    }
    arena->usage.blocks++;
    block_index_add(&arena->index, block);
    records_add(arena->records, block);
    arena->ops->insert(arena->policy, block, want);
    *out = block;
    return 0;
}

void arena_note_filled(struct arena *arena, const struct block *block)
{
    arena->usage.filled_bytes += block->size;
    arena->usage.refilled_bytes += refills_note_fill(&arena->refills, &block->id, block->size);
}

void arena_note_damage(struct arena *arena, struct block *block)
{
    arena_set_kept(arena, block, false);
    arena->usage.unchecked_blocks -= block->unchecked;
    block->unchecked = false;
    block->damaged = true;
    records_note_damage(arena->records, block);
    withdraw(arena, block);
}

struct arena_usage arena_usage(const struct arena *arena)
{
    return arena->usage;
}

uint64_t arena_ahead_bytes(const struct arena *arena)
{
    return arena->ops->ahead_bytes(arena->policy);
}
