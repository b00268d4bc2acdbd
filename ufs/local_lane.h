/*
 * The threads of one directory. A call into a hung filesystem cannot be cancelled, so a job that
 * makes no progress is given up instead: it ends with an error, and its thread is left behind to
 * return when it may. Whatever a job's requester owns is therefore touched only under a hold.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"
#include "ufs/origin_meter.h"

#define LANE_JOBS_MAX 65536U

struct lane;

/* The first member of a block from malloc(), which the lane frees. Starts zeroed. */
struct lane_job {
    /* May block for ever. Outside a hold it may use only its own block and the lane's context. */
    int (*run)(struct lane_job *job, const void *context, struct error *err);
    /* Called exactly once, on any thread and never during a hold, but perhaps during run(). */
    void (*end)(struct lane_job *job, const struct error *outcome);

    int64_t began_ns; /* for run() and end(): when a thread took it, or else 0 */

    /* The lane's own. */
    struct lane *lane;
    struct lane_waiter *waiter;
    TAILQ_ENTRY(lane_job) link;
    int64_t progress_ms;
    int64_t queued_ns; /* 0 unless it found every thread busy */
    bool has_progressed;
    unsigned users;
    bool held;
    bool given_up;
};

struct lane_config {
    unsigned max_threads;
    int64_t deadline_ms; /* how long a job may go without progress */
    void *context;       /* the lane's, even if it fails to start */
    void (*free_context)(void *context);
    struct origin_meter *meter; /* optional; it lasts until lane_stop() has returned */
};

int lane_start(const struct lane_config *config, struct lane **out, struct error *err);

/* Ends every job, now and later, with -ECANCELED. Waits for holds and ends, never for run(). */
void lane_stop(struct lane *lane);

/* Stops it. The last thread that was left behind frees it. */
void lane_close(struct lane *lane);

/*
 * Any thread. Jobs start in order, and wait for as long as any makes progress. The job ends at once
 * with -EIO if the lane has LANE_JOBS_MAX, or if all of its threads are left behind.
 */
void lane_submit(struct lane *lane, struct lane_job *job);

/*
 * For run(): keeps the job from ending until lane_release(), which counts as progress. Nothing that
 * may hang comes between the two. -ECANCELED if the job has been given up.
 */
int lane_hold(struct lane_job *job, struct error *err);
void lane_release(struct lane_job *job);

/* Submits `job`, which needs no end(), waits for it, and returns its outcome. */
int lane_run(struct lane *lane, struct lane_job *job, struct error *err);

/* Likewise for the checks at a start: after a few seconds it stops the lane, with -EIO. */
int lane_check(struct lane *lane, struct lane_job *job, struct error *err);
