/*
 * Reads from a server that sends a file only whole. All the reads of one file that lie ahead share
 * one GET, which waits for a while where the last of them ends. So a sequential reader costs the
 * file's bytes once, and not once for each block.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "ufs/quarry.h"
#include "ufs/ufs.h"

/* Of one under-store. Starts zeroed. */
struct convoys {
    pthread_mutex_t lock; /* also over what each convoy shares with those who join it */
    LIST_HEAD(, convoy) all;
    unsigned count;
};

/* Takes the read if a convoy for its file has not yet passed it. */
bool convoy_join(struct ufs *ufs, struct ufs_read *read);

/* Takes the read, which has its bytes before `next`, into a convoy: a new one if need be. */
void convoy_take(const struct quarry *quarry, struct ufs_read *read, uint64_t next);
