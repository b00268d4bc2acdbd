/*
 * The names that come up most in a stream, in fixed memory. Once there are too many, a rare one
 * makes room, and what was counted for it is lost. So no figure is ever too high.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RANKING_SETS 512
#define RANKING_WAYS 8

struct ranked {
    char *name; /* NULL if the place is free */
    uint64_t hash;
    uint64_t count, bytes;
    uint64_t weight; /* its count, and that of those whose place it has taken */
};

/* Starts zeroed. */
struct ranking {
    struct ranked sets[RANKING_SETS][RANKING_WAYS];
};

/* Without memory, it is not counted. */
void ranking_add(struct ranking *ranking, const char *name, uint64_t bytes);

/* Finds up to `room`, by their counts and from the top. Returns how many. */
size_t ranking_top(const struct ranking *ranking, const struct ranked **top, size_t room);

void ranking_clear(struct ranking *ranking);
