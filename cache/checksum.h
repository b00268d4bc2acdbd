/*
 * The checksum of a range of a block: XXH3-64 of the block's name and the range's place, chained
 * with that of each part. Parts end at multiples of CHECKSUM_PART_BYTES, so a worker that has kept
 * their sums since it fetched them can give a range's without reading it again. It is part of the
 * wire format and of the arena's. No sum is 0, which stands for none.
 */
#pragma once

#include "cache/block_id.h"

#define CHECKSUM_PART_BYTES ((uint32_t)(64 * KIB))

uint64_t checksum_of_part(const void *bytes, size_t size);

/* `offset` is in the block. */
uint64_t checksum_begin(const struct block_id *id, uint32_t offset, uint32_t length);
uint64_t checksum_add(uint64_t sum, uint64_t part);

/* Those three together. `bytes` are the range's. */
uint64_t checksum_of_range(const struct block_id *id, uint32_t offset, const void *bytes,
                           uint32_t length);

/* Where the part that holds `offset` ends, in a range that ends at `end`. */
static inline uint32_t checksum_part_end(uint32_t offset, uint32_t end)
{
    return MIN(offset - offset % CHECKSUM_PART_BYTES + CHECKSUM_PART_BYTES, end);
}
