#include "bench/change/comparison.h"

#include <stdlib.h>
#include <string.h>

#include "bench/change/doubts.h"
#include "bench/change/judge.h"
#include "bench/run/result_json.h"
#include "bench/run/result_text.h"

#define TAIL_KEY "p99_ms"
#define ASSUMED_THROUGHPUT_NOISE 0.15
#define ASSUMED_LATENCY_NOISE 0.75 /* a few late wake-ups multiply a short phase's p99 */
#define WARNINGS_SHOWN 20

static void add_runs(struct tally *tally, const json_t *phase, const char *key)
{
    const json_t *values = result_runs(phase, key);

    for (size_t i = 0; i < json_array_size(values); i++)
        tally_add(tally, json_number_value(json_array_get(values, i)));
}

/* False if there is nothing to compare. A figure of 0 in a baseline was not measured. */
static bool gather(struct change *change, const struct saved *baselines, size_t count,
                   const json_t *phase, const char *key)
{
    struct tally history = {0};

    for (size_t i = 0; i < count; i++) {
        const json_t *old = json_object_get(baselines[i].phases, result_string(phase, "name"));
        struct tally own = {0};

        if (!saved_phase_is_sound(old) || result_number(old, key) <= 0)
            continue;
        add_runs(&change->before, old, key);
        add_runs(&own, old, key);
        if (own.count > 0)
            tally_add(&history, tally_figure(&own));
    }
    add_runs(&change->after, phase, key);
    if (change->before.count == 0 || change->after.count == 0)
        return false;
    if (history.count >= COMPARISON_HISTORY_MIN) {
        change->before = history;
        change->after = (struct tally){1, change->after.mean};
    }
    return true;
}

