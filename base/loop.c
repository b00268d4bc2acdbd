#include "base/loop.h"

#include <assert.h>
#include <event2/thread.h>
#include <stdlib.h>

#include "base/clock.h"

struct loop {
    pthread_t thread;
    struct event_base *base;
    struct event *wake;
    struct task quit;
    unsigned holds; /* the thread's own, as is the next */
    bool is_quitting;
    pthread_mutex_t lock; /* guards posted */
    struct task_queue posted;

    /* Under the lock of `all`. */
    LIST_ENTRY(loop) siblings;
    struct task pause;
    bool is_summoned; /* from the posting of `pause` until that has run */
    bool is_paused;
};

struct waited_call {
    struct task task;
    void (*function)(void *arg);
    void *arg;
    struct latch finished;
};

static _Thread_local const struct loop *current;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    LIST_HEAD(, loop) loops;
    bool are_pausing;
} all = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void run_posted(evutil_socket_t fd, short what, void *arg)
{
    struct loop *loop = arg;
    struct task_queue batch = STAILQ_HEAD_INITIALIZER(batch);

    pthread_mutex_lock(&loop->lock);
    STAILQ_CONCAT(&batch, &loop->posted);
    pthread_mutex_unlock(&loop->lock);

    for (struct task *task = STAILQ_FIRST(&batch), *next; task; task = next) {
        next = STAILQ_NEXT(task, link);
        task->run(task);
    }

    /* Only between batches, since a task that follows `quit` in its batch may post another. */
    if (!loop->is_quitting || loop->holds > 0)
        return;
    pthread_mutex_lock(&loop->lock);
    bool drained = STAILQ_EMPTY(&loop->posted);
    pthread_mutex_unlock(&loop->lock);
    if (drained)
        (void)event_base_loopbreak(loop->base);
}

static void *run_loop(void *arg)
{
    struct loop *loop = arg;

    current = loop;
    (void)event_base_loop(loop->base, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static void quit_when_drained(struct task *task)
{
    CONTAINER_OF(task, struct loop, quit)->is_quitting = true;
}

static void enable_libevent_locks(void)
{
    (void)evthread_use_pthreads();
}

static void free_loop(struct loop *loop)
{
    if (loop->wake)
        event_free(loop->wake);
    if (loop->base)
        event_base_free(loop->base);
    free(loop);
}

int loop_start(const char *name, struct loop **out, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct loop *loop = calloc(1, sizeof *loop);

    if (!loop)
        return error_no_memory(err);
    pthread_once(&once, enable_libevent_locks);
    pthread_mutex_init(&loop->lock, NULL);
    STAILQ_INIT(&loop->posted);
    loop->quit.run = quit_when_drained;
    loop->base = event_base_new();
    if (loop->base)
        loop->wake = event_new(loop->base, -1, 0, run_posted, loop);

    int rc = loop->wake ? thread_start(&loop->thread, name, run_loop, loop, err)
                        : error_set(err, -ENOMEM, "cannot create the %s event loop", name);
    if (rc < 0) {
        free_loop(loop);
        return rc;
    }
    pthread_mutex_lock(&all.lock);
    LIST_INSERT_HEAD(&all.loops, loop, siblings);
    pthread_mutex_unlock(&all.lock);
    *out = loop;
    return 0;
}

void loop_stop(struct loop *loop)
{
    if (!loop)
        return;
    pthread_mutex_lock(&all.lock);
    LIST_REMOVE(loop, siblings);
    pthread_mutex_unlock(&all.lock);
    loop_post(loop, &loop->quit);
    pthread_join(loop->thread, NULL);
    free_loop(loop);
}

struct event_base *loop_base(const struct loop *loop)
{
    return loop->base;
}

void loop_post(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->lock);
    bool first = STAILQ_EMPTY(&loop->posted);
    STAILQ_INSERT_TAIL(&loop->posted, task, link);
    /* Under the lock: once the task has run, its owner may stop and free the loop. */
    if (first)
        event_active(loop->wake, 0, 0);
    pthread_mutex_unlock(&loop->lock);
}

static void run_waited_call(struct task *task)
{
    struct waited_call *call = CONTAINER_OF(task, struct waited_call, task);

    call->function(call->arg);
    latch_open(&call->finished);
}

void loop_call(struct loop *loop, void (*function)(void *arg), void *arg)
{
    struct waited_call call = {{.run = run_waited_call}, function, arg, LATCH_INIT};

    assert(!loop_is_current(loop));
    loop_post(loop, &call.task);
    latch_wait(&call.finished);
}

void loop_hold(struct loop *loop)
{
    loop->holds++;
}

void loop_let_go(struct loop *loop)
{
    if (--loop->holds == 0 && loop->is_quitting)
        event_active(loop->wake, 0, 0);
}

bool loop_is_current(const struct loop *loop)
{
    return current == loop;
}

static void wait_out_pause(struct task *task)
{
    struct loop *loop = CONTAINER_OF(task, struct loop, pause);

    pthread_mutex_lock(&all.lock);
    loop->is_paused = true;
    pthread_cond_broadcast(&all.changed);
    while (all.are_pausing)
        pthread_cond_wait(&all.changed, &all.lock);
    loop->is_paused = loop->is_summoned = false;
    pthread_mutex_unlock(&all.lock);
}

/* Under the lock. Returns whether all have paused. */
static bool summon_all(void)
{
    bool have_paused = true;
    struct loop *loop;

    LIST_FOREACH(loop, &all.loops, siblings) {
        if (!loop->is_summoned) {
            loop->is_summoned = true;
            loop->pause.run = wait_out_pause;
            loop_post(loop, &loop->pause);
        }
        have_paused &= loop->is_paused;
    }
    return have_paused;
}

void loops_pause(int64_t timeout_ms)
{
    const int64_t end_ms = clock_now_ms() + timeout_ms;

    pthread_mutex_lock(&all.lock);
    all.are_pausing = true;
    for (int64_t left_ms; !summon_all() && (left_ms = end_ms - clock_now_ms()) > 0;)
        cond_wait_ms(&all.changed, &all.lock, left_ms);
    pthread_mutex_unlock(&all.lock);
}

void loops_resume(void)
{
    pthread_mutex_lock(&all.lock);
    all.are_pausing = false;
    pthread_cond_broadcast(&all.changed);
    pthread_mutex_unlock(&all.lock);
}

void loops_forget(void)
{
    all = (typeof(all)){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}
