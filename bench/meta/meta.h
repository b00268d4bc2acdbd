/* fsbench meta on one node: a phase for each operation on names. */
#pragma once

#include "bench/run/trial.h"

struct meta_settings {
    const char *path;
    uint64_t files, folders, threads;
    bool read_only;
    bool cached;    /* a stat may be answered by the kernel alone */
    bool neighbour; /* stat, open and list the next node's files */
};

int meta_run(const struct meta_settings *settings, struct trial *trial, struct error *err);
