/* A random order that is computed and never stored, so that it can cover billions of blocks. */
#pragma once

#include <stdint.h>

/* As `place` runs from 0 to below `count`, so does the result, in the order that `seed` names. */
uint64_t shuffle_at(uint64_t seed, uint64_t count, uint64_t place);

/* Another seed for each `number`. */
uint64_t shuffle_seed(uint64_t seed, uint64_t number);
