/*
 * Tells a cache that is too small from one that is cold: it counts the bytes that come in again
 * after an eviction. It follows a sample of the blocks, drawn by name and in proportion to size, so
 * each MiB of its record is enough for a dataset of 40 times the cache. Blocks of a thousandth of
 * the cache or more are all followed. Not thread-safe.
 */
#pragma once

#include "cache/block_id.h"
#include "cache/history.h"

struct refills {
    struct history evicted;
    uint64_t entries;     /* that it is given at the first eviction */
    uint64_t grain_bytes; /* what a sampled block stands for, unless it is larger */
};

struct refills refills_for(uint64_t capacity);
void refills_free(struct refills *refills);

void refills_note_eviction(struct refills *refills, const struct block_id *id, uint32_t size);

/* Returns how many refilled bytes this fill stands for. */
uint64_t refills_note_fill(struct refills *refills, const struct block_id *id, uint32_t size);
