#include "base/log.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log_file.h"
#include "base/text.h"

#define MESSAGE_MAX 4000
#define LINE_MAX_BYTES (2 * MESSAGE_MAX + 256)
#define LEVELS_TEXT_MAX 512

const char *const log_level_names[] = {"error", "warn", "info", "debug", NULL};
const char *const log_format_names[] = {"text", "json", NULL};
const char *const log_module_names[] = {"base",   "ufs", "cache", "transport", "worker",
                                        "client", "fs",  "cli",   NULL};

/* Levels are kept less LOG_LEVEL_INFO, so that they start there. */
static _Atomic int offsets[LOG_MODULES];
static _Atomic bool is_json;
static _Atomic bool muted;
static _Atomic uint64_t suppressed;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct message {
    enum log_module module;
    enum log_level level;
    const char *text;    /* escaped */
    uint64_t suppressed; /* before it, at the same place */
};

enum log_level log_level_of(enum log_module module)
{
    return LOG_LEVEL_INFO + atomic_load_explicit(&offsets[module], memory_order_relaxed);
}

static int index_of(const char *const *names, char *word)
{
    word = text_trim(word);
    for (int i = 0; names[i]; i++)
        if (strcasecmp(names[i], word) == 0)
            return i;
    return -1;
}

/* `chosen` gets a level for each module that is named, and -1 for the rest. */
static int parse_levels(const char *levels, int chosen[LOG_MODULES], struct error *err)
{
    char copy[LEVELS_TEXT_MAX];

    memset(chosen, -1, LOG_MODULES * sizeof *chosen);
    if (snprintf(copy, sizeof copy, "%s", levels) >= (int)sizeof copy)
        return error_set(err, -EINVAL, "the levels may take %d bytes at most", LEVELS_TEXT_MAX - 1);
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        char *name = strchr(item, '=') ? strsep(&item, "=") : NULL;
        int module = name ? index_of(log_module_names, name) : 0;
        int level = index_of(log_level_names, item);

        if (module < 0)
            return error_set(err, -EINVAL,
                             "there is no module \"%s\"; they are base, ufs, cache, transport, "
                             "worker, client, fs and cli",
                             name);
        if (level < 0)
            return error_set(err, -EINVAL,
                             "there is no level \"%s\"; they are error, warn, info and debug",
                             item);
        for (int i = 0; i < LOG_MODULES; i++)
            if (!name || i == module)
                chosen[i] = level;
    }
    return 0;
}

int log_check_levels(const char *levels, struct error *err)
{
    int chosen[LOG_MODULES];

    return parse_levels(levels, chosen, err);
}

int log_set_levels(const char *levels, struct error *err)
{
    int chosen[LOG_MODULES];

    int rc = parse_levels(levels, chosen, err);
    for (int i = 0; rc == 0 && i < LOG_MODULES; i++)
        if (chosen[i] >= 0)
            offsets[i] = chosen[i] - LOG_LEVEL_INFO;
    return rc;
}

void log_set_format(enum log_format format)
{
    is_json = format == LOG_FORMAT_JSON;
}

void log_set_muted(bool is_muted)
{
    muted = is_muted;
}

void log_recover_from_fork(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

uint64_t log_suppressed(void)
{
    return suppressed;
}

static int format_json(char *line, const char *time, const struct message *message)
{
    char quoted[2 * MESSAGE_MAX];
    char *end = quoted;

    for (const char *next = message->text; *next; next++) {
        if (*next == '"' || *next == '\\')
            *end++ = '\\';
        *end++ = *next;
    }
    *end = '\0';
    return snprintf(line, LINE_MAX_BYTES,
                    "{\"time\":\"%s\",\"module\":\"%s\",\"level\":\"%s\",\"message\":\"%s\","
                    "\"suppressed\":%" PRIu64 "}\n",
                    time, log_module_names[message->module], log_level_names[message->level],
                    quoted, message->suppressed);
}

static int format_text(char *line, const char *time, const struct message *message)
{
    char note[64] = "";

    if (message->suppressed > 0)
        (void)snprintf(note, sizeof note, " (after %" PRIu64 " like it that were left out)",
                       message->suppressed);
    return snprintf(line, LINE_MAX_BYTES, "%s %s %s: %s%s\n", time,
                    log_module_names[message->module], log_level_names[message->level],
                    message->text, note);
}

static void put_line(const struct message *message)
{
    const time_t now_ms = clock_date_ns() / NS_PER_MS;
    char line[LINE_MAX_BYTES];
    char time[48];
    struct tm parts;

    size_t length = strftime(time, sizeof time, "%Y-%m-%dT%H:%M:%S",
                             gmtime_r(&(time_t){now_ms / 1000}, &parts));
    (void)snprintf(time + length, sizeof time - length, ".%03dZ", (int)(now_ms % 1000));
    log_file_write(line, (size_t)(is_json ? format_json : format_text)(line, time, message));
}

/* Returns how many more the place may write in this period, which is -1 if not even this one. */
static int take_turn(struct log_site *site, struct message *message)
{
    bool is_debug = message->level == LOG_LEVEL_DEBUG;
    struct log_allowance *allowance = is_debug ? &site->debug : &site->usual;
    int64_t now_ms = clock_now_ms();

    pthread_mutex_lock(&lock);
    if (now_ms >= allowance->period_end_ms) {
        allowance->period_end_ms = now_ms + INT64_C(1000) * LOG_PERIOD_S;
        allowance->written = 0;
    }
    int left = (is_debug ? LOG_DEBUG_BURST : LOG_BURST) - (int)allowance->written - 1;
    if (left >= 0) {
        allowance->written++;
        message->suppressed = allowance->suppressed;
        allowance->suppressed = 0;
    } else {
        allowance->suppressed++;
        suppressed++;
    }
    pthread_mutex_unlock(&lock);
    return left;
}

void log_emit(struct log_site *site, enum log_level level, const char *format, ...)
{
    const int saved = errno;
    char draft[MESSAGE_MAX];
    char escaped[MESSAGE_MAX];
    struct message message = {site->module, level, escaped};
    va_list args;

    int left = muted ? -1 : take_turn(site, &message);
    if (left < 0)
        return;
    va_start(args, format);
    (void)vsnprintf(draft, sizeof draft, format, args);
    va_end(args);
    text_escape(escaped, sizeof escaped, draft);
    put_line(&message);
    if (left == 0)
        put_line(&(struct message){site->module, level,
                                   "more like the last are left out for a few seconds"});
    errno = saved;
}
