/* One timed pass over the files, directly or through a mount. */
#pragma once

#include "bench/cloud/cloud.h"
#include "bench/own_mount.h"

/* What was first read of a file, which later passes must agree with. Starts zeroed. */
struct fingerprint {
    uint64_t hash;
    bool known;
};

struct pass {
    struct trial *trial;
    const char *name;
    const struct cloud *cloud;
    struct share share;
    const struct own_mount *mount; /* NULL to read the cloud directly */
    unsigned threads;
    struct fingerprint *fingerprints; /* one for each file of the share */
};

/*
 * Meets the other nodes, and gives a phase whose operation is a file, from its open or request to
 * its last byte. Fails only if it cannot run at all. An interrupt ends it early.
 */
int pass_run(const struct pass *pass, json_t **phase, struct error *err);

/*
 * Opens each file, which looks its name up, and has the kernel drop its pages. Without a mount
 * that is done to the files of directory sources.
 */
int pass_drop_page_cache(const struct pass *pass, struct error *err);
