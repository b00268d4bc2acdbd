/* A medium that reads through libwarmfs, by its public functions alone. */
#pragma once

#include "base/options.h"
#include "bench/layers/workload.h"

struct warmfs;

struct library_medium {
    struct medium medium;
    const struct snapshot *tree;
    struct warmfs *fs;
};

/* `source` shows `tree`, and `flags` are those of warmfs mount. */
int library_medium_open(struct library_medium *out, const char *source, const struct strings *flags,
                        const struct snapshot *tree, struct error *err);

/* What its embedded worker has fetched so far. */
uint64_t library_medium_origin_bytes(const struct library_medium *medium);

/* Does nothing to a zeroed one. */
void library_medium_close(struct library_medium *medium);