/* Gives `changes` one entry, and `rows` one object, for each figure that both sides have. */
static int list_changes(const struct saved *results, size_t count,
                        const struct tolerances *tolerances, struct change *changes, json_t *rows)
{
    const json_t *phase;
    const char *name;

    json_object_foreach(results[count - 1].phases, name, phase) {
        for (int is_tail = 0; is_tail < 2 && saved_phase_is_sound(phase); is_tail++) {
            const char *key = is_tail ? TAIL_KEY : result_string(phase, "figure");
            uint64_t percent =
                is_tail ? tolerances->latency_percent : tolerances->throughput_percent;
            struct change change = {.less_is_better = is_tail,
                                    .tolerance = (double)percent / 100,
                                    .assumed_noise =
                                        is_tail ? ASSUMED_LATENCY_NOISE : ASSUMED_THROUGHPUT_NOISE};

            if (!gather(&change, results, count - 1, phase, key))
                continue;
            changes[json_array_size(rows)] = change;
            if (json_array_append_new(rows, json_pack("{s:s, s:s}", "phase", name, "key", key)) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

static json_t *describe_change(const struct change *change, size_t count)
{
    static const char *const findings[] = {"same", "unclear", "better", "regression"};
    double before = tally_figure(&change->before);
    double after = tally_figure(&change->after);

    return json_pack("{s:f, s:f, s:f, s:f, s:i, s:i, s:b, s:f, s:s}",                       //
                     "baseline", before, "new", after,                                      //
                     "change", after / before - 1, "limit", judge_limit(change, count) - 1, //
                     "baseline_samples", (int)change->before.count,                         //
                     "new_samples", (int)change->after.count,                               //
                     "noise_assumed", change->is_noise_assumed, "p", change->p_worse,       //
                     "verdict", findings[change->finding]);
}

static json_t *list_warnings(const struct saved *results, size_t count)
{
    json_t *doubts = json_object();
    json_t *warnings = doubts ? json_array() : NULL;
    const json_t *value;
    const char *text;

    for (size_t i = 0; i + 1 < count; i++)
        doubts_gather(&results[i], &results[count - 1], doubts);
    json_object_foreach(doubts, text, value)
        json_array_append_new(warnings, json_string(text));
    json_decref(doubts);
    return warnings;
}

int comparison_make(const struct saved *results, size_t count, const struct tolerances *tolerances,
                    json_t **out, struct error *err)
{
    struct change *changes =
        calloc(2 * json_object_size(results[count - 1].phases) + 1, sizeof *changes);
    json_t *warnings = list_warnings(results, count);
    json_t *rows = json_array();
    int regressions = 0;

    bool is_made = changes && list_changes(results, count, tolerances, changes, rows) == 0 &&
                   judge(changes, json_array_size(rows), err) == 0;
    for (size_t i = 0; is_made && i < json_array_size(rows); i++) {
        regressions += changes[i].finding == FINDING_REGRESSION;
        is_made = json_object_update_new(json_array_get(rows, i),
                                         describe_change(&changes[i], json_array_size(rows))) == 0;
    }
    *out = !is_made ? NULL
                    : json_pack("{s:i, s:f, s:f, s:f, s:b, s:O, s:i, s:O}",                     //
                                "schema", COMPARISON_SCHEMA, "risk", JUDGE_RISK,                //
                                "tolerance", (double)tolerances->throughput_percent / 100,      //
                                "latency_tolerance", (double)tolerances->latency_percent / 100, //
                                "comparable", json_array_size(warnings) == 0,                   //
                                "warnings", warnings, "regressions", regressions, "figures", rows);
    json_decref(rows);
    json_decref(warnings);
    free(changes);
    return *out ? 0 : error_no_memory(err);
}

static void add_change(struct table *table, double change)
{
    if (change > 99)
        table_add(table, "over 100x");
    else
        table_add(table, "%+.1f%%", 100 * change);
}

static bool is_tail_row(const json_t *row)
{
    return strcmp(result_string(row, "key"), TAIL_KEY) == 0;
}

/* A gain that is unclear is no reason to measure again. */
static bool may_have_regressed(const json_t *row)
{
    return strcmp(result_string(row, "verdict"), "unclear") == 0 &&
           (result_number(row, "change") > 0) == is_tail_row(row);
}

static void add_row(struct table *table, const json_t *row)
{
    const char *key = result_string(row, "key");
    const char *verdict = result_string(row, "verdict");
    bool is_tail = is_tail_row(row);
    enum column_kind kind = is_tail ? COLUMN_MS : COLUMN_FIGURE;

    column_add_cell(&(struct column){"", "phase"}, row, table);
    table_add(table, is_tail ? "p99" : strcmp(key, "mb_per_s") == 0 ? "MB/s" : "ops/s");
    column_add_cell(&(struct column){"", "baseline", kind}, row, table);
    column_add_cell(&(struct column){"", "new", kind}, row, table);
    add_change(table, result_number(row, "change"));
    add_change(table, result_number(row, "limit"));
    table_add(table, "%.0f, %.0f", result_number(row, "baseline_samples"),
              result_number(row, "new_samples"));
    table_add(table, "%s", strcmp(verdict, "regression") == 0 ? "REGRESSION" : verdict);
}

static void print_warnings(const json_t *warnings, FILE *out)
{
    size_t count = json_array_size(warnings);

    if (count > 0)
        (void)fprintf(out, "Warning: these results may not be comparable.\n");
    for (size_t i = 0; i < MIN(count, WARNINGS_SHOWN); i++)
        (void)fprintf(out, "  %s\n", json_string_value(json_array_get(warnings, i)));
    if (count > WARNINGS_SHOWN)
        (void)fprintf(out, "  And %zu more, which --json lists.\n", count - WARNINGS_SHOWN);
}

int comparison_print(const json_t *comparison, FILE *out, struct error *err)
{
    static const struct table_column columns[] = {{"phase", true}, {"figure", true},  {"baseline"},
                                                  {"new"},         {"change"},        {"limit"},
                                                  {"samples"},     {"verdict", true}, {0}};
    const json_t *rows = json_object_get(comparison, "figures");
    double regressions = result_number(comparison, "regressions");
    struct table table = {columns};
    bool is_noise_assumed = false;
    size_t unclear = 0;
    const json_t *row;
    size_t count;

    json_array_foreach(rows, count, row) {
        add_row(&table, row);
        is_noise_assumed |= json_is_true(json_object_get(row, "noise_assumed"));
        unclear += may_have_regressed(row);
    }
    if (count > 0 && table_print(&table, out, err) < 0)
        return err->code;
    if (count > 0)
        (void)fprintf(out, "\nThe limit is the change that the tolerance and the noise allow.\n");
    if (is_noise_assumed)
        (void)fprintf(out,
                      "A single run shows no noise, so it is ASSUMED to be %.0f%%, and %.0f%% for "
                      "p99. Measure with --repeat 5.\n",
                      100 * ASSUMED_THROUGHPUT_NOISE, 100 * ASSUMED_LATENCY_NOISE);
    print_warnings(json_object_get(comparison, "warnings"), out);
    if (regressions > 0)
        (void)fprintf(out, "%.0f of %zu figures regressed.\n", regressions, count);
    else if (unclear > 0)
        (void)fprintf(out,
                      "No regression is shown, but %zu of %zu figures look worse; more runs are "
                      "needed to tell.\n",
                      unclear, count);
    else if (count > 0)
        (void)fprintf(out, "No regression.\n");
    return 0;
}
