/* The process's log: one line a message, on standard error or in a file. Any thread. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARN, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

/* A module is a folder, and the build tells each its own. */
enum log_module {
    LOG_MODULE_BASE,
    LOG_MODULE_UFS,
    LOG_MODULE_CACHE,
    LOG_MODULE_TRANSPORT,
    LOG_MODULE_WORKER,
    LOG_MODULE_CLIENT,
    LOG_MODULE_FS,
    LOG_MODULE_CLI,
    LOG_MODULES,
    LOG_MODULE_BENCH = LOG_MODULE_CLI,
};

#ifndef LOG_MODULE
#define LOG_MODULE LOG_MODULE_CLI
#endif

/* The names in order, each list ended by NULL. */
extern const char *const log_level_names[];
extern const char *const log_format_names[];
extern const char *const log_module_names[];

/* `levels` is of LEVEL and MODULE=LEVEL, between commas and in turn. A bad one changes nothing. */
int log_set_levels(const char *levels, struct error *err);
int log_check_levels(const char *levels, struct error *err);
enum log_level log_level_of(enum log_module module);

void log_set_format(enum log_format format);

/* While it is muted, nothing is written at any level. */
void log_set_muted(bool is_muted);

/* In a child of fork(), where the thread that was writing is gone. */
void log_recover_from_fork(void);

/*
 * From now on the log goes to `path`, which becomes PATH.old whenever it has `max_bytes`. With
 * `takes_stderr`, so does whatever else is written there. Once, before there are threads.
 */
int log_open_file(const char *path, uint64_t max_bytes, bool takes_stderr, struct error *err);

/* Each place in the code may write so many messages in a period, and the rest are only counted. */
#define LOG_PERIOD_S 10
#define LOG_BURST 100
#define LOG_DEBUG_BURST 10000

uint64_t log_suppressed(void);

/*
 * Control bytes are escaped, so names from outside can be logged as they are. The arguments are
 * evaluated only if the level is on.
 */
#define log_write(level, ...)                              \
    ({                                                     \
        static struct log_site log_site_ = {LOG_MODULE};   \
        const enum log_level log_level_ = (level);         \
        if (log_level_ <= log_level_of(LOG_MODULE))        \
            log_emit(&log_site_, log_level_, __VA_ARGS__); \
    })

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* The log's lock is over all but the module. Debug messages have an allowance of their own. */
struct log_site {
    enum log_module module;
    struct log_allowance {
        int64_t period_end_ms;
        unsigned written;
        uint64_t suppressed; /* since the last that was written */
    } usual, debug;
};

void log_emit(struct log_site *site, enum log_level level, const char *format, ...) PRINTF_LIKE(3);
