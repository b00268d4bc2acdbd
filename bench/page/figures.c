#include "bench/page/figures.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/run/result_json.h"

#define NAMED_BARS_MAX 12
#define NODE_CHARTS_MAX 8
#define HEADLINE_SWEEP "size"
#define WHISKERS " Whiskers span the runs."

struct label figure_unit(const json_t *phase)
{
    const char *operation = result_string(phase, "operation");

    if (strcmp(result_string(phase, "figure"), "operations_per_s") != 0)
        return label_of("MB/s");
    if (strcmp(operation, "sample") == 0 || strcmp(operation, "read") == 0)
        return label_of("%ss/s", operation);
    return label_of("ops/s");
}

void figure_spread(const json_t *phase, double *low, double *high)
{
    const json_t *spread = json_object_get(phase, "spread");
    double figure = result_figure(phase);
    bool is_known = json_is_object(spread) && figure > 0;

    *low = is_known ? result_number(spread, "low") / figure : 1;
    *high = is_known ? result_number(spread, "high") / figure : 1;
}

struct label figure_trouble(const json_t *phase)
{
    if (result_number(phase, "errors") > 0)
        return label_of("has errors");
    if (json_is_false(json_object_get(phase, "complete")))
        return label_of("cut short");
    if (json_is_false(json_object_get(phase, "label_holds")))
        return label_of("not truly %s", result_string(phase, "name"));
    if (json_is_true(json_object_get(phase, "straggler")))
        return label_of("straggler");
    return label_of("%s", *result_string(phase, "flagged") ? "flagged" : "");
}

int figure_colour(const json_t *phase)
{
    return (int)result_number(phase, "colour");
}

json_t *figures_group(struct canvas *canvas, const json_t *phases, const char *key)
{
    json_t *groups = json_object();
    json_t *phase;
    size_t i;

    json_array_foreach(phases, i, phase) {
        const char *name = result_string(phase, key);

        if (!json_object_get(groups, name))
            json_object_set_new(groups, name, json_array());
        canvas->lacks_memory |= json_array_append(json_object_get(groups, name), phase) < 0;
    }
    return groups;
}

static void draw_bars(struct canvas *canvas, const struct heading *heading, const struct bar *bars,
                      size_t count, const char *unit)
{
    if (count <= NAMED_BARS_MAX)
        chart_bars(canvas, heading, bars, count, *unit == '%' ? 100 : 0);
    else
        chart_columns(canvas, heading, bars, count, unit);
}

static struct bar bar_of(const json_t *phase, const char *name)
{
    struct bar bar = {label_of("%s", name), .value = result_figure(phase)};

    bar.text =
        label_of("%s %s", label_number(COLUMN_FIGURE, bar.value).text, figure_unit(phase).text);
    figure_spread(phase, &bar.low, &bar.high);
    bar.low *= bar.value;
    bar.high *= bar.value;
    bar.remark = figure_trouble(phase);
    bar.is_flagged = *bar.remark.text != '\0';
    return bar;
}

