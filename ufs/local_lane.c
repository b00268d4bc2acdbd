/*
 * A job waits, then runs, and is ended by its thread. Or the watchman or a stop gives it up and
 * ends it, while its thread, if it has one, keeps the memory alive. The watchman's timer is set
 * only while there are jobs, so an idle lane never wakes.
 */
#include "ufs/local_lane.h"

#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/waits.h"

#define CHECK_MS 8000
#define STALL_HINT "its filesystem or server may be hung"

TAILQ_HEAD(job_list, lane_job);

struct lane_waiter {
    struct error *outcome;
    struct latch ended;
};

struct hand {
    struct lane *lane;
    pthread_t thread;
    bool gone;
};

struct lane {
    struct lane_config config;
    int timer;
    pthread_t watchman;

    pthread_mutex_t lock; /* guards all below, and the lane's part of each job */
    pthread_cond_t work;
    pthread_cond_t quieter; /* once stopping: a hold, an end or a thread is over */
    struct job_list waiting;
    struct job_list running;
    unsigned jobs;       /* in those two lists */
    unsigned ending;     /* jobs that have left the lists, until their end() returns */
    int64_t progress_ms; /* the latest of any job */
    unsigned threads;
    unsigned left_behind; /* threads whose job was given up */
    bool stopping;
    bool closed;
    unsigned hired; /* how many of `hands` there are; `threads` of them are not gone */
    struct hand hands[];
};

static void destroy(struct lane *lane)
{
    lane->config.free_context(lane->config.context);
    pthread_cond_destroy(&lane->work);
    pthread_cond_destroy(&lane->quieter);
    pthread_mutex_destroy(&lane->lock);
    free(lane);
}

