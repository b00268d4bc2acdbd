#include "bench/run/total.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/run/result_json.h"
#include "bench/run/score.h"

static bool is_complete(const json_t *phase)
{
    return json_is_true(json_object_get(phase, "complete"));
}

/* The lower of two in the middle. Quadratic, over a thousand or so at most. */
static json_t *median_of(const json_t *phases)
{
    size_t count = json_array_size(phases);

    for (size_t i = 0; i < count; i++) {
        double figure = result_figure(json_array_get(phases, i));
        size_t below = 0;

        for (size_t k = 0; k < count; k++) {
            double other = result_figure(json_array_get(phases, k));
            below += other < figure || (other == figure && k < i);
        }
        if (below == (count - 1) / 2)
            return json_array_get(phases, i);
    }
    return NULL;
}

static json_t *select_phases(const json_t *phases, bool (*holds)(const json_t *phase))
{
    json_t *chosen = json_array();

    for (size_t i = 0; i < json_array_size(phases); i++)
        if (holds(json_array_get(phases, i)))
            json_array_append(chosen, json_array_get(phases, i));
    return chosen;
}

/* Across nodes. */

static bool is_present(const json_t *phase)
{
    return json_is_object(phase);
}

static void add_number(json_t *object, const char *key, const json_t *amount)
{
    const json_t *before = json_object_get(object, key);
    json_int_t sum;

    if (json_is_integer(amount) && !json_is_real(before) &&
        !__builtin_add_overflow(json_integer_value(before), json_integer_value(amount), &sum))
        json_object_set_new(object, key, json_integer(sum));
    else if (json_is_number(amount))
        json_object_set_new(object, key,
                            json_real(json_number_value(before) + json_number_value(amount)));
}

static void add_up(json_t *total, const char *key, const json_t *parts)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *value = json_object_get(json_array_get(parts, i), key);
        const char *name;
        json_t *amount;

        add_number(total, key, value);
        if (json_is_object(value) && !json_object_get(total, key))
            json_object_set_new(total, key, json_object());
        json_object_foreach(value, name, amount)
            add_number(json_object_get(total, key), name, amount);
    }
}

static void keep_what_is_agreed(json_t *total, const json_t *parts)
{
    const char *key;
    json_t *value;

    json_object_foreach(json_array_get(parts, 0), key, value) {
        size_t agree = 1;

        while (json_equal(value, json_object_get(json_array_get(parts, agree), key)))
            agree++;
        if (agree == json_array_size(parts) && !json_object_get(total, key))
            json_object_set(total, key, value);
    }
}

static json_t *merge_scores(const json_t *present, bool lacks_nodes)
{
    const json_t *first = json_array_get(present, 0);
    struct score *scores = calloc(2, sizeof *scores);

    if (!scores)
        return NULL;
    scores[0].is_cut_short = lacks_nodes;
    for (size_t i = 0; i < json_array_size(present); i++) {
        score_read(&scores[1], json_array_get(present, i));
        score_merge(&scores[0], &scores[1]);
    }
    json_t *total =
        score_describe(scores, result_string(first, "name"), result_string(first, "operation"),
                       result_string(first, "figure"));
    free(scores);
    return total;
}

/* A node's own histogram is left out, since a thousand would dwarf the rest. */
static void list_nodes(json_t *total, const json_t *parts, const json_t *nodes, double median)
{
    json_t *rows = json_array();
    json_t *failures = json_array();

    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        const json_t *texts = json_object_get(part, "failures");
        const char *name = result_string(json_array_get(nodes, i), "node");

        if (!is_present(part))
            continue;
        json_t *row = json_pack("{s:s, s:b}", "node", name, "straggler",
                                result_figure(part) < TOTAL_STRAGGLER_SHARE * median);
        json_object_update_missing(row, part);
        json_object_del(row, "latency");
        json_array_append_new(rows, row);
        for (size_t k = 0; k < MIN(json_array_size(texts), SCORE_FAILURES_MAX); k++)
            json_array_append_new(
                failures,
                json_sprintf("%s: %s", name, json_string_value(json_array_get(texts, k)) ?: ""));
    }
    json_object_set_new(total, "failures", failures);
    json_object_set_new(total, "nodes", rows);
}

