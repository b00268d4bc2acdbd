/* What the doctor has found, in order. The names of checks are a promise (docs/doctor.md). */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

enum grade { GRADE_PASS, GRADE_UNKNOWN, GRADE_WARN, GRADE_FAIL, GRADES };

/* Any thread. */
struct findings {
    pthread_mutex_t lock;
    json_t *items; /* as --json has them; NULL while there are none */
    size_t counts[GRADES];
    bool failed; /* out of memory */
};

#define FINDINGS_INIT ((struct findings){PTHREAD_MUTEX_INITIALIZER})

/* One question about one thing. */
struct check {
    struct findings *findings;
    const char *name;
    const char *subject; /* a port, a worker or a source; NULL for this machine */
};

/* All but a pass have a cure. That of an unknown says how to find out. Any text is safe. */
void check_note(struct check check, enum grade grade, const char *cure, const char *format, ...)
    PRINTF_LIKE(4);

#define check_pass(check, ...) check_note(check, GRADE_PASS, NULL, __VA_ARGS__)
#define check_unknown(check, cure, ...) check_note(check, GRADE_UNKNOWN, cure, __VA_ARGS__)
#define check_warn(check, cure, ...) check_note(check, GRADE_WARN, cure, __VA_ARGS__)
#define check_fail(check, cure, ...) check_note(check, GRADE_FAIL, cure, __VA_ARGS__)

static inline enum grade grade_fail_if(bool is_fatal)
{
    return is_fatal ? GRADE_FAIL : GRADE_WARN;
}

/* A few words, cut to fit. Use as phrase(...).text within one expression. */
struct phrase {
    char text[400];
};

struct phrase phrase(const char *format, ...) PRINTF_LIKE(1);

/* Adds an item to a list, behind a comma unless it is the first. A full list says so. */
void phrase_add(struct phrase *list, const char *format, ...) PRINTF_LIKE(2);

/* Appends all of `from`, and empties it. */
void findings_move(struct findings *to, struct findings *from);

/* Once nobody adds to them. */
int findings_print(const struct findings *findings, bool as_json, FILE *out, struct error *err);
void findings_free(struct findings *findings);
