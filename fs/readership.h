/*
 * How many different files have been read in the last second, in fixed memory. It is nearly always
 * exact up to a hundred, and within 3% up to 200,000. Any thread.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define READERSHIP_CELLS 32768

/* Starts zeroed. */
struct readership {
    _Atomic int64_t counts_until_ns[READERSHIP_CELLS]; /* by the hash of an inode */
};

void readership_note(struct readership *readership, uint64_t ino, int64_t now_ns);
uint64_t readership_count(const struct readership *readership, int64_t now_ns);
