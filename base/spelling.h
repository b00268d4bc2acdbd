/* Finds the known name that a typed one is, or is nearest to. Case, and _ for -, do not matter. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SPELLING_LENGTH_MAX 63 /* more is cut, and no known name is as long */

struct spelling {
    char typed[SPELLING_LENGTH_MAX + 1]; /* in lower case and with hyphens, as known names are */
    const char *nearest;                 /* so far, or NULL */
    size_t distance;                     /* to that, in edits */
};

struct spelling spelling_of(const char *typed, size_t length);

/* Returns whether `known` is nearer than all before it, and then borrows it. */
bool spelling_offer(struct spelling *spelling, const char *known);

/* Whether the nearest name is likely to be the one that was meant. */
bool spelling_is_near(const struct spelling *spelling);
