/*
 * Deals out every block of a set of files once. A thread keeps to one file, from front to back, so
 * that read-ahead sees a stream. When no file is left to begin, a thread that is free takes the far
 * half of the longest stretch that another has still to do.
 */
#pragma once

#include "bench/files/fileset.h"

/* A shorter stretch is not worth a new stream, so nothing under twice this is split. */
#define DEALER_PIECE_BYTES_MIN (4 * MIB)

struct block_of_file {
    const struct listed_file *file;
    uint64_t offset;
    size_t size; /* 0 only for an empty file */
};

struct deal {
    const struct fileset *set;
    unsigned threads;
    size_t block_bytes;
    bool is_shuffled;
    uint64_t seed; /* if it is shuffled */
    size_t first;  /* the file to begin with, if it is not */
    /* On the thread numbered `lane`. Returning false ends the deal, as Ctrl-C does. */
    bool (*take)(void *arg, unsigned lane, struct block_of_file block);
    void *arg;
    void (*tick)(void *arg); /* optional, as a team's is */
};

/* Returns when every thread has ended. Fails only if they cannot be started. */
int dealer_run(const struct deal *deal, struct error *err);
