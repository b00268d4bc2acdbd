/*
 * A block's parts are summed as they arrive, by the thread that brings them: after their readers
 * have been answered, and while they are still in the processor's cache.
 */
#include "cache/cache_state.h"
#include "cache/checksum.h"

/* Returns whether that completes the block. */
static bool sum_parts(const struct cache *cache, struct block *block, uint32_t from, uint32_t to)
{
    const uint8_t *data = cache_data(cache, block);

    for (uint32_t at = from - from % CHECKSUM_PART_BYTES, end;
         at < block->size && (end = checksum_part_end(at, block->size)) <= to; at = end)
        atomic_store_explicit(&block->sums[at / CHECKSUM_PART_BYTES],
                              checksum_of_part(data + at, end - at), memory_order_release);
    return to == block->size;
}

static uint64_t sum_of_whole(const struct block *block)
{
    uint64_t sum = checksum_begin(&block->id, 0, block->size);

    for (uint32_t part = 0; part < block_part_count(block->size); part++)
        sum = checksum_add(sum, block->sums[part]);
    return sum;
}

void cache_sum_arrivals(struct cache *cache, struct block *block, uint32_t from, uint32_t to)
{
    if (cache->records && sum_parts(cache, block, from, to))
        records_note_whole(cache->records, block, sum_of_whole(block));
}

bool cache_passes_check(struct cache *cache, struct block *block)
{
    return sum_parts(cache, block, 0, block->size) &&
           sum_of_whole(block) == records_at(cache->records, block->record)->checksum;
}

static void discard(struct cache *cache, struct block *block)
{
    cache_lock(cache);
    bool was_kept = block->kept;
    cache->damaged_blocks += !block->damaged;
    arena_note_damage(cache->arena, block);
    cache_unlock(cache);
    if (was_kept && cache->lost_kept)
        cache->lost_kept(cache->owner);
}

/*
 * The sum of the bytes from `at` to `end` of one part, or 0 if the part has changed since it
 * arrived. They are summed before the part is, so a change at any moment shows here or at the
 * reader.
 */
static uint64_t sum_within_part(const struct cache *cache, const struct block *block, uint32_t at,
                                uint32_t end, bool looks_again)
{
    const uint8_t *data = cache_data(cache, block);
    uint32_t part_start = at - at % CHECKSUM_PART_BYTES;
    uint32_t part_size = checksum_part_end(at, block->size) - part_start;
    uint64_t kept_sum = cache->records ? block->sums[at / CHECKSUM_PART_BYTES] : 0;
    bool is_all = end - at == part_size;

    if (kept_sum != 0 && is_all && !looks_again)
        return kept_sum;
    uint64_t sum = checksum_of_part(data + at, end - at);
    if (kept_sum != 0 &&
        kept_sum != (is_all ? sum : checksum_of_part(data + part_start, part_size)))
        return 0;
    return sum;
}

uint64_t cache_checksum(struct cache *cache, struct block *block, uint32_t offset, uint32_t length,
                        bool looks_again)
{
    uint64_t sum = checksum_begin(&block->id, offset, length);

    for (uint32_t at = offset, end; at < offset + length; at = end) {
        end = checksum_part_end(at, offset + length);
        uint64_t part = sum_within_part(cache, block, at, end, looks_again);
        if (part == 0) {
            discard(cache, block);
            return 0;
        }
        sum = checksum_add(sum, part);
    }
    return sum;
}
