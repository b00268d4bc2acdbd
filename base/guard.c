#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

#include "base/process.h"

#define FAULT_COUNT 3

static const int faults[FAULT_COUNT] = {SIGBUS, SIGSEGV, SIGFPE};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the process's handlers */
static _Thread_local sigjmp_buf *way_out;

void guard_escape(void)
{
    if (way_out)
        siglongjmp(*way_out, 1);
}

/* Another thread's fault comes again, and then ends the process. */
static void on_fault(int number)
{
    guard_escape();
    (void)signal(number, SIG_DFL);
}

static bool try_work(void (*work)(void *arg), void *arg)
{
    sigjmp_buf here;

    if (sigsetjmp(here, 1) != 0) {
        way_out = NULL;
        return false;
    }
    way_out = &here;
    work(arg);
    way_out = NULL;
    return true;
}

bool guard_run(void (*work)(void *arg), void *arg)
{
    const struct sigaction ours = {.sa_handler = on_fault};
    struct sigaction theirs[FAULT_COUNT];
    sigset_t wanted;
    sigset_t mask;

    pthread_mutex_lock(&lock);
    (void)sigemptyset(&wanted);
    for (int i = 0; i < FAULT_COUNT; i++) {
        (void)sigaddset(&wanted, faults[i]);
        (void)sigaction(faults[i], &ours, &theirs[i]);
    }
    (void)pthread_sigmask(SIG_UNBLOCK, &wanted, &mask);
    bool has_finished = try_work(work, arg);
    (void)pthread_sigmask(SIG_SETMASK, &mask, NULL);
    for (int i = 0; i < FAULT_COUNT; i++)
        (void)sigaction(faults[i], &theirs[i], NULL);
    pthread_mutex_unlock(&lock);
    return has_finished;
}

static void (*watcher)(void);
static struct sigaction displaced[NSIG];

static void on_watched_fault(int number, siginfo_t *info, void *context)
{
    bool is_sent = info->si_code <= 0;

    if (!is_sent || info->si_pid == getpid())
        watcher();
    (void)sigaction(number, &displaced[number], NULL);
    if (is_sent) /* a real one comes again by itself */
        (void)raise(number);
}

void guard_watch(void (*hook)(void))
{
    const struct sigaction ours = {.sa_sigaction = on_watched_fault,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK};

    pthread_mutex_lock(&lock);
    if (!watcher && !process_is_guest()) {
        watcher = hook;
        for (int i = 0; i < FAULT_COUNT; i++)
            (void)sigaction(faults[i], &ours, &displaced[faults[i]]);
        (void)sigaction(SIGABRT, &ours, &displaced[SIGABRT]);
    }
    pthread_mutex_unlock(&lock);
}
