/*
 * Keeps a child of fork() able to connect. It inherits the locks of libcrypto, libcurl and their
 * like as they are, so a fork waits until our threads are outside them: the loops pause, and no
 * connection is being made or ended. Whatever takes longer than a moment is waiting for a peer.
 *
 * exit() pauses them likewise, before its handlers take those libraries apart.
 */
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "client/library/internal.h"

#define MOMENT_MS 1000
#define EXIT_PATIENCE_MS 5000
#define EXIT_PAUSE_MS 10000 /* an exit that takes longer may be waiting for a read */

struct errand {
    void (*work)(void *arg);
    void *arg;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic unsigned errands; /* may be read without the lock */
    bool is_forking;
} gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static unsigned forks; /* changes only while a child has one thread */
static int registration_code;
static _Atomic int connections; /* that this process has made, and not ended */
static struct latch paused_for_exit = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Returns with the lock held. */
static void await_no_fork(void)
{
    pthread_mutex_lock(&gate.lock);
    while (gate.is_forking)
        pthread_cond_wait(&gate.changed, &gate.lock);
}

static void pause_threads(int64_t loops_timeout_ms)
{
    await_no_fork();
    gate.is_forking = true;
    const int64_t end_ms = clock_now_ms() + MOMENT_MS;
    for (int64_t left_ms; gate.errands > 0 && (left_ms = end_ms - clock_now_ms()) > 0;)
        cond_wait_ms(&gate.changed, &gate.lock, left_ms);
    pthread_mutex_unlock(&gate.lock);
    loops_pause(loops_timeout_ms);
}

static void before_fork(void)
{
    pause_threads(MOMENT_MS);
}

static void resume_threads(void)
{
    loops_resume();
    pthread_mutex_lock(&gate.lock);
    gate.is_forking = false;
    pthread_cond_broadcast(&gate.changed);
    pthread_mutex_unlock(&gate.lock);
}

static void in_child(void)
{
    forks++;
    connections = 0;
    gate = (typeof(gate)){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    loops_forget();
    log_recover_from_fork();
}

static void *pause_for_exit(void *unused)
{
    pause_threads(EXIT_PATIENCE_MS);
    latch_open(&paused_for_exit);
    clock_sleep_ms(EXIT_PAUSE_MS);
    resume_threads();
    return NULL;
}

/* From another thread, since a signal handler may be exiting from under one of our locks. */
static void before_exit(void)
{
    struct error ignored;
    pthread_t thread;

    if ((gate.errands == 0 && connections == 0) ||
        thread_start(&thread, "warmfs-exit", pause_for_exit, NULL, &ignored) < 0)
        return;
    pthread_detach(thread);
    (void)latch_wait_ms(&paused_for_exit, MOMENT_MS + EXIT_PATIENCE_MS);
}

/*
 * Handlers run in reverse. So ours follows the program's own, which may still read, and precedes
 * libcrypto's, which either is there by now or is never added.
 */
__attribute__((constructor)) static void prepare_for_exit(void)
{
    (void)OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    (void)atexit(before_exit);
}

void forks_add_connections(int count)
{
    connections += count;
}

static void prepare_once(void)
{
    process_become_guest();
    log_set_muted(true);
    registration_code = pthread_atfork(before_fork, resume_threads, in_child);
}

int forks_prepare(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, prepare_once);
    return registration_code == 0 ? 0 : error_no_memory(err);
}

unsigned forks_count(void)
{
    return forks;
}

int forks_check(unsigned count)
{
    if (count == forks)
        return 0;
    return error_set(library_error(), -ECHILD,
                     "the connection was made before fork(); connect again in this process");
}

static void *run_errand(void *arg)
{
    const struct errand *errand = arg;

    errand->work(errand->arg);
    return NULL;
}

void forks_run_apart(void (*work)(void *arg), void *arg)
{
    struct errand errand = {work, arg};
    struct error ignored; /* the caller's own thread will do */
    pthread_t thread;

    await_no_fork();
    gate.errands++;
    pthread_mutex_unlock(&gate.lock);

    if (thread_start(&thread, "warmfs-connect", run_errand, &errand, &ignored) == 0)
        pthread_join(thread, NULL);
    else
        work(arg);

    pthread_mutex_lock(&gate.lock);
    gate.errands--;
    pthread_cond_broadcast(&gate.changed);
    pthread_mutex_unlock(&gate.lock);
}
