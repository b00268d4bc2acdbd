#include "bench/layers/report.h"

#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "bench/sorted.h"

const struct column layers_columns[] = {
    {"MB/s", "mb_per_s", COLUMN_FIGURE},
    {"ops/s", "operations_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},
    {"p99", "p99_ms", COLUMN_MS},
    {"x floor", "floor_ratio", COLUMN_RATIO},
    {"x sleeping", "sleeping_floor_ratio", COLUMN_RATIO},
    {0},
};

/* What the two paths past FUSE are held to. A miss fails nothing, since any machine may be busy. */
static const struct target {
    const char *workload; /* or NULL for all */
    const char *key;
    double bound;
    bool is_ceiling;
} targets[] = {
    {"large", "tmpfs_ratio", 0.8},
    {"small", "tmpfs_ratio", 0.5},
    {"small", "floor_ratio", 2.5},
    {NULL, "page_cache_bytes", 0, true},
};

struct spread {
    double low, median, high;
};

static const json_t *rates_of(const json_t *phase)
{
    return result_runs(phase, "operations_per_s");
}

/* Over the rounds that both have had; all 0 if there are none. */
static struct spread ratio_of(const json_t *phase, const json_t *phases, enum layer_kind base)
{
    const json_t *bases = rates_of(result_find(phases, "name", layer_names[base]));
    double ratios[RESULT_REPEATS_MAX];

    size_t count = MIN(json_array_size(rates_of(phase)), json_array_size(bases));
    if (count == 0)
        return (struct spread){0};
    for (size_t i = 0; i < count; i++)
        ratios[i] = json_number_value(json_array_get(rates_of(phase), i)) /
                    json_number_value(json_array_get(bases, i));
    sorted_make_reals(ratios, count);
    return (struct spread){ratios[0], (ratios[(count - 1) / 2] + ratios[count / 2]) / 2,
                           ratios[count - 1]};
}

static enum layer_kind kind_of(const json_t *phase)
{
    enum layer_kind kind = 0;

    while (kind < LAYER_KINDS - 1 && strcmp(layer_names[kind], result_string(phase, "name")) != 0)
        kind++;
    return kind;
}

static json_t *count_or_null(bool is_known, uint64_t count)
{
    return is_known ? result_count(count) : json_null();
}

static void add_figures(json_t *phase, const json_t *phases, const struct footprint *footprint)
{
    const struct spread floor = ratio_of(phase, phases, LAYER_FLOOR);
    const double tmpfs = ratio_of(phase, phases, LAYER_TMPFS).median;

    json_object_update_new(
        phase,
        json_pack("{s:f, s:[f, f], s:f, s:o, s:o, s:o}",                                        //
                  "floor_ratio", floor.median, "floor_ratio_range", floor.low, floor.high,      //
                  "sleeping_floor_ratio", ratio_of(phase, phases, LAYER_FLOOR_SLEEPING).median, //
                  "tmpfs_ratio", tmpfs > 0 ? json_real(tmpfs) : json_null(),                    //
                  "fuse_bytes", count_or_null(footprint->is_known, footprint->fuse_bytes),      //
                  "page_cache_bytes",
                  count_or_null(footprint->is_known, footprint->page_cache_bytes)));
}

static void add_targets(json_t *out, const json_t *phase, const char *workload)
{
    for (const struct target *target = targets; target < targets + ARRAY_SIZE(targets); target++) {
        const json_t *figure = json_object_get(phase, target->key);
        const double value = json_number_value(figure);

        if (json_is_number(figure) &&
            (!target->workload || strcmp(target->workload, workload) == 0))
            json_array_append_new(
                out,
                json_pack("{s:s, s:s, s:f, s:f, s:b}", "layer", result_string(phase, "name"), "key",
                          target->key, "value", value, target->is_ceiling ? "at_most" : "at_least",
                          target->bound, "met",
                          target->is_ceiling ? value <= target->bound : value >= target->bound));
    }
}

void layers_conclude(const struct job *job, const struct footprint footprints[LAYER_KINDS],
                     json_t *result)
{
    static const char *const keys[] = {
        "name",        "mb_per_s",    "operations_per_s",  "p50_ms",
        "p99_ms",      "floor_ratio", "floor_ratio_range", "sleeping_floor_ratio",
        "tmpfs_ratio", "fuse_bytes",  "page_cache_bytes"};
    const json_t *phases = json_object_get(result, "phases");
    json_t *layers = json_array();
    json_t *verdicts = json_array();
    json_t *phase;
    size_t i;

    json_array_foreach(phases, i, phase) {
        const enum layer_kind kind = kind_of(phase);
        json_t *layer = json_object();

        add_figures(phase, phases, &footprints[kind]);
        for (size_t k = 0; k < ARRAY_SIZE(keys); k++)
            json_object_set(layer, keys[k], json_object_get(phase, keys[k]));
        json_array_append_new(layers, layer);
        if (kind == LAYER_SHIM || kind == LAYER_LIBRARY)
            add_targets(verdicts, phase, result_string(job->parameters, "workload"));
    }
    json_object_update_missing(result, job->parameters);
    json_object_set_new(result, "rounds", result_count(job->settings->repeat));
    json_object_set_new(result, "layers", layers);
    json_object_set_new(result, "targets", verdicts);
}

static void add_size(struct table *table, const json_t *size)
{
    table_add(table, "%s",
              json_is_number(size) ? units_size((uint64_t)json_number_value(size)).text : "-");
}

static void print_targets(const json_t *verdicts, FILE *out)
{
    const json_t *verdict;
    size_t i;

    json_array_foreach(verdicts, i, verdict) {
        const bool is_ceiling = json_object_get(verdict, "at_most");
        const int digits = is_ceiling ? 0 : 2;

        (void)fprintf(out, "%s%s: %s is %.*f, and its target at %s %g: %s\n", i == 0 ? "\n" : "",
                      result_string(verdict, "layer"), result_string(verdict, "key"), digits,
                      result_number(verdict, "value"), is_ceiling ? "most" : "least",
                      result_number(verdict, is_ceiling ? "at_most" : "at_least"),
                      json_is_true(json_object_get(verdict, "met")) ? "met" : "MISSED");
    }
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
    if (result_number(layer, "tmpfs_ratio") > 0)
        table_add(table, "%.2f", result_number(layer, "tmpfs_ratio"));
    else
        table_add(table, "-");
    add_size(table, json_object_get(layer, "fuse_bytes"));
    add_size(table, json_object_get(layer, "page_cache_bytes"));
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
                                           {"x tmpfs"},
                                           {"by FUSE"},
                                           {"page cache"},
                                           {is_random ? "over floor/read" : "over floor/file"},
                                           {0}};
    const json_t *phases = json_object_get(result, "phases");
    struct table table = {.columns = columns};
    double floor_rate =
        result_number(result_phase(result, layer_names[LAYER_FLOOR]), "operations_per_s");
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
        add_row(&table, phase, floor_rate);
    int rc = table_print(&table, out, err);
    print_targets(json_object_get(result, "targets"), out);
    result_print_remarks(result, out);
    return rc;
}
