/*
 * An exam is a few checks that may hang: on a driver, a name server, an origin or a worker. Each
 * runs on a thread of its own, and one that is overdue is named and left behind.
 */
#pragma once

#include <stdatomic.h>

#include "cli/doctor_findings.h"

/* Lives inside what it examines. Its owner fills in the first part, and zeroes the rest. */
struct exam {
    void (*run)(struct exam *exam);
    const char *subject;
    const char *cure;           /* for being overdue */
    enum grade overdue_grade;   /* likewise */
    _Atomic(const char *) step; /* the name of the check under way */

    struct findings findings;
    struct exam *next;
    pthread_t thread;
    int64_t deadline_ms;
    atomic_bool has_ended;
    enum { EXAM_WAITING, EXAM_RUNNING, EXAM_DONE, EXAM_ABANDONED } state;
};

/* Starts zeroed but for the first part. */
struct examiner {
    int64_t timeout_ms; /* of each exam, from its own start */
    struct findings *findings;

    struct exam *first, *last;
    /* A thread may still be using its exam and all that it points to, so nothing may be freed. */
    bool has_abandoned;
};

/* For `run`: goes on to another check. */
static inline struct check exam_begin(struct exam *exam, const char *name)
{
    exam->step = name;
    return (struct check){&exam->findings, name, exam->subject};
}

void examiner_add(struct examiner *examiner, struct exam *exam);

/* Runs those that were added, many at once, and appends their findings in that order. */
void examiner_run(struct examiner *examiner);
