/*
 * Inquiries: what `top`, `trace`, `errors`, `log-level`, `restart` and `doctor` ask of a running
 * process. They are the same for a mount, by CONTROL_INQUIRE, and for a worker, by OP_INQUIRE. A
 * question is a JSON object, whose "ask" picks the answer. The keys are part of the interface
 * between releases.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/failures.h"
#include "base/trace.h"
#include "fs/succession.h"

#define INQUIRY_QUESTION_BYTES_MAX 2048

struct asker {
    bool is_trusted;  /* the mount's owner, root, or a holder of the key */
    const char *path; /* what it asks about, from the mount's top: "/a/b". NULL for all */
    /* Only if it is not trusted. */
    bool (*may_see)(const struct asker *asker, const struct failure *failure);
    struct succession *succession; /* of the process that is asked, or NULL */
};

/* On a thread that may block, for a moment. The caller owns `answer`. */
typedef int inquiry_answerer(const json_t *question, const struct asker *asker, json_t **answer,
                             struct error *err);

/* Any of those below. */
inquiry_answerer inquiry_answer;

/*
 * {"ask": "metrics"} -> {"time": seconds on the process's steady clock, "bounds": [seconds, ...],
 *                        "series": [{"name", "labels": {...}, "value", "buckets": [...]}]}
 * Only a histogram has "buckets": a count for each bound and one more, which are not cumulative.
 * Its "value" is its sum.
 */
inquiry_answerer inquiry_metrics;

/* {"ask": "log-level", "set": "ufs=debug"} -> {"levels": {MODULE: LEVEL, ...}}. "set" is optional.
 */
inquiry_answerer inquiry_log_level;

/*
 * {"ask": "errors"} -> {"errors": [{"op", "path", "pid", "process", "errno", "cause" or null,
 *                                   "count", "first_ns", "last_ns"}], "dropped"}
 */
inquiry_answerer inquiry_errors;

/*
 * {"ask": "trace", "listener"} -> {"listener", "time_ns", "events", "lost", "more", "last_ns"}
 *
 * A listener that is unknown, as 0 is, gets a new number. "last_ns" is when the last event ended
 * that was gone through, whatever its path. With "leave": true, the listener ends.
 */
inquiry_answerer inquiry_trace;

/*
 * {"ask": "process"} -> {"pid", "version", "generation", "serving", "restart_failure" or null}
 * "generation" counts the processes that have served before it.
 */
inquiry_answerer inquiry_process;

/* {"ask": "restart", "generation"} -> the same. Any other generation only answers, so the question
 * may be sent again. */
inquiry_answerer inquiry_restart;

/* Decodes one of those "events", whose strings it borrows. */
bool inquiry_get_event(json_t *item, struct trace_event *event);
