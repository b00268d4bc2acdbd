/* What a user orders for a block, whatever the policy would do: to keep it, or to drop it. */
#include <assert.h>

#include "base/array.h"
#include "cache/cache_state.h"

/* What kept blocks must leave to readers: the larger of these. */
#define READERS_SHARE 10
#define READERS_BYTES_MIN (2 * BLOCK_BYTES)

uint64_t cache_keepable_bytes(const struct cache *cache)
{
    return cache->capacity -
           MIN(MAX(cache->capacity / READERS_SHARE, READERS_BYTES_MIN), cache->capacity);
}

int cache_keep(struct cache *cache, struct block *block)
{
    cache_lock(cache);
    assert(block->pins > 0 && block->filled == block->size);
    bool fits = block->kept || arena_usage(cache->arena).kept_bytes + block_cost(block->size) <=
                                   cache_keepable_bytes(cache);
    if (fits && !block->damaged)
        arena_set_kept(cache->arena, block, true);
    cache_unlock(cache);
    return fits ? 0 : -ENOSPC;
}

void cache_release(struct cache *cache, const struct block_id *id)
{
    cache_lock(cache);
    struct block *block = arena_find(cache->arena, id);
    if (block)
        arena_set_kept(cache->arena, block, false);
    cache_unlock(cache);
}

bool cache_keeps(struct cache *cache, const struct block_id *id)
{
    cache_lock(cache);
    const struct block *block = arena_find(cache->arena, id);
    bool is_kept = block && block->kept;
    cache_unlock(cache);
    return is_kept;
}

void cache_drop_unpinned(struct cache *cache, struct block *block)
{
    if (block->pins > 0 || arena_try_drop(cache->arena, block) || block->damaged)
        return;
    struct block_id *ids = array_make_room(cache->stragglers, cache->straggler_count,
                                           &cache->straggler_room, sizeof *ids);
    if (!ids)
        return; /* then it stays until it is evicted */
    cache->stragglers = ids;
    cache->stragglers[cache->straggler_count++] = block->id;
}

void cache_drop_stragglers(struct cache *cache)
{
    for (size_t i = cache->straggler_count; i-- > 0;) {
        struct block *block = arena_find(cache->arena, &cache->stragglers[i]);

        if (!block || !block->doomed || block->pins > 0 || arena_try_drop(cache->arena, block))
            cache->stragglers[i] = cache->stragglers[--cache->straggler_count];
    }
}

int cache_drop(struct cache *cache, const struct block_id *id)
{
    cache_lock(cache);
    cache_drop_stragglers(cache);
    struct block *block = arena_find(cache->arena, id);
    int rc = !block || block->doomed ? -ENOENT : block->kept ? -EPERM : 0;
    if (rc == 0) {
        arena_doom(cache->arena, block);
        cache_drop_unpinned(cache, block);
    }
    cache_unlock(cache);
    return rc;
}
