/*
 * Errors with causes. A function that can fail returns 0 or a negative errno and describes the
 * failure in the caller's struct error. Each caller adds its context on the way up, and the top
 * reports the chain once: "read a.jpg: worker gpu1:7460: GET http://...: 403 AccessDenied".
 */
#pragma once

#include <errno.h>

#include "base/util.h"

#define ERROR_TEXT_MAX 1024

struct error {
    int code;                  /* 0, or a negative errno */
    char text[ERROR_TEXT_MAX]; /* one line with control bytes escaped; valid only if code != 0 */
};

/* Records a cause and evaluates to `errnum`, a negative errno. */
#define error_set(err, errnum, ...) ERROR_RECORD(error_format, err, errnum, __VA_ARGS__)

/* As error_set(), and appends ": " and the system's words for `errnum`. */
#define error_sys(err, errnum, ...) ERROR_RECORD(error_format_sys, err, errnum, __VA_ARGS__)

#define error_no_memory(err) error_set(err, -ENOMEM, "out of memory")

/* Puts context in front of the text and returns the code. Long context is cut, never the cause. */
int error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* The macros exist so that compilers and analysers see which value comes back. */
#define ERROR_RECORD(function, err, errnum, ...) \
    ({                                           \
        const int error_code_ = (errnum);        \
        function(err, error_code_, __VA_ARGS__); \
        if (error_code_ >= 0)                    \
            __builtin_unreachable();             \
        error_code_;                             \
    })

void error_format(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);
void error_format_sys(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);
