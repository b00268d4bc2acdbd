#include "cache/block_index.h"

#include <stdlib.h>

#define BUCKETS_MIN 1024

bool block_index_init(struct block_index *index, size_t expected)
{
    size_t count = BUCKETS_MIN;

    while (count < expected)
        count *= 2;
    *index = (struct block_index){calloc(count, sizeof(struct block *)), count};
    return index->buckets;
}

void block_index_free(struct block_index *index)
{
    for (size_t i = 0; index->buckets && i < index->bucket_count; i++) {
        for (struct block *block = index->buckets[i], *next; block; block = next) {
            next = block->next_in_bucket;
            free(block);
        }
    }
    free(index->buckets);
}

static struct block **bucket_of(const struct block_index *index, const struct block_id *id)
{
    return &index->buckets[block_id_hash(id) & (index->bucket_count - 1)];
}

static void link_in_bucket(struct block_index *index, struct block *block)
{
    struct block **bucket = bucket_of(index, &block->id);

    block->next_in_bucket = *bucket;
    *bucket = block;
}

/* Without memory the chains get longer, and nothing else changes. */
static void double_buckets(struct block_index *index)
{
    struct block **old = index->buckets;
    size_t old_count = index->bucket_count;
    struct block **doubled = calloc(2 * old_count, sizeof(struct block *));

    if (!doubled)
        return;
    index->buckets = doubled;
    index->bucket_count = 2 * old_count;
    for (size_t i = 0; i < old_count; i++) {
        for (struct block *block = old[i], *next; block; block = next) {
            next = block->next_in_bucket;
            link_in_bucket(index, block);
        }
    }
    free(old);
}

struct block *block_index_find(const struct block_index *index, const struct block_id *id)
{
    struct block *block = *bucket_of(index, id);

    while (block && (!block_id_equal(&block->id, id) || block->damaged))
        block = block->next_in_bucket;
    return block;
}

void block_index_add(struct block_index *index, struct block *block)
{
    if (++index->count > index->bucket_count)
        double_buckets(index);
    link_in_bucket(index, block);
}

void block_index_remove(struct block_index *index, struct block *block)
{
    struct block **link = bucket_of(index, &block->id);

    while (*link != block)
        link = &(*link)->next_in_bucket;
    *link = block->next_in_bucket;
    index->count--;
}
