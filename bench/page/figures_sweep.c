/* The charts of one of net's sweeps: lines over a number, bars over choices, a grid over pairs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "bench/page/figures.h"
#include "bench/run/result_json.h"

#define SIZE_MARKS_MAX 6 /* their labels are the longest */
#define LINEAR_RANGE_MAX 30
#define PLACE_MARGIN 0.3 /* keeps the first and the last point off the edges */

/* What is charted: `key`, and beside it the `tail` if there is one. */
struct measure {
    const char *title, *caption, *key, *tail, *unit;
};

static const struct measure bandwidth = {"bandwidth", "In Gb/s; more is better.", "gbit_per_s",
                                         NULL, "Gb/s"};
static const struct measure cost = {"processor time", "In seconds for each GB; less is better.",
                                    "cpu_s_per_gb", NULL, "s/GB"};
static const struct measure latency = {"round trip", "The median and p99; less is better.",
                                       "p50_ms", "p99_ms"};

static bool is_size(const json_t *phase)
{
    return strstr(result_string(phase, "x_label"), "bytes") != NULL;
}

static struct label name_of_x(const json_t *phase)
{
    double x = result_number(phase, "x");

    if (!json_is_number(json_object_get(phase, "x")))
        return label_of("%s", result_string(phase, "x"));
    if (!is_size(phase) || x < 0 || x > 1e18)
        return label_of("%g", x);
    struct size_text size = units_size((uint64_t)x);
    const char *nothing = strstr(size.text, ".0 ");
    return nothing ? label_of("%.*s%s", (int)(nothing - size.text), size.text, nothing + 2)
                   : label_of("%s", size.text);
}

static struct point point_of(const json_t *phase, const char *key)
{
    const json_t *runs = result_runs(phase, key);
    double value = result_number(phase, key);
    struct point point = {0, value, value, value, *figure_trouble(phase).text != '\0'};

    if (strcmp(key, bandwidth.key) == 0) {
        figure_spread(phase, &point.low, &point.high);
        point.low *= value;
        point.high *= value;
    }
    for (size_t i = 0; i < json_array_size(runs); i++) {
        point.low = fmin(point.low, json_number_value(json_array_get(runs, i)));
        point.high = fmax(point.high, json_number_value(json_array_get(runs, i)));
    }
    return point;
}

static struct heading heading_of(const char *sweep, const json_t *phases,
                                 const struct measure *measure)
{
    bool has_flags = false;
    bool has_spread = false;

    for (size_t i = 0; i < json_array_size(phases); i++) {
        struct point point = point_of(json_array_get(phases, i), measure->key);

        has_flags |= point.is_flagged;
        has_spread |= point.high > point.low;
    }
    return (struct heading){label_of("%s: %s", sweep, measure->title),
                            label_of("%s%s%s", measure->caption,
                                     has_spread ? " Whiskers span the runs." : "",
                                     has_flags ? " Red is flagged, or failed." : "")};
}

/* A transport has the same colour in every sweep. */
static int colour_of(const char *series, size_t index)
{
    static const char *const known[] = {"rdma", "shm", "tcp"};

    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        if (strcmp(series, known[i]) == 0)
            return (int)i + 1;
    return (int)((ARRAY_SIZE(known) + 1 + index) % CHART_COLOURS);
}

/* The values of x stand evenly apart, which for the usual powers of two is a logarithmic scale. */
struct places {
    const json_t **phases; /* one for each value, in rising order */
    size_t count;
};

static size_t place_of(const struct places *places, const json_t *phase)
{
    size_t place = 0;

    while (place < places->count &&
           result_number(places->phases[place], "x") < result_number(phase, "x"))
        place++;
    return place;
}

static void add_place(struct places *places, const json_t *phase)
{
    size_t place = place_of(places, phase);

    if (place < places->count &&
        result_number(places->phases[place], "x") == result_number(phase, "x"))
        return;
    for (size_t i = places->count++; i > place; i--)
        places->phases[i] = places->phases[i - 1];
    places->phases[place] = phase;
}

