/* A sheet in Prometheus's text format. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/sheet.h"

struct printer {
    struct writer *out;
    const char *last_name;
};

static void put_words(struct writer *out, const char *const *words)
{
    for (; *words; words++)
        put_bytes(out, *words, strlen(*words));
}

#define PUT(out, ...) put_words(out, (const char *const[]){__VA_ARGS__, NULL})

/* A sheet's labels hold no control characters, so no line feed needs escaping. */
static void put_label(struct writer *out, bool is_first, const char *name, const char *value)
{
    PUT(out, is_first ? "{" : ",", name, "=\"");
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            put_u8(out, '\\');
        put_u8(out, (uint8_t)*value);
    }
    put_u8(out, '"');
}

struct sample {
    const char *suffix;
    const char *bound; /* of a bucket, or NULL */
    double value;
};

static void put_sample(struct writer *out, const struct series *series, struct sample sample)
{
    char number[32];
    size_t count = 0;

    PUT(out, series->metric->name, sample.suffix);
    for (; series->labels[count]; count += 2)
        put_label(out, count == 0, series->labels[count], series->labels[count + 1]);
    if (sample.bound)
        put_label(out, count == 0, "le", sample.bound);
    (void)snprintf(number, sizeof number, "%.15g", sample.value);
    PUT(out, count > 0 || sample.bound ? "} " : " ", number, "\n");
}

static void put_histogram(struct writer *out, const struct series *series)
{
    double count = 0;

    for (size_t i = 0; i < TIMING_BUCKETS; i++) {
        char bound[32] = "+Inf";

        if (i < TIMING_BOUNDS)
            (void)snprintf(bound, sizeof bound, "%g", (double)timing_bounds_ns[i] / NS_PER_S);
        count += (double)series->buckets[i];
        put_sample(out, series, (struct sample){"_bucket", bound, count});
    }
    put_sample(out, series, (struct sample){"_sum", .value = series->value});
    put_sample(out, series, (struct sample){"_count", .value = count});
}

static void put_series(void *arg, const struct series *series)
{
    static const char *const kinds[] = {"counter", "gauge", "histogram"};
    const struct metric *metric = series->metric;
    struct printer *printer = arg;

    if (strcmp(metric->name, printer->last_name) != 0)
        PUT(printer->out, "# HELP ", metric->name, " ", metric->help, "\n# TYPE ", metric->name,
            " ", kinds[metric->kind], "\n");
    printer->last_name = metric->name;
    if (series->buckets)
        put_histogram(printer->out, series);
    else
        put_sample(printer->out, series, (struct sample){"", .value = series->value});
}

void sheet_print(const struct sheet *sheet, struct writer *out)
{
    sheet_visit(sheet, put_series, &(struct printer){out, ""});
}
