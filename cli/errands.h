/*
 * One command's jobs: one in each mount that its paths lie in, steered as one. A path is handed
 * over as an open directory of its mount and the rest of its text, which the daemon follows itself.
 * So a list of millions costs few system calls, and what no longer exists can still be named.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "client/job.h"
#include "fs/control.h"

#define ERRAND_MOUNTS_MAX 16

struct errand_mount {
    dev_t device;
    int fd;
    char *name;
    uint64_t job;
    struct job_status status;
};

/* The caller fills in the first part, and zeroes the rest. */
struct errands {
    enum job_kind kind;
    bool is_list;
    const struct keyring *keys; /* of a user who is not the mounts' own, or NULL */

    struct errand_mount mounts[ERRAND_MOUNTS_MAX];
    size_t count;
    json_t *strays; /* the first of the paths that lead to no mount, as failures */
    uint64_t stray_count;

    /* Paths that are not yet handed over, all from one anchor. */
    struct errand_mount *anchor_mount; /* NULL if there is no anchor */
    int anchor;
    char anchor_name[PATH_MAX];
    struct writer paths;
    uint16_t path_count;
};

/* A path that leads to no mount is no error, but one of the failures. */
int errands_add(struct errands *errands, const char *given, struct error *err);

/* Has every job take the step, and gives their sum within a moment. They share the rate. */
int errands_step(struct errands *errands, enum control_step step, uint64_t bytes_per_s,
                 struct job_status *sum, struct error *err);

/* An array of the first few failures, once the jobs have ended. The caller owns it. */
json_t *errands_failures(struct errands *errands);

/* Cancels what is still running. */
void errands_close(struct errands *errands);
