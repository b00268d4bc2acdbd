/* The work of `fsbench read` on one node: one pass over the files, or as many as fit a time. */
#pragma once

#include "bench/files/fileset.h"
#include "bench/files/order.h"

struct read_choices {
    uint64_t threads;
    enum order order;
    uint64_t block_bytes;
    int64_t duration_ms, warmup_ms; /* 0 for none */
    uint64_t reads;                 /* in random order with no duration: at most so many */
    uint64_t seed;
    enum scope scope;
    bool verify, direct, keep_page_cache;
};

/* Adds the phase "read". A warm-up is added too, if the run ends in it. */
int passes_run(struct trial *trial, const char *folder, const struct read_choices *choices,
               struct error *err);
