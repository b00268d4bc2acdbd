/* A result that somebody has saved. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct saved {
    const char *path;
    json_t *result;
    json_t *phases; /* the result's, by name */
};

/* Takes any encoding that base/text.h does. Every phase then has a name of its own, a "figure" that
 * it holds, and "runs" with at least one value of that. saved_free() follows in any case. */
int saved_load(const char *path, struct saved *saved, struct error *err);
void saved_free(struct saved *saved);

/* Whether a phase did all its work, and without an error. */
bool saved_phase_is_sound(const json_t *phase);
