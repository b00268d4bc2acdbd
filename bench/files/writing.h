/*
 * The work of `fsbench write` on one node. A dataset stays whole or not at all: after a failure or
 * Ctrl-C on any node, each removes what it has created, and nothing else.
 */
#pragma once

#include "bench/run/trial.h"

#define WRITING_FILES_MAX 100000000 /* on one node */

struct write_plan {
    uint64_t dirs, files; /* the files are of each folder */
    uint64_t file_bytes, block_bytes;
    uint64_t threads;
    bool fsync;
};

/* Adds the phase "write". `folder` is made if only its last part is missing. */
int writing_run(struct trial *trial, const char *folder, const struct write_plan *plan, bool keeps,
                struct error *err);
