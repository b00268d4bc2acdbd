/*
 * What a process has read from files, for its heir. The files may be gone or half edited by then,
 * or may have been pipes, and a restart must not depend on them.
 */
#pragma once

#include <limits.h>

#include "base/estate.h"
#include "transport/keyring.h"
#include "ufs/source.h"

/* It owns nothing. */
struct bequest {
    char *working_dir; /* PATH_MAX bytes */
    struct strings *source_flags;
    struct sources *sources;
    struct keyring **keys; /* which may be NULL */
    bool *writes;
};

int bequest_leave(const struct bequest *bequest, struct estate *estate, struct error *err);

/* Replaces the flags, and fills the rest. On failure too, they need freeing. */
int bequest_take(const struct bequest *bequest, struct estate *estate, struct error *err);
