#include "base/sheet.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

#define LABEL_WORDS_MAX 12
#define LABEL_BYTES_MAX 320 /* holds a host's name and its port */

struct row {
    struct series series;
    char *words[LABEL_WORDS_MAX + 1];
};

struct visit {
    void (*visit)(void *arg, const struct series *series);
    void *arg;
};

static int compare(const void *one, const void *other)
{
    const struct row *a = one;
    const struct row *b = other;
    int order = strcmp(a->series.metric->name, b->series.metric->name);

    for (size_t i = 0; order == 0 && (a->words[i] || b->words[i]); i++)
        order = strcmp(a->words[i] ?: "", b->words[i] ?: "");
    return order;
}

static void free_row(void *arg)
{
    struct row *row = arg;

    for (size_t i = 0; row && row->words[i]; i++)
        free(row->words[i]);
    if (row)
        free(row->series.buckets);
    free(row);
}

static struct row *make_row(const struct metric *metric, const char *const *labels)
{
    struct row *row = calloc(1, sizeof *row);
    bool is_whole = row;

    for (size_t i = 0; is_whole && labels && labels[i] && i < LABEL_WORDS_MAX; i++) {
        char word[LABEL_BYTES_MAX];

        text_escape(word, sizeof word, labels[i]);
        row->words[i] = strdup(word);
        is_whole = row->words[i];
    }
    if (is_whole && metric->kind == METRIC_HISTOGRAM) {
        row->series.buckets = calloc(TIMING_BUCKETS, sizeof *row->series.buckets);
        is_whole = row->series.buckets;
    }
    if (!is_whole) {
        free_row(row);
        return NULL;
    }
    row->series.metric = metric;
    row->series.labels = (const char *const *)row->words;
    return row;
}

static struct series *series_of(struct sheet *sheet, const struct metric *metric,
                                const char *const *labels)
{
    struct row *row = make_row(metric, labels);
    struct row **place = row ? tsearch(row, &sheet->tree, compare) : NULL;

    if (!place || *place != row)
        free_row(row);
    sheet->failed |= !place;
    return place ? &(*place)->series : NULL;
}

void sheet_put(struct sheet *sheet, const struct metric *metric, const char *const *labels,
               double value)
{
    struct series *series = series_of(sheet, metric, labels);

    if (series)
        series->value += value;
}

void sheet_put_count(struct sheet *sheet, const struct metric *metric, const char *const *labels,
                     uint64_t count)
{
    sheet_put(sheet, metric, labels, (double)count);
}

void sheet_put_ns(struct sheet *sheet, const struct metric *metric, const char *const *labels,
                  uint64_t ns)
{
    sheet_put(sheet, metric, labels, (double)ns / NS_PER_S);
}

void sheet_put_timing(struct sheet *sheet, const struct metric *metric, const char *const *labels,
                      const struct timing *timing)
{
    struct series *series = series_of(sheet, metric, labels);

    if (!series)
        return;
    series->value += (double)timing->sum_ns / NS_PER_S;
    for (size_t i = 0; i < TIMING_BUCKETS; i++)
        series->buckets[i] += timing->buckets[i];
}

static void visit_node(const void *node, VISIT turn, void *arg)
{
    const struct visit *visit = arg;

    if (turn == postorder || turn == leaf) /* which is to say, in order */
        visit->visit(visit->arg, &(*(struct row *const *)node)->series);
}

void sheet_visit(const struct sheet *sheet, void (*visit)(void *arg, const struct series *series),
                 void *arg)
{
    twalk_r(sheet->tree, visit_node, &(struct visit){visit, arg});
}

void sheet_free(struct sheet *sheet)
{
    tdestroy(sheet->tree, free_row);
    *sheet = (struct sheet){0};
}
