/* The process's recent failures with their causes, for `warmfs errors`. Any thread. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

#define FAILURES_MAX 256 /* the one that was seen longest ago makes room */

struct failure {
    const char *op;   /* a constant: "read", "lookup", "fetch", "connect" */
    const char *path; /* in a mount, from its top: "/a/b". Else a URL, an address, or "" */
    uint64_t ino; /* in a mount, of the file or else its directory: who may read it may see this.
                     With 0, only those who may trace see it. */
    pid_t pid;    /* of the last process that met it, or 0 */
    int code;     /* the negative errno that the asker got */
    const char *cause;
    const char *process; /* that process's name, or on a worker the mount's address. May be NULL. */
    bool names_others;   /* the cause may name other files, so only those who may trace see it */

    /* failures_note() sets these. The same op, path and code count as one, with the last cause. */
    uint64_t count;
    int64_t first_ns, last_ns; /* since 1970 */
};

/* Copies it. It does not log. */
void failures_note(const struct failure *failure);

/* The oldest first, with no lock held. Returns how many have had to make room. */
int64_t failures_visit(void (*visit)(void *arg, const struct failure *failure), void *arg);
