/* One timed pass over the files, directly or through a mount. */
#pragma once

#include "bench/cloud.h"
#include "bench/histogram.h"

/* What was first read of a file, which later passes must agree with. Starts zeroed. */
struct fingerprint {
    uint64_t hash;
    bool known;
};

struct pass {
    const char *label;
    const struct cloud *cloud;
    const char *mount_point; /* NULL to read the cloud directly */
    unsigned threads;
    struct fingerprint *fingerprints; /* one for each of the cloud's files */
};

struct pass_result {
    uint64_t files;
    uint64_t bytes;
    double seconds;
    struct histogram file_ns; /* from a file's open or request to its last byte */
    uint64_t errors;          /* files that failed, or that differ from their fingerprint */
    uint64_t mismatches;      /* the latter */
    struct error first_error;
};

/* Fails only if it cannot run at all. An interrupt ends it early, with what it has measured. */
int pass_run(const struct pass *pass, struct pass_result *out, struct error *err);

/*
 * Opens each file, which looks its name up, and has the kernel drop its pages. Without a mount
 * point that is done to the files of directory sources.
 */
int pass_drop_page_cache(const struct cloud *cloud, const char *mount_point, struct error *err);

/* Writes the files' paths in the mount to `list`, one a line; with `whole_only`, not those of which
 * only the start is read. */
int pass_write_list(const struct cloud *cloud, const char *mount_point, bool whole_only,
                    const char *list, struct error *err);
