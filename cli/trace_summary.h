/* What `warmfs trace --summary` makes of the events, in bounded memory. */
#pragma once

#include <jansson.h>

#include "base/trace.h"

struct trace_summary;

/* Times are the events'. NULL without memory. */
struct trace_summary *trace_summary_create(int64_t start_ns);

/* NULL is allowed. */
void trace_summary_free(struct trace_summary *summary);

/* Its strings are UTF-8. */
void trace_summary_add(struct trace_summary *summary, const struct trace_event *event);

/* As docs/tracing.md gives it, less "schema", "lost" and "lapses". NULL without memory. */
json_t *trace_summary_report(const struct trace_summary *summary, int64_t end_ns);
