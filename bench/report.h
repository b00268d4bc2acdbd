/* The result of a run, as a table or as JSON. */
#pragma once

#include "bench/origin.h"
#include "bench/phases.h"

struct report {
    const char *source;
    const struct origin_pace *simulated; /* NULL if the source is real */
    const struct strings *mount_args;
    const char *transport;
    uint64_t cache_bytes;
    uint64_t reserve_bytes;
    unsigned threads;
    const struct cloud *cloud;
    const struct phases *phases;
    const struct error *failure; /* why the run ended early, or NULL */
};

int report_print_table(const struct report *report, FILE *out, struct error *err);
int report_print_json(const struct report *report, FILE *out, struct error *err);
