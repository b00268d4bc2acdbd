/*
 * Weighted rendezvous hashing: each worker gets a score for each key, and the lowest ranks first. A
 * worker that joins or leaves moves only its own share. This is arithmetic alone, and is frozen:
 * mounts of every release must agree on it. docs/protocol.md has the formula.
 */
#pragma once

#include "cache/block_id.h"

struct contender {
    uint64_t id;
    uint64_t capacity_bytes; /* its weight */
};

struct rank {
    size_t index; /* among the contenders */
    double score; /* above 0 */
};

uint64_t placement_block_key(const struct block_id *block);

/* Of a directory's listing, and of look-ups in it. Its path is the first `length` bytes. */
uint64_t placement_directory_key(const char *store, const char *path, size_t length);

double placement_score(uint64_t key, const struct contender *contender);

/* The first `wanted` in rank whose score is above `after`, in order. Returns how many there are. */
size_t placement_rank(uint64_t key, const struct contender *contenders, size_t count, double after,
                      struct rank *out, size_t wanted);