/* The upper of two in the middle, so that the slower of two nodes can be a straggler. */
static double usual_figure(const json_t *present)
{
    const double lower = result_figure(median_of(present));
    double upper = INFINITY;
    size_t not_above = 0;

    for (size_t i = 0; i < json_array_size(present); i++) {
        double figure = result_figure(json_array_get(present, i));

        not_above += figure <= lower;
        upper = figure > lower ? fmin(upper, figure) : upper;
    }
    return 2 * not_above > json_array_size(present) ? lower : upper;
}

json_t *total_of_nodes(const struct job *job, const json_t *parts, const json_t *nodes)
{
    json_t *present = select_phases(parts, is_present);
    double expected = result_number(json_array_get(present, 0), "participants");
    json_t *total =
        merge_scores(present, (double)json_array_size(present) <
                                  (expected > 0 ? expected : (double)json_array_size(parts)));

    for (const char *const *key = job->sums; total && key && *key; key++)
        add_up(total, *key, present);
    if (total) {
        list_nodes(total, parts, nodes, usual_figure(present));
        keep_what_is_agreed(total, present);
    }
    if (total && job->derive)
        job->derive(total);
    json_decref(present);
    return total;
}

/* Across repeats. */

static bool has_errors(const json_t *phase)
{
    return result_number(phase, "errors") > 0;
}

static json_t *describe_runs(const json_t *runs)
{
    static const char *const keys[] = {"seconds", "mb_per_s", "operations_per_s", "p50_ms",
                                       "p99_ms"};
    json_t *columns = json_object();

    for (size_t k = 0; k < ARRAY_SIZE(keys); k++) {
        json_t *values = json_array();

        for (size_t i = 0; i < json_array_size(runs); i++)
            json_array_append_new(values,
                                  json_real(result_number(json_array_get(runs, i), keys[k])));
        json_object_set_new(columns, keys[k], values);
    }
    return columns;
}

static json_t *describe_spread(const json_t *runs)
{
    double count = (double)json_array_size(runs);
    double low = INFINITY;
    double high = 0;
    double mean = 0;
    double squares = 0;

    if (count < 2)
        return json_null();
    for (size_t i = 0; i < json_array_size(runs); i++) {
        double figure = result_figure(json_array_get(runs, i));

        low = fmin(low, figure);
        high = fmax(high, figure);
        mean += figure / count;
    }
    for (size_t i = 0; i < json_array_size(runs); i++)
        squares += pow(result_figure(json_array_get(runs, i)) - mean, 2);
    return json_pack("{s:f, s:f, s:f}", "low", low, "high", high, "deviation",
                     sqrt(squares / (count - 1)));
}

/* A node stops at its own errors, but the others go on, and may have theirs in a later repeat. */
static void add_later_failures(json_t *total, const json_t *failed)
{
    json_t *texts = json_array();

    for (size_t i = 0; i < json_array_size(failed); i++) {
        const json_t *run = json_array_get(failed, i);

        json_array_extend(texts, json_object_get(run, "failures"));
        if (i > 0) {
            add_number(total, "errors", json_object_get(run, "errors"));
            add_number(total, "mismatches", json_object_get(run, "mismatches"));
        }
    }
    json_object_set_new(total, "failures", texts);
}

json_t *total_of_repeats(const json_t *repeats)
{
    json_t *complete = select_phases(repeats, is_complete);
    json_t *failed = select_phases(repeats, has_errors);
    const json_t *runs = json_array_size(complete) > 0 ? complete : repeats;
    json_t *total = json_copy(json_array_get(failed, 0) ?: median_of(runs));

    if (json_array_size(failed) > 1)
        add_later_failures(total, failed);
    if (!complete || !failed || json_object_set_new(total, "runs", describe_runs(runs)) < 0 ||
        json_object_set_new(total, "spread", describe_spread(runs)) < 0) {
        json_decref(total);
        total = NULL;
    }
    json_decref(complete);
    json_decref(failed);
    return total;
}
