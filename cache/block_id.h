/* The names of blocks. A name stands for the same bytes for ever, so nothing is invalidated. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/file_ref.h"
#include "base/util.h"

struct file_key {
    uint8_t bytes[16];
};

struct block_id {
    struct file_key file;
    uint32_t index;
};

/* XXH3-128 of every field and the block size. Frozen: workers and releases must agree on it. */
struct file_key file_key_of(const struct file_ref *file);

static inline struct block_id block_id_at(struct file_key file, uint64_t offset)
{
    return (struct block_id){file, (uint32_t)(offset / BLOCK_BYTES)};
}

static inline uint64_t block_start(const struct block_id *id)
{
    return id->index * BLOCK_BYTES;
}

static inline uint32_t block_size(const struct block_id *id, uint64_t file_size)
{
    return (uint32_t)MIN(BLOCK_BYTES, file_size - block_start(id));
}

static inline bool file_key_equal(struct file_key a, struct file_key b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static inline bool block_id_equal(const struct block_id *a, const struct block_id *b)
{
    return a->index == b->index && file_key_equal(a->file, b->file);
}

/* For tables in memory only. */
static inline uint64_t block_id_hash(const struct block_id *id)
{
    uint64_t word;

    memcpy(&word, id->file.bytes, sizeof word);
    return word + id->index * UINT64_C(0x9e3779b97f4a7c15);
}
