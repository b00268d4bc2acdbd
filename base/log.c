#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"

#define MESSAGE_MAX 4000

const char *const log_level_names[] = {"error", "warn", "info", "debug", NULL};

static atomic_int threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    atomic_store(&threshold, (int)level);
}

void log_write(enum log_level level, const char *format, ...)
{
    char draft[MESSAGE_MAX];
    char message[MESSAGE_MAX];
    char date[32];
    struct timespec now;
    struct tm parts;
    va_list args;

    if ((int)level > atomic_load_explicit(&threshold, memory_order_relaxed))
        return;
    va_start(args, format);
    (void)vsnprintf(draft, sizeof draft, format, args);
    va_end(args);
    text_escape(message, sizeof message, draft);

    (void)clock_gettime(CLOCK_REALTIME, &now);
    (void)strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    (void)fprintf(stderr, "%s.%03ldZ %s: %s\n", date, now.tv_nsec / 1000000, log_level_names[level],
                  message);
}
