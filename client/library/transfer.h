/* Carries out a set of reads, many at once, on the thread that calls it. */
#pragma once

#include "client/library/internal.h"

/* More reads than this wait for others to end. */
#define TRANSFER_READS_AT_ONCE 256U

/* A read, as it was when it was accepted. */
struct order {
    const struct warmfs_file *file; /* or else `path` */
    const char *path;
    void *buffer;
    uint64_t size, offset;
    struct tract *tract; /* held, or NULL. The transfer lets go of it. */
    int64_t *result;
};

/* Room for one read that is under way. */
struct slot {
    struct transfer *transfer;
    const struct order *order;
    struct search search; /* its error is also that of the pieces, under the transfer's lock */
    bool is_reading;
    unsigned pieces; /* under way; under the lock */
    bool has_sent_all;
    STAILQ_ENTRY(slot) link;
};

struct transfer_plan {
    struct warmfs *fs;
    const struct order *orders;
    size_t count;
    struct slot *slots; /* as many as orders, or TRANSFER_READS_AT_ONCE if that is fewer */
};

/* Returns once nothing is under way: 0, or the error of the earliest order that has failed. */
int transfer_run(const struct transfer_plan *plan, struct error *err);
