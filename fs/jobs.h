/* A mount's loads, pins, unpins and frees, and the control questions that steer them. */
#pragma once

#include "base/bytes.h"
#include "fs/gateway.h"

struct fs;
struct jobs;

int jobs_start(struct fs *fs, struct jobs **out, struct error *err);

/*
 * While the mount still answers: cancels every job, and gives pins a moment to be taken back. From
 * then on none touches the kernel's pages. NULL is allowed.
 */
void jobs_stop(struct jobs *jobs);

/* Once no more requests come, and the client has stopped. NULL is allowed. */
void jobs_free(struct jobs *jobs);

/* `command` is the ioctl of one of the CONTROL_JOB questions. It never waits. */
void jobs_answer(struct jobs *jobs, fuse_req_t request, fuse_ino_t ino, unsigned command,
                 bool is_trusted, const struct reader *fields);