/* 0 is never. */
static void wake_watchman_at(const struct lane *lane, int64_t time_ms)
{
    const struct itimerspec setting = {.it_value = {time_ms / 1000, time_ms % 1000 * NS_PER_MS}};

    (void)timerfd_settime(lane->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void drop(struct lane_job *job)
{
    if (--job->users == 0)
        free(job);
}

/* Not once it has been given up, for the meter may have gone. */
static void note_progress(const struct lane *lane, struct lane_job *job)
{
    if (lane->config.meter && !job->has_progressed)
        timing_add(&lane->config.meter->first_byte, clock_now_ns() - job->began_ns);
    job->has_progressed = true;
}

/* Lets go of the lock meanwhile. */
static void end(struct lane *lane, struct job_list *list, struct lane_job *job,
                const struct error *outcome)
{
    TAILQ_REMOVE(list, job, link);
    if (lane->config.meter && list == &lane->running)
        lane->config.meter->in_flight--;
    if (--lane->jobs == 0 && !lane->stopping)
        wake_watchman_at(lane, 0);
    lane->ending++;
    pthread_mutex_unlock(&lane->lock);
    job->end(job, outcome);
    pthread_mutex_lock(&lane->lock);
    lane->ending--;
    pthread_cond_broadcast(&lane->quieter);
}

static void give_up(struct lane *lane, struct job_list *list, struct lane_job *job,
                    const struct error *why)
{
    job->given_up = true;
    job->users++;
    if (list == &lane->running)
        lane->left_behind++;
    end(lane, list, job, why);
    drop(job);
}

static void run_job(struct lane *lane, struct lane_job *job)
{
    struct error outcome;

    TAILQ_REMOVE(&lane->waiting, job, link);
    TAILQ_INSERT_TAIL(&lane->running, job, link);
    job->users++;
    job->began_ns = clock_now_ns();
    if (job->queued_ns != 0)
        waits_note(WAIT_ORIGIN_TRANSFER, job->began_ns - job->queued_ns);
    if (lane->config.meter)
        lane->config.meter->in_flight++;
    job->progress_ms = MAX(job->progress_ms, lane->progress_ms);
    pthread_mutex_unlock(&lane->lock);
    outcome.code = job->run(job, lane->config.context, &outcome);
    pthread_mutex_lock(&lane->lock);
    lane->progress_ms = clock_now_ms();
    if (job->given_up) {
        lane->left_behind--;
    } else {
        note_progress(lane, job);
        end(lane, &lane->running, job, &outcome);
    }
    drop(job);
}

static void *work(void *arg)
{
    struct hand *hand = arg;
    struct lane *lane = hand->lane;

    pthread_mutex_lock(&lane->lock);
    while (!lane->stopping) {
        if (TAILQ_EMPTY(&lane->waiting))
            pthread_cond_wait(&lane->work, &lane->lock);
        else
            run_job(lane, TAILQ_FIRST(&lane->waiting));
    }
    hand->gone = true;
    bool is_last = --lane->threads == 0 && lane->closed;
    pthread_cond_broadcast(&lane->quieter);
    pthread_mutex_unlock(&lane->lock);
    if (is_last)
        destroy(lane);
    return NULL;
}

/* The job that has gone longest without progress, or NULL. */
static struct lane_job *find_idlest(struct lane *lane, struct job_list **list, int64_t *since_ms)
{
    struct lane_job *idlest = TAILQ_FIRST(&lane->waiting);

    *list = &lane->waiting;
    *since_ms = idlest ? MAX(idlest->progress_ms, lane->progress_ms) : clock_now_ms();
    for (struct lane_job *job = TAILQ_FIRST(&lane->running); job; job = TAILQ_NEXT(job, link)) {
        if (!job->held && (!idlest || job->progress_ms <= *since_ms)) {
            idlest = job;
            *list = &lane->running;
            *since_ms = job->progress_ms;
        }
    }
    return idlest;
}

static int stalled(int64_t waited_ms, struct error *err)
{
    return error_set(err, -EIO, "no answer for %g s; " STALL_HINT, (double)waited_ms / 1000);
}

static void give_up_overdue(struct lane *lane)
{
    struct job_list *list;
    int64_t since_ms;
    struct error why;

    stalled(lane->config.deadline_ms, &why);
    while (lane->jobs > 0 && !lane->stopping) {
        struct lane_job *job = find_idlest(lane, &list, &since_ms);
        int64_t due_ms = since_ms + lane->config.deadline_ms;

        if (!job || due_ms > clock_now_ms()) {
            wake_watchman_at(lane, due_ms);
            return;
        }
        give_up(lane, list, job, &why);
    }
}

static void *watch(void *arg)
{
    struct lane *lane = arg;
    uint64_t expiries;

    for (bool stopping = false; !stopping;) {
        if (read(lane->timer, &expiries, sizeof expiries) < 0)
            continue;
        pthread_mutex_lock(&lane->lock);
        give_up_overdue(lane);
        stopping = lane->stopping;
        pthread_mutex_unlock(&lane->lock);
    }
    return NULL;
}

int lane_start(const struct lane_config *config, struct lane **out, struct error *err)
{
    struct lane *lane = calloc(1, sizeof *lane + config->max_threads * sizeof lane->hands[0]);

    if (!lane) {
        config->free_context(config->context);
        return error_no_memory(err);
    }
    lane->config = *config;
    pthread_mutex_init(&lane->lock, NULL);
    pthread_cond_init(&lane->work, NULL);
    pthread_cond_init(&lane->quieter, NULL);
    TAILQ_INIT(&lane->waiting);
    TAILQ_INIT(&lane->running);
    lane->timer = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
    int rc = lane->timer < 0 ? error_sys(err, -errno, "cannot make a timer")
                             : thread_start(&lane->watchman, "warmfs-watch", watch, lane, err);
    if (rc < 0) {
        if (lane->timer >= 0)
            close(lane->timer);
        destroy(lane);
        return rc;
    }
    *out = lane;
    return 0;
}

void lane_stop(struct lane *lane)
{
    struct job_list *list;
    int64_t since_ms;
    struct error why;

    error_set(&why, -ECANCELED, "shutting down");
    pthread_mutex_lock(&lane->lock);
    lane->stopping = true;
    pthread_cond_broadcast(&lane->work);
    while (lane->jobs > 0 || lane->ending > 0 || lane->threads > lane->left_behind) {
        struct lane_job *job = find_idlest(lane, &list, &since_ms);
        if (job)
            give_up(lane, list, job, &why);
        else
            pthread_cond_wait(&lane->quieter, &lane->lock);
    }
    pthread_mutex_unlock(&lane->lock);
}

void lane_close(struct lane *lane)
{
    lane_stop(lane);
    wake_watchman_at(lane, clock_now_ms());
    pthread_join(lane->watchman, NULL);
    close(lane->timer);

    pthread_mutex_lock(&lane->lock);
    for (unsigned i = 0; i < lane->hired; i++) {
        if (lane->hands[i].gone)
            pthread_join(lane->hands[i].thread, NULL);
        else
            pthread_detach(lane->hands[i].thread);
    }
    lane->closed = true;
    bool is_last = lane->threads == 0;
    pthread_mutex_unlock(&lane->lock);
    if (is_last)
        destroy(lane);
}

/* Sees to it that a thread will get to one more job. */
static int make_room(struct lane *lane, struct error *err)
{
    unsigned usable = lane->threads - lane->left_behind;

    if (lane->stopping)
        return error_set(err, -ECANCELED, "shutting down");
    if (lane->jobs == LANE_JOBS_MAX)
        return error_set(err, -EIO, "%u requests are waiting already", lane->jobs);
    if (lane->left_behind == lane->config.max_threads)
        return error_set(err, -EIO, "no answer to %u earlier requests; " STALL_HINT,
                         lane->left_behind);
    if (lane->jobs < usable || lane->threads == lane->config.max_threads)
        return 0;
    struct hand *hand = &lane->hands[lane->hired];
    hand->lane = lane;
    if (thread_start(&hand->thread, "warmfs-dir", work, hand, err) < 0)
        return usable > 0 ? 0 : (err->code = -EIO);
    lane->hired++;
    lane->threads++;
    return 0;
}

void lane_submit(struct lane *lane, struct lane_job *job)
{
    struct error refusal;

    job->lane = lane;
    pthread_mutex_lock(&lane->lock);
    int rc = make_room(lane, &refusal);
    if (rc == 0) {
        job->progress_ms = clock_now_ms();
        if (lane->jobs >= lane->threads - lane->left_behind)
            job->queued_ns = clock_now_ns();
        TAILQ_INSERT_TAIL(&lane->waiting, job, link);
        if (lane->jobs++ == 0)
            wake_watchman_at(lane, job->progress_ms + lane->config.deadline_ms);
        pthread_cond_signal(&lane->work);
    }
    pthread_mutex_unlock(&lane->lock);
    if (rc < 0) {
        job->end(job, &refusal);
        free(job);
    }
}

static void wake_waiter(struct lane_job *job, const struct error *outcome)
{
    *job->waiter->outcome = *outcome;
    latch_open(&job->waiter->ended);
}

static void submit_for(struct lane_waiter *waiter, struct lane *lane, struct lane_job *job)
{
    job->waiter = waiter;
    job->end = wake_waiter;
    lane_submit(lane, job);
}

int lane_run(struct lane *lane, struct lane_job *job, struct error *err)
{
    struct lane_waiter waiter = {err, LATCH_INIT};

    submit_for(&waiter, lane, job);
    latch_wait(&waiter.ended);
    return err->code;
}

int lane_check(struct lane *lane, struct lane_job *job, struct error *err)
{
    struct lane_waiter waiter = {err, LATCH_INIT};

    submit_for(&waiter, lane, job);
    if (latch_wait_ms(&waiter.ended, CHECK_MS))
        return err->code;
    lane_stop(lane);
    return stalled(CHECK_MS, err);
}

int lane_hold(struct lane_job *job, struct error *err)
{
    struct lane *lane = job->lane;

    pthread_mutex_lock(&lane->lock);
    bool is_wanted = !job->given_up && !lane->stopping;
    job->held = is_wanted;
    pthread_mutex_unlock(&lane->lock);
    return is_wanted ? 0 : error_set(err, -ECANCELED, "shutting down");
}

void lane_release(struct lane_job *job)
{
    struct lane *lane = job->lane;

    pthread_mutex_lock(&lane->lock);
    job->held = false;
    note_progress(lane, job);
    job->progress_ms = lane->progress_ms = clock_now_ms();
    pthread_cond_broadcast(&lane->quieter);
    pthread_mutex_unlock(&lane->lock);
}
