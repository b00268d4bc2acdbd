/* Threads, units of work to hand them, and a way to wait for a completion. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"

/* Lives inside the object that it works on, so posting cannot fail. In one queue at a time. */
struct task {
    void (*run)(struct task *task);
    STAILQ_ENTRY(task) link;
};

STAILQ_HEAD(task_queue, task);

/* Starts a thread that takes no signals but its faults. `name` shows in top, cut to 15 bytes. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg,
                 struct error *err);

/* How many processors this process may run on. */
unsigned thread_cpu_count(void);

/* As pthread_cond_wait(), for `ms` at most. */
void cond_wait_ms(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t ms);

/*
 * Makes a mutex in memory that processes share, and locks it. If the calling thread dies first,
 * the kernel marks it (EOWNERDEAD), and does so before it closes the process's files.
 */
void mutex_hold_for_life(pthread_mutex_t *mutex);

/* Turns a completion into a wait. The waiter may free it as soon as latch_wait() returns. */
struct latch {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    bool open;
};

#define LATCH_INIT ((struct latch){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false})

void latch_open(struct latch *latch);
void latch_wait(struct latch *latch);

/* False if it has not opened in time. */
bool latch_wait_ms(struct latch *latch, int64_t timeout_ms);
