#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg,
                 struct error *err)
{
    char short_name[16];
    sigset_t all;
    sigset_t before;

    (void)sigfillset(&all);
    (void)sigdelset(&all, SIGBUS); /* a fault that is blocked would pass its handler by */
    (void)sigdelset(&all, SIGSEGV);
    (void)sigdelset(&all, SIGFPE);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    int rc = pthread_create(thread, NULL, run, arg);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc > 0)
        return error_sys(err, -rc, "cannot start the %s thread", name);
    (void)snprintf(short_name, sizeof short_name, "%s", name);
    (void)pthread_setname_np(*thread, short_name);
    return 0;
}

unsigned thread_cpu_count(void)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (unsigned)CPU_COUNT(&allowed);
    return (unsigned)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

void mutex_hold_for_life(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(mutex);
}

void latch_open(struct latch *latch)
{
    pthread_mutex_lock(&latch->lock);
    latch->open = true;
    pthread_cond_broadcast(&latch->opened);
    pthread_mutex_unlock(&latch->lock);
}

void latch_wait(struct latch *latch)
{
    pthread_mutex_lock(&latch->lock);
    while (!latch->open)
        pthread_cond_wait(&latch->opened, &latch->lock);
    pthread_mutex_unlock(&latch->lock);
}

/* `ms` may be FOREVER_MS, which does not fit in nanoseconds. */
static struct timespec deadline_in(int64_t ms)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    ms = MAX(ms, 0);
    int64_t ns = now.tv_nsec + ms % 1000 * NS_PER_MS;
    return (struct timespec){now.tv_sec + ms / 1000 + ns / NS_PER_S, ns % NS_PER_S};
}

void cond_wait_ms(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t ms)
{
    const struct timespec end = deadline_in(ms);

    (void)pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &end);
}

bool latch_wait_ms(struct latch *latch, int64_t timeout_ms)
{
    const struct timespec end = deadline_in(timeout_ms);

    pthread_mutex_lock(&latch->lock);
    for (int rc = 0; !latch->open && rc == 0;)
        rc = pthread_cond_clockwait(&latch->opened, &latch->lock, CLOCK_MONOTONIC, &end);
    bool open = latch->open;
    pthread_mutex_unlock(&latch->lock);
    return open;
}
