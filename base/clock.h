/* Time. Ages and deadlines use a clock that never steps, and that runs on through a suspend. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* A duration that never ends, and that can still be added to a time. */
#define FOREVER_MS (INT64_MAX / 4)

static inline int64_t timespec_to_ns(struct timespec time)
{
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static inline int64_t clock_now_ns(void)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_BOOTTIME, &now);
    return timespec_to_ns(now);
}

/* Since 1970, for files' times. */
static inline int64_t clock_date_ns(void)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_REALTIME, &now);
    return timespec_to_ns(now);
}

/* The processor time that the calling thread has taken, in the kernel too. */
static inline int64_t clock_thread_cpu_ns(void)
{
    struct timespec used;

    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return timespec_to_ns(used);
}

static inline int64_t clock_now_ms(void)
{
    return clock_now_ns() / NS_PER_MS;
}

static inline struct timeval timeval_from_ms(int64_t ms)
{
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}

static inline void clock_sleep_ms(int64_t ms)
{
    (void)nanosleep(&(struct timespec){ms / 1000, ms % 1000 * NS_PER_MS}, NULL);
}
