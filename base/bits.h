/* A set of small numbers, at a bit each up to the highest. It starts zeroed. One thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct bits {
    uint64_t *words;
    uint64_t word_count;
    bool failed; /* out of memory, so a number is lacking; it stays set until bits_clear() */
};

/* Returns whether it is new. */
bool bits_add(struct bits *bits, uint64_t number);
void bits_remove(struct bits *bits, uint64_t number);
bool bits_has(const struct bits *bits, uint64_t number);

/* Empties it, and frees its memory. */
void bits_clear(struct bits *bits);
