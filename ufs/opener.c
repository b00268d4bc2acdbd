#include "ufs/opener.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

#define PAUSE_MS 250 /* between two tries */

struct waiter {
    void (*resume)(struct ufs *ufs, void *request, const struct error *outcome);
    void *request;
    int64_t deadline_ms;
    STAILQ_ENTRY(waiter) link;
};

STAILQ_HEAD(waiters, waiter);

struct sleeper {
    struct latch woken;
    struct error *err;
};

struct opener {
    struct ufs *ufs;
    struct task task;
    _Atomic bool is_open;
    int64_t failed_ms; /* the task's own; 0 until a try has failed */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t idle;
    bool is_running;
    struct waiters waiters; /* as many as the callers have requests in flight */
};

/* That it could not be opened says nothing about any one file. */
static void try_once(struct opener *opener, struct error *outcome)
{
    struct ufs *ufs = opener->ufs;
    char url[SOURCE_URL_MAX];

    if (opener->failed_ms != 0 && !ufs_is_stopping(ufs))
        clock_sleep_ms(MAX(opener->failed_ms + PAUSE_MS - clock_now_ms(), 0));
    source_format_url(url, ufs->source->store, ufs->source->prefix);
    int rc = ufs_is_stopping(ufs) ? error_set(outcome, -ECANCELED, "shutting down")
                                  : ufs_try_opening(ufs, outcome);
    outcome->code = rc == 0 || rc == -EACCES || rc == -ECANCELED ? rc : -EIO;
    if (rc == 0 && opener->failed_ms != 0)
        log_info("%.400s has been opened", url);
    else if (rc < 0 && rc != -ECANCELED && opener->failed_ms == 0)
        log_warn("serving only what is cached of %.400s until it opens: %s", url, outcome->text);
    opener->failed_ms = rc < 0 ? clock_now_ms() : 0;
}

static void resume_waiters(struct opener *opener, const struct error *outcome)
{
    struct waiters due = STAILQ_HEAD_INITIALIZER(due);
    int64_t now_ms = outcome->code == -EIO ? clock_now_ms() : INT64_MAX;
    struct waiter *waiter;

    pthread_mutex_lock(&opener->lock);
    opener->is_open = outcome->code == 0;
    while ((waiter = STAILQ_FIRST(&opener->waiters)) && waiter->deadline_ms <= now_ms) {
        STAILQ_REMOVE_HEAD(&opener->waiters, link);
        STAILQ_INSERT_TAIL(&due, waiter, link);
    }
    pthread_mutex_unlock(&opener->lock);
    while ((waiter = STAILQ_FIRST(&due))) {
        STAILQ_REMOVE_HEAD(&due, link);
        waiter->resume(opener->ufs, waiter->request, outcome);
        free(waiter);
    }
}

/* Ends the run if nobody waits. After that the opener may be gone. */
static bool must_try_again(struct opener *opener)
{
    pthread_mutex_lock(&opener->lock);
    bool again = opener->is_running = !STAILQ_EMPTY(&opener->waiters);
    pthread_cond_broadcast(&opener->idle);
    pthread_mutex_unlock(&opener->lock);
    return again;
}

static void run(struct task *task)
{
    struct opener *opener = CONTAINER_OF(task, struct opener, task);

    do {
        struct error outcome;

        try_once(opener, &outcome);
        resume_waiters(opener, &outcome);
    } while (must_try_again(opener));
}

static void start_run(struct opener *opener)
{
    if (!ufs_post_opening(opener->ufs, &opener->task))
        run(&opener->task); /* which only cancels, as the engine has stopped */
}

struct opener *opener_start(struct ufs *ufs)
{
    struct opener *opener = malloc(sizeof *opener);

    if (!opener)
        return NULL;
    *opener = (struct opener){.ufs = ufs,
                              .task.run = run,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .idle = PTHREAD_COND_INITIALIZER,
                              .is_running = true,
                              .waiters = STAILQ_HEAD_INITIALIZER(opener->waiters)};
    start_run(opener);
    return opener;
}

void opener_free(struct opener *opener)
{
    if (!opener)
        return;
    pthread_mutex_lock(&opener->lock);
    while (opener->is_running)
        pthread_cond_wait(&opener->idle, &opener->lock);
    pthread_mutex_unlock(&opener->lock);
    free(opener);
}

bool opener_is_open(const struct opener *opener)
{
    return !opener || opener->is_open;
}

static void hold(struct opener *opener, struct waiter asker)
{
    struct waiter *waiter = malloc(sizeof *waiter);
    struct error outcome = {0};

    pthread_mutex_lock(&opener->lock);
    bool waits = waiter && !opener->is_open;
    bool starts = waits && !opener->is_running;
    if (waits) {
        *waiter = asker;
        waiter->deadline_ms = clock_now_ms() + ufs_deadline_ms(opener->ufs);
        STAILQ_INSERT_TAIL(&opener->waiters, waiter, link);
        opener->is_running = true;
    }
    pthread_mutex_unlock(&opener->lock);
    if (starts)
        start_run(opener);
    if (waits)
        return;
    if (!waiter)
        error_no_memory(&outcome);
    free(waiter);
    asker.resume(opener->ufs, asker.request, &outcome);
}

static void resume_query(struct ufs *ufs, void *query, const struct error *outcome)
{
    if (outcome->code < 0)
        ufs_query_done(ufs, query, outcome);
    else
        ufs_query(ufs, query);
}

void opener_hold_query(struct opener *opener, struct query *query)
{
    hold(opener, (struct waiter){resume_query, query});
}

static void resume_read(struct ufs *ufs, void *read, const struct error *outcome)
{
    if (outcome->code < 0)
        ufs_read_done(ufs, read, outcome);
    else
        ufs_read(ufs, read);
}

void opener_hold_read(struct opener *opener, struct ufs_read *read)
{
    hold(opener, (struct waiter){resume_read, read});
}

static void wake(struct ufs *ufs, void *arg, const struct error *outcome)
{
    struct sleeper *sleeper = arg;

    *sleeper->err = *outcome;
    latch_open(&sleeper->woken);
}

int opener_await(struct opener *opener, struct error *err)
{
    struct sleeper sleeper = {LATCH_INIT, err};

    if (opener_is_open(opener))
        return 0;
    hold(opener, (struct waiter){wake, &sleeper});
    latch_wait(&sleeper.woken);
    return err->code;
}
