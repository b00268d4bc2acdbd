#include "base/error.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* A message can hold several paths before it is shortened to fit. */
#define DRAFT_MAX (8 * ERROR_TEXT_MAX)

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* Escapes `draft` into the error. If it is too long the middle goes: the cause stands last. */
static void store(struct error *err, const char *draft)
{
    static const char gap[] = "...";
    size_t head = ERROR_TEXT_MAX / 4;
    size_t tail = ERROR_TEXT_MAX - head - sizeof gap;
    char escaped[DRAFT_MAX];
    size_t length = text_escape(escaped, sizeof escaped, draft);

    if (length < sizeof err->text) {
        memcpy(err->text, escaped, length + 1);
        return;
    }
    while (continues_character(escaped[head]))
        head--;
    while (continues_character(escaped[length - tail]))
        tail--;
    (void)snprintf(err->text, sizeof err->text, "%.*s%s%.*s", (int)head, escaped, gap, (int)tail,
                   escaped + length - tail);
}

static void record(struct error *err, int code, const char *cause, const char *format, va_list args)
{
    char draft[DRAFT_MAX];

    assert(code < 0);
    (void)vsnprintf(draft, sizeof draft - ERROR_TEXT_MAX - 2, format, args);
    if (cause) {
        size_t length = strlen(draft);
        (void)snprintf(draft + length, sizeof draft - length, ": %s", cause);
    }
    store(err, draft);
    err->code = code;
}

void error_format(struct error *err, int code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    record(err, code, NULL, format, args);
    va_end(args);
}

void error_format_sys(struct error *err, int code, const char *format, ...)
{
    char words[128];
    va_list args;

    va_start(args, format);
    record(err, code, strerror_r(-code, words, sizeof words), format, args);
    va_end(args);
}

int error_wrap(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    record(err, err->code, err->text, format, args);
    va_end(args);
    return err->code;
}
