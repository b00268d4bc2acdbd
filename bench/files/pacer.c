#include "bench/files/pacer.h"

#include <sys/prctl.h>

#include "base/clock.h"
#include "bench/interrupt.h"

#define INTERRUPT_CHECK_MS 50

static uint64_t next_batch(const struct pacer *pacer)
{
    return MIN(pacer->pace.step_samples, pacer->pace.samples - pacer->taken);
}

static bool goes_on(const struct pacer *pacer)
{
    return !pacer->is_cancelled && !interrupt_pending();
}

/* Takes the next step's samples, and returns how many, or 0 at the end. */
static uint64_t take_batch(struct pacer *pacer, bool *has_waited)
{
    pthread_mutex_lock(&pacer->lock);
    uint64_t batch = next_batch(pacer);
    while (goes_on(pacer) && pacer->loaded < pacer->taken + batch) {
        *has_waited = true;
        cond_wait_ms(&pacer->has_batch, &pacer->lock, INTERRUPT_CHECK_MS);
    }
    batch = goes_on(pacer) ? batch : 0;
    pacer->taken += batch;
    pthread_cond_broadcast(&pacer->has_room);
    pthread_mutex_unlock(&pacer->lock);
    return batch;
}

/* Returns `due_ns`, or the time of Ctrl-C. */
static int64_t sleep_until(int64_t due_ns)
{
    for (int64_t now_ns; (now_ns = clock_now_ns()) < due_ns;) {
        if (interrupt_pending())
            return now_ns;
        (void)nanosleep(
            &(struct timespec){.tv_nsec = MIN(due_ns - now_ns, INTERRUPT_CHECK_MS * NS_PER_MS)},
            NULL);
    }
    return due_ns;
}

/* A step that has its samples begins when the last was due, so oversleeping does not add up. */
static void *take_steps(void *arg)
{
    struct pacer *pacer = arg;
    const struct pace *pace = &pacer->pace;
    int64_t free_ns = clock_now_ns();

    (void)prctl(PR_SET_TIMERSLACK, 1UL); /* a shrunk step may be shorter than the usual slack */
    for (;;) {
        bool has_waited = false;
        double share = (double)take_batch(pacer, &has_waited) / (double)pace->step_samples;

        if (share == 0)
            return NULL;
        int64_t start_ns = has_waited ? clock_now_ns() : free_ns;
        free_ns = sleep_until(start_ns + (int64_t)(share * (double)pace->step_ns));
        pacer->compute_ns += free_ns - start_ns;
    }
}

int pacer_start(struct pacer *pacer, const struct pace *pace, struct error *err)
{
    *pacer =
        (struct pacer){*pace, .lock = PTHREAD_MUTEX_INITIALIZER,
                       .has_room = PTHREAD_COND_INITIALIZER, .has_batch = PTHREAD_COND_INITIALIZER};
    return thread_start(&pacer->thread, "accelerators", take_steps, pacer, err);
}

bool pacer_admit(struct pacer *pacer)
{
    pthread_mutex_lock(&pacer->lock);
    while (goes_on(pacer) && pacer->begun >= pacer->taken + pacer->pace.ahead)
        cond_wait_ms(&pacer->has_room, &pacer->lock, INTERRUPT_CHECK_MS);
    bool is_admitted = goes_on(pacer);
    pacer->begun += is_admitted;
    pthread_mutex_unlock(&pacer->lock);
    return is_admitted;
}

void pacer_deliver(struct pacer *pacer)
{
    pthread_mutex_lock(&pacer->lock);
    if (++pacer->loaded == pacer->taken + next_batch(pacer))
        pthread_cond_signal(&pacer->has_batch);
    pthread_mutex_unlock(&pacer->lock);
}

void pacer_cancel(struct pacer *pacer)
{
    pthread_mutex_lock(&pacer->lock);
    pacer->is_cancelled = true;
    pthread_cond_broadcast(&pacer->has_room);
    pthread_cond_signal(&pacer->has_batch);
    pthread_mutex_unlock(&pacer->lock);
}

int64_t pacer_finish(struct pacer *pacer)
{
    pthread_join(pacer->thread, NULL);
    return pacer->compute_ns;
}
