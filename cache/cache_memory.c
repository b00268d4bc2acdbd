/* A cache's beginning and end, and the memory that it lies in. */
#include <assert.h>
#include <stdlib.h>

#include "base/log.h"
#include "cache/cache_state.h"

static int open_vault(struct cache *cache, const struct cache_config *config, struct error *err)
{
    const struct vault_config vault = {config->file, config->estate, cache->capacity};

    if (vault_open(&cache->vault, &vault, err) < 0)
        return err->code;
    cache->region = cache->vault.region;
    cache->region.size = cache->vault.shape.records_offset;
    return 0;
}

static int get_memory(struct cache *cache, const struct cache_config *config, struct error *err)
{
    uint64_t bytes = cache->capacity + (config->shareable ? roster_bytes(cache->capacity) : 0);

    if (config->file || config->estate) {
        int rc = open_vault(cache, config, err);

        if (rc != -EFBIG || config->file || config->shareable)
            return rc;
        log_warn("the cache will not outlast a restart: %s", err->text);
    }
    return region_create(&cache->region, "warmfs-arena", bytes, config->shareable, err);
}

static int furnish(struct cache *cache, const struct cache_config *config, struct error *err)
{
    struct arena_config arena = {cache->region.base, cache->vault.label ? VAULT_LABEL_BYTES : 0,
                                 cache->capacity, config->policy};
    uint64_t end = arena.start + arena.capacity;

    if (cache->region.size > end &&
        !(arena.roster = cache->roster = roster_create(&cache->region, end)))
        return error_no_memory(err);
    if (cache->region.fd >= 0 && runway_start(&cache->region, end, &cache->runway, err) < 0)
        return err->code;
    if (config->reserve_bytes > 0)
        region_commit(&cache->region, 0, MIN(arena.start + config->reserve_bytes, end));
    if (cache->vault.label)
        return cache_recover(cache, &arena, err) < 0 ? err->code : cache_start_checkers(cache, err);
    cache->arena = arena_create(&arena);
    return cache->arena ? 0 : error_no_memory(err);
}

int cache_create(const struct cache_config *config, struct cache **out, struct error *err)
{
    struct cache *cache = calloc(1, sizeof *cache);

    if (!cache)
        return error_no_memory(err);
    cache->capacity = round_down(config->bytes, 64 * KIB); /* whole pages on every machine */
    assert(cache->capacity >= BLOCK_BYTES);
    cache->checks_lazily = config->checks_lazily;
    cache->lost_kept = config->lost_kept;
    cache->owner = config->owner;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->check_wanted, NULL);
    STAILQ_INIT(&cache->parked);
    STAILQ_INIT(&cache->to_check);

    int rc = get_memory(cache, config, err);
    if (rc == 0)
        rc = furnish(cache, config, err);
    if (rc < 0) {
        cache_destroy(cache);
        return rc;
    }
    *out = cache;
    return 0;
}

void cache_destroy(struct cache *cache)
{
    if (!cache)
        return;
    assert(STAILQ_EMPTY(&cache->parked));
    cache_stop(cache);
    cache_lock(cache);
    cache_end_holds(cache);
    cache_unlock(cache);
    assert(cache->busy_blocks == 0);
    runway_stop(cache->runway);
    arena_destroy(cache->arena);
    roster_destroy(cache->roster);
    if (cache->vault.label)
        vault_close(&cache->vault);
    else
        region_destroy(&cache->region);
    free(cache->holds);
    free(cache->stragglers);
    free(cache);
}

const struct region *cache_region(const struct cache *cache)
{
    return &cache->region;
}

const struct roster_view *cache_roster(const struct cache *cache)
{
    return cache->roster ? roster_own_view(cache->roster) : NULL;
}
