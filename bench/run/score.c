#include "bench/run/score.h"

#include <math.h>

#include "base/clock.h"
#include "base/util.h"
#include "bench/run/result_json.h"

#define DOUBLINGS_MAX 32

static int64_t point_ms(const struct timeline *timeline)
{
    return (int64_t)SCORE_POINT_MS << timeline->doublings;
}

static void halve(struct timeline *timeline)
{
    for (size_t i = 0; i < SCORE_POINTS_MAX; i++) {
        uint64_t bytes = timeline->bytes[i];
        uint64_t operations = timeline->operations[i];

        timeline->bytes[i] = timeline->operations[i] = 0;
        timeline->bytes[i / 2] += bytes;
        timeline->operations[i / 2] += operations;
    }
    timeline->count = (timeline->count + 1) / 2;
    timeline->doublings++;
}

void timeline_add(struct timeline *timeline, int64_t at_ms, uint64_t bytes, uint64_t operations)
{
    while (at_ms / point_ms(timeline) >= SCORE_POINTS_MAX)
        halve(timeline);
    size_t point = (size_t)(MAX(at_ms, 0) / point_ms(timeline));
    timeline->bytes[point] += bytes;
    timeline->operations[point] += operations;
    timeline->count = MAX(timeline->count, point + 1);
}

void score_merge(struct score *into, const struct score *from)
{
    const struct timeline *line = &from->timeline;

    into->bytes += from->bytes;
    into->operations += from->operations;
    into->files += from->files;
    into->errors += from->errors;
    into->mismatches += from->mismatches;
    into->seconds = fmax(into->seconds, from->seconds);
    into->is_cut_short |= from->is_cut_short;
    histogram_merge(&into->latency, &from->latency);
    while (into->timeline.doublings < line->doublings)
        halve(&into->timeline);
    for (size_t i = 0; i < line->count; i++)
        timeline_add(&into->timeline, (int64_t)i * point_ms(line), line->bytes[i],
                     line->operations[i]);
}

static json_t *describe_latency(const struct histogram *histogram)
{
    json_t *times = json_array();
    json_t *counts = json_array();

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (histogram->buckets[i] > 0) {
            json_array_append_new(times, json_integer(histogram_bucket_ns(i)));
            json_array_append_new(counts, result_count(histogram->buckets[i]));
        }
    }
    return json_pack("{s:o, s:o}", "ns", times, "counts", counts);
}

static json_t *describe_timeline(const struct timeline *timeline)
{
    json_t *bytes = json_array();
    json_t *operations = json_array();

    for (size_t i = 0; i < timeline->count; i++) {
        json_array_append_new(bytes, result_count(timeline->bytes[i]));
        json_array_append_new(operations, result_count(timeline->operations[i]));
    }
    return json_pack("{s:I, s:o, s:o}", "interval_ms", (json_int_t)point_ms(timeline), "bytes",
                     bytes, "operations", operations);
}

static json_t *rate(double amount, const struct score *score)
{
    return json_real(score->seconds > 0 ? amount / score->seconds : 0);
}

static json_t *percentile_ms(const struct score *score, double percent)
{
    return json_real((double)histogram_percentile_ns(&score->latency, percent) / NS_PER_MS);
}

json_t *score_describe(const struct score *score, const char *name, const char *operation,
                       const char *figure)
{
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"name", result_text(name)},
        {"operation", result_text(operation)},
        {"figure", result_text(figure)},
        {"complete", json_boolean(!score->is_cut_short)},
        {"seconds", json_real(score->seconds)},
        {"bytes", result_count(score->bytes)},
        {"operations", result_count(score->operations)},
        {"files", result_count(score->files)},
        {"errors", result_count(score->errors)},
        {"mismatches", result_count(score->mismatches)},
        {"mb_per_s", rate((double)score->bytes / 1e6, score)},
        {"operations_per_s", rate((double)score->operations, score)},
        {"files_per_s", rate((double)score->files, score)},
        {"p50_ms", percentile_ms(score, 50)},
        {"p95_ms", percentile_ms(score, 95)},
        {"p99_ms", percentile_ms(score, 99)},
        {"p999_ms", percentile_ms(score, 99.9)},
        {"max_ms", percentile_ms(score, 100)},
        {"latency", describe_latency(&score->latency)},
        {"timeline", describe_timeline(&score->timeline)},
    };
    json_t *phase = json_object();
    int failures = 0;

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        failures += json_object_set_new(phase, fields[i].key, fields[i].value) != 0;
    if (failures == 0)
        return phase;
    json_decref(phase);
    return NULL;
}

static uint64_t whole(const json_t *number)
{
    return (uint64_t)MAX(json_integer_value(number), 0);
}

static uint64_t item(const json_t *object, const char *key, size_t index)
{
    return whole(json_array_get(json_object_get(object, key), index));
}

void score_read(struct score *score, const json_t *phase)
{
    const json_t *latency = json_object_get(phase, "latency");
    const json_t *line = json_object_get(phase, "timeline");
    struct timeline *timeline = &score->timeline;

    *score = (struct score){
        .bytes = whole(json_object_get(phase, "bytes")),
        .operations = whole(json_object_get(phase, "operations")),
        .files = whole(json_object_get(phase, "files")),
        .errors = whole(json_object_get(phase, "errors")),
        .mismatches = whole(json_object_get(phase, "mismatches")),
        .seconds = fmax(result_number(phase, "seconds"), 0),
        .is_cut_short = !json_is_true(json_object_get(phase, "complete")),
    };
    for (size_t i = 0; i < json_array_size(json_object_get(latency, "ns")); i++)
        histogram_add_many(&score->latency, (int64_t)item(latency, "ns", i),
                           item(latency, "counts", i));
    while (timeline->doublings < DOUBLINGS_MAX &&
           (double)point_ms(timeline) < result_number(line, "interval_ms"))
        timeline->doublings++;
    timeline->count = MIN(json_array_size(json_object_get(line, "bytes")), SCORE_POINTS_MAX);
    for (size_t i = 0; i < timeline->count; i++) {
        timeline->bytes[i] = item(line, "bytes", i);
        timeline->operations[i] = item(line, "operations", i);
    }
}