static void lay_out(struct plot *plot, const struct places *places, const struct point *points,
                    size_t count, const struct measure *measure)
{
    size_t marks = is_size(places->phases[0]) ? SIZE_MARKS_MAX : AXIS_TICKS_MAX;
    double least = INFINITY;
    double most = 0;

    for (size_t i = 0; i < count; i++) {
        least = points[i].low > 0 ? fmin(least, points[i].low) : least;
        most = fmax(most, points[i].high);
    }
    if (measure == &latency)
        axis_durations(&plot->y, least, most);
    else if (measure == &cost && most > LINEAR_RANGE_MAX * least)
        axis_logarithmic(&plot->y, least, most);
    else
        axis_linear(&plot->y, most, "");
    plot->x = (struct axis){-PLACE_MARGIN, (double)places->count - 1 + PLACE_MARGIN};
    for (size_t i = 0; i < places->count; i += (places->count + marks - 1) / marks)
        axis_mark(&plot->x, (double)i, name_of_x(places->phases[i]));
    plot->x_title = label_of("%s", result_string(places->phases[0], "x_label"));
}

static int leftmost_first(const void *left, const void *right)
{
    double gap = ((const struct point *)left)->x - ((const struct point *)right)->x;

    return (gap > 0) - (gap < 0);
}

static struct line trace(const json_t *phases, const char *key, const struct places *places,
                         struct point *points)
{
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(phases); i++) {
        const json_t *phase = json_array_get(phases, i);

        if (!json_is_number(json_object_get(phase, key)))
            continue;
        points[count] = point_of(phase, key);
        points[count++].x = (double)place_of(places, phase);
    }
    qsort(points, count, sizeof *points, leftmost_first);
    return (struct line){.points = points, .count = count};
}

static void draw_lines(struct canvas *canvas, const struct heading *heading, const json_t *phases,
                       const struct measure *measure)
{
    size_t count = json_array_size(phases);
    struct places places = {canvas_allocate(canvas, count, sizeof(const json_t *))};
    struct point *points = canvas_allocate(canvas, 2 * count, sizeof *points);
    struct line *lines = canvas_allocate(canvas, 2 * count, sizeof *lines);
    json_t *by_series = figures_group(canvas, phases, "series");
    struct plot plot = {.lines = lines};
    const json_t *members;
    const char *series;
    size_t index = 0;
    size_t used = 0;

    for (size_t i = 0; !canvas->lacks_memory && i < count; i++)
        add_place(&places, json_array_get(phases, i));
    json_object_foreach(places.count > 0 ? by_series : NULL, series, members) {
        for (int is_tail = 0; is_tail <= (measure->tail != NULL); is_tail++) {
            struct line *line = &lines[plot.count++];

            *line = trace(members, is_tail ? measure->tail : measure->key, &places, points + used);
            line->name = label_of("%s%s", series, is_tail ? " p99" : "");
            line->colour = colour_of(series, index);
            line->is_dashed = is_tail;
            line->has_dots = !is_tail;
            used += line->count;
        }
        index++;
    }
    if (used > 0) {
        lay_out(&plot, &places, points, used, measure);
        chart_lines(canvas, heading, &plot);
    }
    json_decref(by_series);
    free(lines);
    free(points);
    free((void *)places.phases);
}

static void draw_choices(struct canvas *canvas, const struct heading *heading, const json_t *phases,
                         const struct measure *measure)
{
    struct bar *bars = canvas_allocate(canvas, json_array_size(phases), sizeof *bars);
    const json_t *phase;
    size_t i;

    if (!bars)
        return;
    json_array_foreach(phases, i, phase) {
        const char *series = result_string(phase, "series");
        struct point point = point_of(phase, measure->key);
        struct label x = name_of_x(phase);

        bars[i] = (struct bar){
            strcmp(series, x.text) == 0 ? x : label_of("%s, %s", series, x.text),
            label_of("%s", point.is_flagged ? figure_trouble(phase).text
                           : json_is_number(json_object_get(phase, "x"))
                               ? result_string(phase, "x_label")
                               : ""),
            measure->tail
                ? label_of("%s · p99 %s", label_number(COLUMN_MS, point.y).text,
                           label_number(COLUMN_MS, result_number(phase, measure->tail)).text)
                : label_of("%s %s", label_number(COLUMN_FIGURE, point.y).text, measure->unit),
            point.y,
            point.low,
            point.high,
            colour_of(series, 0),
            point.is_flagged};
    }
    chart_bars(canvas, heading, bars, i, 0);
    free(bars);
}

