#include "bench/layers_report.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "bench/stack.h"

const struct column layers_columns[] = {
    {"MB/s", "mb_per_s", COLUMN_FIGURE},
    {"ops/s", "operations_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},
    {"p99", "p99_ms", COLUMN_MS},
    {"x floor", "floor_ratio", COLUMN_RATIO},
    {"x sleeping", "sleeping_floor_ratio", COLUMN_RATIO},
    {0},
};

struct spread {
    double low, median, high;
};

static int compare_doubles(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;

    return (difference > 0) - (difference < 0);
}

static const json_t *rates_of(const json_t *phase)
{
    return json_object_get(json_object_get(phase, "runs"), "operations_per_s");
}

/* Over the rounds that both have had; all 0 if there are none. */
static struct spread ratio_of(const json_t *phase, const json_t *phases, enum layer_kind base)
{
    const json_t *bases = NULL;
    double ratios[RESULT_REPEATS_MAX];

    for (size_t i = 0; i < json_array_size(phases); i++)
        if (strcmp(result_string(json_array_get(phases, i), "name"), layer_names[base]) == 0)
            bases = rates_of(json_array_get(phases, i));
    size_t count = MIN(json_array_size(rates_of(phase)), json_array_size(bases));
    if (count == 0)
        return (struct spread){0};
    for (size_t i = 0; i < count; i++)
        ratios[i] = json_number_value(json_array_get(rates_of(phase), i)) /
                    json_number_value(json_array_get(bases, i));
    qsort(ratios, count, sizeof *ratios, compare_doubles);
    return (struct spread){ratios[0], (ratios[(count - 1) / 2] + ratios[count / 2]) / 2,
                           ratios[count - 1]};
}

void layers_conclude(const struct job *job, json_t *result)
{
    static const char *const keys[] = {
        "name",   "mb_per_s",    "operations_per_s",  "p50_ms",
        "p99_ms", "floor_ratio", "floor_ratio_range", "sleeping_floor_ratio"};
    const json_t *phases = json_object_get(result, "phases");
    json_t *layers = json_array();
    json_t *phase;
    size_t i;

    json_array_foreach(phases, i, phase) {
        struct spread ratio = ratio_of(phase, phases, LAYER_FLOOR);
        json_t *layer = json_object();

        json_object_update_new(
            phase, json_pack("{s:f, s:[f, f], s:f}", "floor_ratio", ratio.median,
                             "floor_ratio_range", ratio.low, ratio.high, "sleeping_floor_ratio",
                             ratio_of(phase, phases, LAYER_FLOOR_SLEEPING).median));
        for (size_t k = 0; k < ARRAY_SIZE(keys); k++)
            json_object_set(layer, keys[k], json_object_get(phase, keys[k]));
        json_array_append_new(layers, layer);
    }
    json_object_update_missing(result, job->parameters);
    json_object_set_new(result, "rounds", result_count(job->settings->repeat));
    json_object_set_new(result, "layers", layers);
}

static void add_row(struct table *table, const json_t *layer, double floor_rate)
{
    const json_t *range = json_object_get(layer, "floor_ratio_range");
    double ratio = result_number(layer, "floor_ratio");

    table_add(table, "%s", result_string(layer, "name"));
    table_add_figure(table, result_number(layer, "mb_per_s"), "");
    table_add_figure(table, result_number(layer, "operations_per_s"), "");
    table_add_duration(table, (int64_t)(result_number(layer, "p50_ms") * NS_PER_MS));
    table_add_duration(table, (int64_t)(result_number(layer, "p99_ms") * NS_PER_MS));
    table_add(table, "%.2f", ratio);
    table_add(table, "%.2f-%.2f", json_number_value(json_array_get(range, 0)),
              json_number_value(json_array_get(range, 1)));
    table_add(table, "%.2f", result_number(layer, "sleeping_floor_ratio"));
    if (ratio > 0)
        table_add(table, "%+.1f us", 1e6 / floor_rate * (1 / ratio - 1));
    else
        table_add(table, "-");
}

int layers_print(const struct job *job, const json_t *result, FILE *out, struct error *err)
{
    const bool is_random = strcmp(result_string(result, "order"), "random") == 0;
    const struct table_column columns[] = {{"layer", true},
                                           {"MB/s"},
                                           {is_random ? "reads/s" : "files/s"},
                                           {"p50"},
                                           {"p99"},
                                           {"x floor"},
                                           {"range"},
                                           {"x sleeping"},
                                           {is_random ? "over floor/read" : "over floor/file"},
                                           {0}};
    const json_t *phases = json_object_get(result, "phases");
    struct table table = {.columns = columns};
    double floor_rate = 0;
    const json_t *phase;
    size_t i;

    (void)fprintf(out,
                  "Warm reads of %.0f x %s, %s, with %.0f thread%s%s; medians of %zu rounds\n\n",
                  result_number(result, "files"),
                  units_size((uint64_t)result_number(result, "file_bytes")).text,
                  result_string(result, "order"), result_number(result, "threads"),
                  result_number(result, "threads") == 1 ? "" : "s",
                  json_is_true(json_object_get(result, "direct_io")) ? " and direct I/O" : "",
                  json_array_size(rates_of(json_array_get(phases, 0))));
    json_array_foreach(phases, i, phase)
        if (strcmp(result_string(phase, "name"), layer_names[LAYER_FLOOR]) == 0)
            floor_rate = result_number(phase, "operations_per_s");
    json_array_foreach(phases, i, phase)
        add_row(&table, phase, floor_rate);
    int rc = table_print(&table, out, err);
    result_print_remarks(result, out);
    return rc;
}
