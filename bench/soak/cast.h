/*
 * The workers and mounts of a soak. Each kind comes twice: one is hit by faults, and the other is
 * steady, so that a leak has the whole run to show.
 */
#pragma once

#include "bench/origin/origin.h"

#define CAST_ROLES 8
#define CAST_WORKERS 2 /* they come first */

struct role {
    const char *name;
    bool is_worker;
    bool is_hit;
    /* The rest is of a mount. */
    bool writes;
    bool falls_back;       /* on the origin */
    unsigned workers;      /* a bit for each that it uses; none for an embedded one */
    const char *transport; /* to those, unless the user has chosen */
};

extern const struct role cast_own[CAST_ROLES];
extern const struct origin_pace cast_origin_pace;

/* The only role with --workers. */
extern const struct role cast_guest;