static const char *meaning_of(const char *phase)
{
    static const char *const meanings[][2] = {
        {"direct", "from the origin, with no cache"},
        {"cold", "first read through warmfs"},
        {"warm", "from warmfs's cache"},
        {"hot", "from the page cache"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(meanings); i++)
        if (strcmp(phase, meanings[i][0]) == 0)
            return meanings[i][1];
    return "";
}

static void draw_phases(struct canvas *canvas, const json_t *phases, const char *mode)
{
    struct bar *bars = canvas_allocate(canvas, json_array_size(phases), sizeof *bars);
    struct label unit = figure_unit(json_array_get(phases, 0));
    bool is_cloud = strcmp(mode, "cloud") == 0;
    bool has_spread = false;
    const json_t *phase;
    size_t i;

    if (!bars)
        return;
    json_array_foreach(phases, i, phase) {
        const char *name = result_string(phase, "name");
        double speed_up = result_number(phase, "speed_up");

        bars[i] = bar_of(phase, name);
        bars[i].colour = figure_colour(phase);
        has_spread |= bars[i].high > bars[i].low;
        if (!bars[i].is_flagged)
            bars[i].remark = label_shortened(
                is_cloud ? meaning_of(name) : result_string(phase, "served_by"), 32);
        if (is_cloud && i > 0 && speed_up > 0)
            bars[i].text = label_of("%.1f× · %s", speed_up, bars[i].text.text);
    }
    const struct heading heading = {
        is_cloud ? label_of("Cloud against cache")
                 : label_of("Throughput of each %s", strcmp(mode, "epochs") ? "phase" : "epoch"),
        label_of("%s%s; more is better.%s", is_cloud ? "The same files each time, in " : "In ",
                 unit.text, has_spread ? WHISKERS : "")};
    draw_bars(canvas, &heading, bars, i, "");
    free(bars);
}

/* One of the table's columns, over the phases that have it. */
static void draw_column(struct canvas *canvas, const json_t *phases, const struct column *column,
                        const char *what)
{
    struct bar *bars = canvas_allocate(canvas, json_array_size(phases), sizeof *bars);
    struct heading heading = {label_of("%s of each %s", column->title, what)};
    bool is_share = column->kind == COLUMN_SHARE;
    size_t count = 0;

    for (size_t i = 0; bars && i < json_array_size(phases); i++) {
        const json_t *phase = json_array_get(phases, i);
        const json_t *runs = result_runs(phase, column->key);
        double value = result_number(phase, column->key) * (is_share ? 100 : 1);
        struct bar bar = {label_of("%s", result_string(phase, "name")),
                          figure_trouble(phase),
                          .text = label_cell(column, phase),
                          .value = value,
                          .low = value,
                          .high = value,
                          .colour = figure_colour(phase)};

        bar.is_flagged = *bar.remark.text != '\0';
        for (size_t k = 0; !is_share && k < json_array_size(runs); k++) {
            bar.low = fmin(bar.low, json_number_value(json_array_get(runs, k)));
            bar.high = fmax(bar.high, json_number_value(json_array_get(runs, k)));
        }
        if (json_is_number(json_object_get(phase, column->key)))
            bars[count++] = bar;
    }
    heading.caption = label_of("%s", is_share ? "Out of 100%." : "Less is better.");
    if (count > 1)
        draw_bars(canvas, &heading, bars, count, is_share ? "%" : " s");
    free(bars);
}

static void draw_runs(struct canvas *canvas, const json_t *phase)
{
    const json_t *runs = result_runs(phase, result_string(phase, "figure"));
    size_t count = json_array_size(runs);
    struct bar *bars = count > 1 ? canvas_allocate(canvas, count, sizeof *bars) : NULL;
    struct label unit = figure_unit(phase);

    if (!bars)
        return;
    for (size_t i = 0; i < count; i++) {
        double value = json_number_value(json_array_get(runs, i));

        bars[i] = (struct bar){
            label_of("run %zu", i + 1),
            .text = label_of("%s %s", label_number(COLUMN_FIGURE, value).text, unit.text),
            .value = value, .colour = figure_colour(phase)};
    }
    const struct heading heading = {
        label_of("Each run"),
        label_of("In %s. The other charts are of the median one.", unit.text)};
    draw_bars(canvas, &heading, bars, count, "");
    free(bars);
}

static int slowest_first(const void *left, const void *right)
{
    const struct bar *a = left;
    const struct bar *b = right;

    return a->value == b->value ? strcmp(a->name.text, b->name.text) : a->value < b->value ? -1 : 1;
}

static void draw_nodes(struct canvas *canvas, const json_t *phase)
{
    const json_t *nodes = json_object_get(phase, "nodes");
    size_t count = json_array_size(nodes);
    struct bar *bars = count > 1 ? canvas_allocate(canvas, count, sizeof *bars) : NULL;
    bool has_red = false;

    if (!bars)
        return;
    for (size_t i = 0; i < count; i++) {
        const json_t *node = json_array_get(nodes, i);

        bars[i] = bar_of(node, result_string(node, "node"));
        bars[i].colour = figure_colour(phase);
        has_red |= bars[i].is_flagged;
    }
    qsort(bars, count, sizeof *bars, slowest_first);
    const struct heading heading = {label_of("Nodes in %s", result_string(phase, "name")),
                                    label_of("%s of %zu nodes, the slowest first.%s",
                                             figure_unit(phase).text, count,
                                             has_red ? " Red ones fell behind or failed." : "")};
    draw_bars(canvas, &heading, bars, count, "");
    free(bars);
}

/* Copies, each with its "colour". Grey is for the cloud, and too many to tell apart share one. */
static json_t *colour_phases(struct canvas *canvas, const json_t *phases, bool is_cloud)
{
    size_t count = json_array_size(phases);
    json_t *copies = json_array();

    for (size_t i = 0; i < count; i++) {
        json_t *copy = json_copy(json_array_get(phases, i));
        size_t colour = count > CHART_COLOURS ? 1 : (i + !is_cloud) % CHART_COLOURS;

        json_object_set_new(copy, "colour", result_count(colour));
        canvas->lacks_memory |= json_array_append_new(copies, copy) < 0;
    }
    return copies;
}

static void draw_course(struct canvas *canvas, const json_t *given, const char *mode,
                        const struct column *columns)
{
    json_t *phases = colour_phases(canvas, given, strcmp(mode, "cloud") == 0);
    json_t *by_unit = figures_group(canvas, phases, "figure");
    bool is_epochs = strcmp(mode, "epochs") == 0;
    size_t count = json_array_size(phases);
    const json_t *alike;
    const char *key;

    json_object_foreach(by_unit, key, alike)
        if (count > 1)
            draw_phases(canvas, alike, mode);
    if (is_epochs)
        draw_column(canvas, phases, &(struct column){"Time", "seconds", COLUMN_SECONDS}, "epoch");
    for (const struct column *column = columns; column->title; column++)
        if (column->kind == COLUMN_SHARE)
            draw_column(canvas, phases, column, is_epochs ? "epoch" : "phase");
    for (size_t i = 0; i < count; i++)
        if (i + 1 < NODE_CHARTS_MAX || i + 1 == count)
            draw_nodes(canvas, json_array_get(phases, i));
    json_object_foreach(by_unit, key, alike)
        figures_draw_timeline(canvas, alike);
    if (canvas->charts == 0)
        draw_phases(canvas, phases, mode);
    if (count == 1)
        draw_runs(canvas, json_array_get(phases, 0));
    figures_draw_latency(canvas, phases);
    json_decref(by_unit);
    json_decref(phases);
}

void figures_draw(struct canvas *canvas, const json_t *result, const struct column *columns)
{
    json_t *sweeps = figures_group(canvas, json_object_get(result, "phases"), "sweep");
    const json_t *phases;
    const char *sweep;

    figures_draw_growth(canvas, json_object_get(result, "processes"));
    if (json_object_get(sweeps, HEADLINE_SWEEP))
        figures_draw_sweep(canvas, HEADLINE_SWEEP, json_object_get(sweeps, HEADLINE_SWEEP));
    json_object_del(sweeps, HEADLINE_SWEEP);
    json_object_foreach(sweeps, sweep, phases) {
        if (*sweep)
            figures_draw_sweep(canvas, sweep, phases);
        else
            draw_course(canvas, phases, result_string(result, "mode"), columns);
    }
    json_decref(sweeps);
}
