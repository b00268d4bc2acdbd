#include "tests/support/clocks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/util.h"
#include "tests/support/interpose.h"

#define LOOP_SLEEP_MS_MAX 2
#define DESCRIPTORS_MAX 256

static _Atomic int64_t skipped_ns, held_ns, date_shift_ns;
static _Atomic bool expects_skips;

/* By descriptor, when each timer is due by the skipping clock. 0 is never. */
static int64_t alarms_ns[DESCRIPTORS_MAX];
static pthread_mutex_t alarms_lock = PTHREAD_MUTEX_INITIALIZER;

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
}

static int64_t read_true_ns(clockid_t clock)
{
    struct timespec now;

    (void)NEXT(clock_gettime)(clock, &now);
    return timespec_to_ns(now);
}

int64_t clock_true_ms(void)
{
    return read_true_ns(CLOCK_MONOTONIC) / NS_PER_MS;
}

/* The kernel has not skipped. */
static int arm(int fd, struct itimerspec *old)
{
    const struct itimerspec due = {.it_value = timespec_of(MAX(alarms_ns[fd] - skipped_ns, 1))};

    return NEXT(timerfd_settime)(fd, TFD_TIMER_ABSTIME, &due, old);
}

void clock_skip_ms(int64_t ms)
{
    pthread_mutex_lock(&alarms_lock);
    const int64_t before_ns = clock_now_ns();
    skipped_ns += ms * NS_PER_MS;
    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
        if (alarms_ns[fd] > before_ns)
            (void)arm(fd, NULL);
    }
    pthread_mutex_unlock(&alarms_lock);
}

void clock_expect_skips(void)
{
    expects_skips = true;
}

void clock_hold(bool is_held)
{
    held_ns = is_held ? read_true_ns(CLOCK_BOOTTIME) : 0;
}

void clock_shift_date_ms(int64_t ms)
{
    date_shift_ns = ms * NS_PER_MS;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock == CLOCK_BOOTTIME)
        *now = timespec_of((held_ns ?: read_true_ns(clock)) + skipped_ns);
    else if (clock == CLOCK_MONOTONIC_COARSE) /* libevent's */
        *now = timespec_of(read_true_ns(clock) + skipped_ns);
    else if (clock == CLOCK_REALTIME)
        *now = timespec_of(read_true_ns(clock) + date_shift_ns);
    else
        return NEXT(clock_gettime)(clock, now);
    return 0;
}

int timerfd_settime(int fd, int flags, const struct itimerspec *setting, struct itimerspec *old)
{
    const bool is_alarm = flags & TFD_TIMER_ABSTIME && setting->it_value.tv_sec <= INT32_MAX;

    if (fd < 0 || fd >= DESCRIPTORS_MAX)
        return NEXT(timerfd_settime)(fd, flags, setting, old);
    pthread_mutex_lock(&alarms_lock);
    alarms_ns[fd] = is_alarm ? timespec_to_ns(setting->it_value) : 0;
    int rc = alarms_ns[fd] ? arm(fd, old) : NEXT(timerfd_settime)(fd, flags, setting, old);
    pthread_mutex_unlock(&alarms_lock);
    return rc;
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout_ms)
{
    return NEXT(epoll_wait)(fd, events, count,
                            expects_skips ? MIN(timeout_ms, LOOP_SLEEP_MS_MAX) : timeout_ms);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
