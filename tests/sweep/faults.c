#include "tests/sweep/faults.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/util.h"

static _Atomic bool is_on;
static _Thread_local bool is_spared;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the plan */
static struct plan {
    unsigned nth, count;
    bool lasts;
    const char *first;
    const char *met[128];
} plan;

void faults_plan(unsigned nth, bool lasts)
{
    pthread_mutex_lock(&lock);
    plan = (struct plan){.nth = nth, .lasts = lasts};
    pthread_mutex_unlock(&lock);
}

void faults_switch(bool on)
{
    is_on = on;
}

void faults_spare_thread(bool on)
{
    is_spared = on;
}

const char *faults_first(void)
{
    pthread_mutex_lock(&lock);
    const char *first = plan.first;
    pthread_mutex_unlock(&lock);
    return first;
}

static const char **place_of(const char *function)
{
    const char **place = plan.met;

    while (*place && strcmp(*place, function) != 0 && place < &plan.met[ARRAY_SIZE(plan.met) - 1])
        place++;
    return place;
}

bool faults_have_met(const char *function)
{
    pthread_mutex_lock(&lock);
    bool has_met = *place_of(function);
    pthread_mutex_unlock(&lock);
    return has_met;
}

bool faults_strike(const char *function)
{
    if (!is_on || is_spared)
        return false;
    pthread_mutex_lock(&lock);
    *place_of(function) = function;
    if (++plan.count == plan.nth)
        plan.first = function;
    bool strikes = plan.count == plan.nth || (plan.lasts && plan.first);
    pthread_mutex_unlock(&lock);
    return strikes;
}
