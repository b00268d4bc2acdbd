#include "base/loop.h"

#include <assert.h>
#include <event2/thread.h>
#include <stdlib.h>

struct loop {
    pthread_t thread;
    struct event_base *base;
    struct event *wake;
    struct task quit;
    unsigned holds; /* the thread's own, as is the next */
    bool is_quitting;
    pthread_mutex_t lock; /* guards posted */
    struct task_queue posted;
};

struct waited_call {
    struct task task;
    void (*function)(void *arg);
    void *arg;
    struct latch finished;
};

static _Thread_local const struct loop *current;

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
    *out = loop;
    return 0;
}

void loop_stop(struct loop *loop)
{
    if (!loop)
        return;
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