/* Where `name` is, or belongs, in a sorted array: "gpu2" comes before "gpu10". */
static size_t rank_of(const json_t *names, const char *name)
{
    size_t low = 0;

    for (size_t high = json_array_size(names); low < high;) {
        size_t middle = (low + high) / 2;

        if (strverscmp(json_string_value(json_array_get(names, middle)), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static json_t *sorted_names(struct canvas *canvas, const json_t *phases, const char *key)
{
    json_t *groups = figures_group(canvas, phases, key);
    json_t *names = json_array();
    const json_t *members;
    const char *name;

    json_object_foreach(groups, name, members)
        canvas->lacks_memory |=
            json_array_insert_new(names, rank_of(names, name), json_string(name)) < 0;
    json_decref(groups);
    return names;
}

static void draw_pairs(struct canvas *canvas, const char *series, const json_t *phases)
{
    struct cell *cells = canvas_allocate(canvas, json_array_size(phases), sizeof *cells);
    json_t *senders = sorted_names(canvas, phases, "from");
    json_t *readers = sorted_names(canvas, phases, "to");
    size_t count = cells && !canvas->lacks_memory ? json_array_size(phases) : 0;
    double least = INFINITY;
    double most = 0;

    for (size_t i = 0; i < count; i++) {
        const json_t *phase = json_array_get(phases, i);

        cells[i] =
            (struct cell){rank_of(senders, result_string(phase, "from")),
                          rank_of(readers, result_string(phase, "to")),
                          result_number(phase, bandwidth.key), *figure_trouble(phase).text != '\0'};
        least = fmin(least, cells[i].value);
        most = fmax(most, cells[i].value);
    }
    struct label range = label_number(COLUMN_FIGURE, most);
    if (least < most)
        range = label_of("%s to %s", label_number(COLUMN_FIGURE, least).text, range.text);
    const struct heading heading = {label_of("pairs: bandwidth over %s", series),
                                    label_of("%s Gb/s, from each row to each column. Stronger blue "
                                             "is faster; red is flagged, or failed.",
                                             range.text)};
    chart_grid(canvas, &heading, senders, readers, cells, count);
    json_decref(readers);
    json_decref(senders);
    free(cells);
}

static void draw_measure(struct canvas *canvas, const char *sweep, const json_t *phases,
                         const struct measure *measure)
{
    const struct heading heading = heading_of(sweep, phases, measure);
    const json_t *first = json_array_get(phases, 0);
    bool are_numbers = true;
    bool differ = false;

    for (size_t i = 0; i < json_array_size(phases); i++) {
        const json_t *x = json_object_get(json_array_get(phases, i), "x");

        are_numbers &= json_is_number(x);
        differ |= !json_equal(x, json_object_get(first, "x"));
    }
    if (are_numbers && differ && json_array_size(phases) > 2)
        draw_lines(canvas, &heading, phases, measure);
    else if (measure != &cost || json_is_number(json_object_get(first, cost.key)))
        draw_choices(canvas, &heading, phases, measure);
}

void figures_draw_sweep(struct canvas *canvas, const char *sweep, const json_t *phases)
{
    const json_t *first = json_array_get(phases, 0);

    if (*result_string(first, "from") && *result_string(first, "to")) {
        json_t *by_series = figures_group(canvas, phases, "series");
        const json_t *members;
        const char *series;

        json_object_foreach(by_series, series, members)
            draw_pairs(canvas, series, members);
        json_decref(by_series);
    } else if (strcmp(result_string(first, "figure"), "operations_per_s") == 0) {
        draw_measure(canvas, sweep, phases, &latency);
    } else {
        draw_measure(canvas, sweep, phases, &bandwidth);
        draw_measure(canvas, sweep, phases, &cost);
    }
}
