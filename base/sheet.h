/* The values of metrics at one moment. One thread at a time. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/timing.h"

enum metric_kind { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM };

/* A constant. Units are seconds and bytes, and a counter's name ends in _total. */
struct metric {
    const char *name;
    enum metric_kind kind;
    const char *help;
};

/* Names and values in turn: LABELS("op", "read"). Values may be any text, but of a bounded set. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct series {
    const struct metric *metric;
    const char *const *labels; /* as LABELS() gives them, in valid UTF-8; never NULL */
    double value;              /* of a histogram, its sum in seconds */
    uint64_t *buckets;         /* of a histogram, TIMING_BUCKETS counts that are not cumulative */
};

/* Starts zeroed. Failure is sticky. */
struct sheet {
    void *tree;
    bool failed; /* out of memory */
};

/* Each adds to what the series already has, so shards need no merging. `labels` may be NULL. */
void sheet_put(struct sheet *sheet, const struct metric *metric, const char *const *labels,
               double value);
void sheet_put_count(struct sheet *sheet, const struct metric *metric, const char *const *labels,
                     uint64_t count);
void sheet_put_ns(struct sheet *sheet, const struct metric *metric, const char *const *labels,
                  uint64_t ns);
void sheet_put_timing(struct sheet *sheet, const struct metric *metric, const char *const *labels,
                      const struct timing *timing);

/* In order of name, and then of labels. */
void sheet_visit(const struct sheet *sheet, void (*visit)(void *arg, const struct series *series),
                 void *arg);

/* Appends Prometheus's text format, version 0.0.4. */
void sheet_print(const struct sheet *sheet, struct writer *out);

void sheet_free(struct sheet *sheet);
