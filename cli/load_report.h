/* What load, pin, unpin and free say when they have ended. */
#pragma once

#include <jansson.h>

#include "client/job.h"

struct load_report {
    enum job_kind kind;
    struct job_status status;
    json_t *failures; /* those that are named */
    bool fits;        /* as it was judged before anything was fetched */
    double seconds;
};

/* Failures go to standard error, and the result to standard output. Returns the exit status. */
int load_report_print(const struct load_report *report, bool as_json);

/* "1 file", "2 files". Use as count_of(...).text within one expression. */
struct count_text {
    char text[48];
};

struct count_text count_of(uint64_t count, const char *noun);
