/* How `warmfs trace` and `warmfs errors` show things to people, on standard output. */
#pragma once

#include <jansson.h>

#include "base/trace.h"

struct short_text {
    char text[40];
};

/* "ok" for 0, and "EIO" for -EIO. */
struct short_text result_name(int code);

/* In local time, by strftime(). */
struct short_text date_text(int64_t since_1970_ns, const char *format);

/* Prints text from outside, escaped. NULL is "". */
void print_escaped(const char *text);

void trace_print_heading(void);
void trace_print_event(const struct trace_event *event);

/* The whole of --summary --json. */
int trace_print_summary(const json_t *report, struct error *err);
