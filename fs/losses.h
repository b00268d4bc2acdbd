/*
 * Tells the kernel which of the inodes that it may hold from earlier processes are no more. With
 * its attributes dropped, an inode is asked about at its next use; that is ESTALE, on which the
 * kernel looks the whole path up again.
 */
#pragma once

#include "base/thread.h"
#include "cache/namespace.h"

struct fs;

/* Starts zeroed. */
struct losses {
    struct fs *fs;
    uint64_t reported; /* of the namespace's next lost inodes */
    struct task task;
};

/* In an heir, before its first request. What would take long is left to the mount's chores. */
void losses_report(struct fs *fs);
