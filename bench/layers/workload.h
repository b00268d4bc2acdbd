/* Timed reads of a set of files, through a directory or anything else that can read them. */
#pragma once

#include "bench/files/order.h"
#include "bench/run/histogram.h"
#include "bench/snapshot.h"

/* Where the bytes come from. Any thread; each returns a negative errno on failure. */
struct medium {
    int64_t (*open)(struct medium *medium, size_t node);
    ssize_t (*read)(struct medium *medium, int64_t file, void *buffer, size_t size,
                    uint64_t offset);
    void (*close)(struct medium *medium, int64_t file);
    bool has_descriptors; /* `open` gives one, so its files have a page cache */
};

/* The files of `tree`, as they are found under another directory. */
struct folder_medium {
    struct medium medium;
    const struct snapshot *tree;
    int folder;
};

int folder_medium_open(struct folder_medium *out, const struct snapshot *tree, const char *folder,
                       struct error *err);
void folder_medium_close(struct folder_medium *medium);

struct workload {
    const struct snapshot *tree;
    enum order order;
    unsigned threads;
    size_t read_bytes;
    uint64_t random_reads; /* how many, for ORDER_RANDOM */
    bool hashes;           /* add up a checksum, which slows the reads */
};

struct workload_result {
    uint64_t operations; /* files, or random reads */
    uint64_t bytes;
    double seconds;
    uint64_t checksum; /* the same for the same workload on the same bytes */
    struct histogram operation_ns;
};

/* The first failed read ends it. */
int workload_run(const struct workload *workload, struct medium *medium,
                 struct workload_result *out, struct error *err);

/* How much of the files, which are this user's, is in the kernel's page cache. */
int workload_cached_bytes(const struct snapshot *tree, struct medium *medium, uint64_t *out,
                          struct error *err);

/* Has the kernel drop the files' pages. */
int workload_drop_page_cache(const struct snapshot *tree, struct medium *medium, struct error *err);
