/* What a job's own files share. All of it runs on the job's thread. */
#pragma once

#include <stdatomic.h>

#include "base/bits.h"
#include "base/spool.h"
#include "client/courier.h"
#include "client/job.h"

#define JOB_ANCHORS_MAX 64

struct job {
    struct job_config config;
    struct client *client;
    pthread_t thread;
    _Atomic bool is_cancelled;
    _Atomic bool is_in_order; /* a list, until job_top_up() */
    _Atomic int64_t watched_ms;
    int64_t planned_ns; /* when it began to note its files */

    /* Under the lock while it gathers, and then the thread's. */
    struct spool paths;
    struct {
        uint64_t ino;
        char *name;
    } anchors[JOB_ANCHORS_MAX];
    size_t anchor_count;

    /* The thread's. */
    struct spool files;
    struct courier courier;
    struct job_status status;
    int64_t published_ms;
    struct job_failure failures[JOB_FAILURES_NAMED];
    size_t named_count;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    enum job_phase allowed; /* how far its owner has let it go */
    uint64_t bytes_per_s;
    struct job_status published;
};

/* job.c */

/* Shows its status, and blocks while nobody watches. -EINTR once it is cancelled. */
int job_check(struct job *job, struct error *err);

/* Shows that it is ready, and waits for job_go(). */
int job_await_go(struct job *job, struct error *err);

/* Of `path` from the node `ino`. The first few are named, and all are counted. */
void job_fail_path(struct job *job, uint64_t ino, const char *path, const char *cause);
void job_fail_worker(struct job *job, const struct peer *peer, const char *cause);
void job_forget_failures(struct job *job);

/* job_plan.c */

struct planned_file {
    struct node_copy copy;
    unsigned replicas;
};

/* Makes `files` of `paths`: each file once, in order, and counted. What it cannot is a failure. */
int job_list_files(struct job *job, struct error *err);

/* Each returns 1 with the next, or 0 at the end. `path` lasts until the next call. */
int job_next_file(struct job *job, struct planned_file *out, struct error *err);
int job_next_path(struct job *job, uint64_t *anchor, const char **path, struct error *err);

/* job_load.c */

int job_load(struct job *job, struct error *err);

/* job_release.c */

int job_unpin(struct job *job, struct error *err);
int job_free(struct job *job, struct error *err);

/* Waits until what the courier's workers have done would outlast a crash. A load leaves a lost one
 * to its next survey. */
void job_settle(struct job *job);

/* Has the courier's workers release the pins under the paths that have not been named since it
 * was drawn. */
int job_unpin_older(struct job *job, struct error *err);

/* Has every worker release the pins that only `ticket` has made, even if the job is cancelled. */
void job_unpin_ticket(struct job *job, uint64_t ticket);
