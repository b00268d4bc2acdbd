#include "bench/files/shuffle.h"

#include <xxhash.h>

#define ROUNDS 4

uint64_t shuffle_seed(uint64_t seed, uint64_t number)
{
    return XXH3_64bits_withSeed(&number, sizeof number, seed);
}

/* A Feistel network permutes the next power of four, and is applied until it lands in range. */
uint64_t shuffle_at(uint64_t seed, uint64_t count, uint64_t place)
{
    unsigned half_bits = (65 - (unsigned)__builtin_clzll(count | 1)) / 2;
    uint64_t mask = (UINT64_C(1) << half_bits) - 1;

    do {
        uint64_t left = place >> half_bits;
        uint64_t right = place & mask;

        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (shuffle_seed(seed, right * ROUNDS + round) & mask);

            left = right;
            right = mixed;
        }
        place = left << half_bits | right;
    } while (place >= count);
    return place;
}
