/*
 * Keeps a mount served. The supervisor holds the estate, and with it the connection to the kernel,
 * and starts an heir whenever the serving process dies or hangs. It has one thread, and uses none
 * of LMDB, verbs, curl and libfuse.
 */
#pragma once

#include "fs/succession.h"

/* A process that fails by itself within so long of its start has crashed at once. */
#define SUPERVISOR_SETTLED_MS 10000
/* After so many of those in a row, the requests in flight fail, as one of them may be the cause. */
#define SUPERVISOR_SUSPICIOUS_CRASHES 3
#define SUPERVISOR_CRASHES_MAX 5

#define SUPERVISOR_IN_WARD (-1)

struct supervisor_config {
    struct succession *succession;
    const char *mount_point;
    int64_t hang_ms;              /* or FOREVER_MS */
    void (*serving)(void *owner); /* once, when the first process serves */
    void *owner;
};

/*
 * Forks the first serving process, in which it returns SUPERVISOR_IN_WARD. Call it before there are
 * threads. The supervisor returns when the mount has ended, with an exit status, and sets `err` if
 * there is a failure that no serving process has reported.
 */
int supervisor_run(const struct supervisor_config *config, struct error *err);
