/* Finds blocks by name. Not thread-safe. */
#pragma once

#include "cache/block.h"

struct block_index {
    struct block **buckets; /* chained by `next_in_bucket` */
    size_t bucket_count;    /* a power of two. As it doubles, no block moves to a lower bucket. */
    size_t count;
};

/* With room for `expected` blocks. False if out of memory. */
bool block_index_init(struct block_index *index, size_t expected);

/* Frees its blocks too. */
void block_index_free(struct block_index *index);

/* It passes over those that are damaged. */
struct block *block_index_find(const struct block_index *index, const struct block_id *id);

void block_index_add(struct block_index *index, struct block *block);
void block_index_remove(struct block_index *index, struct block *block);
