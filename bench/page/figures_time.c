/* The charts of time: throughput as the run went on, a soak's memory, and how long operations took.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/page/figures.h"
#include "bench/run/result_json.h"
#include "bench/soak/history.h"

#define LATENCY_BINS 60
#define NINES_MAX 5
#define STEPS_PER_NINE 12
#define TAIL_POINTS (NINES_MAX * STEPS_PER_NINE + 1)

static double item(const json_t *array, size_t index)
{
    return json_number_value(json_array_get(array, index));
}

static bool counts_bytes(const json_t *phase)
{
    return strcmp(result_string(phase, "figure"), "operations_per_s") != 0;
}

static const json_t *amounts_of(const json_t *phase)
{
    return json_object_get(json_object_get(phase, "timeline"),
                           counts_bytes(phase) ? "bytes" : "operations");
}

/* Gives a point at each end and in the middle of each interval: two more than there are. */
static size_t trace_rate(const json_t *phase, double start, struct point *points)
{
    const json_t *amounts = amounts_of(phase);
    double interval = result_number(json_object_get(phase, "timeline"), "interval_ms") / 1000;
    double seconds = result_number(phase, "seconds");
    size_t count = 1;

    if (interval <= 0 || seconds <= 0 || json_array_size(amounts) == 0)
        return 0;
    for (size_t i = 0; i < json_array_size(amounts);) {
        double from = interval * (double)i;
        double amount = item(amounts, i++);
        double to = from + interval;

        /* A sliver at the end joins its neighbour: its own rate would be mostly rounding. */
        if (seconds - to < interval / 2) {
            to = seconds;
            while (i < json_array_size(amounts))
                amount += item(amounts, i++);
        }
        points[count++] = (struct point){start + (from + to) / 2,
                                         amount / (to - from) / (counts_bytes(phase) ? 1e6 : 1)};
    }
    points[0] = (struct point){start, points[1].y};
    points[count] = (struct point){start + seconds, points[count - 1].y};
    return count + 1;
}

void figures_draw_timeline(struct canvas *canvas, const json_t *phases)
{
    size_t count = json_array_size(phases);
    size_t room = 0;
    size_t used = 0;
    double start = 0;
    double most = 0;

    for (size_t i = 0; i < count; i++)
        room += json_array_size(amounts_of(json_array_get(phases, i))) + 2;
    struct point *points = canvas_allocate(canvas, room, sizeof *points);
    struct line *lines = canvas_allocate(canvas, count, sizeof *lines);
    for (size_t i = 0; points && lines && i < count; i++) {
        const json_t *phase = json_array_get(phases, i);
        bool is_named = count > 1 && count <= CHART_COLOURS;

        lines[i] = (struct line){label_of("%s", is_named ? result_string(phase, "name") : ""),
                                 points + used, trace_rate(phase, start, points + used),
                                 count > CHART_COLOURS ? 1 + (int)(i % 2) : figure_colour(phase),
                                 .is_filled = true};
        used += lines[i].count;
        start += lines[i].count > 0 ? result_number(phase, "seconds") : 0;
    }
    for (size_t i = 0; i < used; i++)
        most = fmax(most, points[i].y);
    if (used > 3) { /* a single interval has no course to show */
        struct plot plot = {.lines = lines, .count = count};
        const struct heading heading = {
            label_of("Throughput over time"),
            label_of("In %s%s.", figure_unit(json_array_get(phases, 0)).text,
                     count > 1 ? ", with the phases laid end to end" : "")};

        axis_linear(&plot.y, most, "");
        axis_linear(&plot.x, start, " s");
        plot.x.count -= plot.x.high > start;
        plot.x.high = start;
        chart_lines(canvas, &heading, &plot);
    }
    free(lines);
    free(points);
}

/* The first processes are those that do the work. */
static void draw_gauge(struct canvas *canvas, const json_t *processes, const char *key, double unit,
                       const struct heading *heading)
{
    struct line lines[CHART_COLOURS];
    struct plot plot = {.lines = lines,
                        .count = MIN(json_array_size(processes), ARRAY_SIZE(lines))};
    struct point *points = canvas_allocate(canvas, plot.count * HISTORY_POINTS_MAX, sizeof *points);
    struct point most = {0};

    for (size_t i = 0; points && i < plot.count; i++) {
        const json_t *process = json_array_get(processes, i);
        const json_t *series = json_object_get(process, "series");
        const json_t *seconds = json_object_get(series, "seconds");
        struct point *own = points + i * HISTORY_POINTS_MAX;

        lines[i] = (struct line){label_of("%s", result_string(process, "name")), own,
                                 MIN(json_array_size(seconds), (size_t)HISTORY_POINTS_MAX), (int)i};
        for (size_t k = 0; k < lines[i].count; k++) {
            own[k] = (struct point){item(seconds, k), item(json_object_get(series, key), k) / unit};
            most = (struct point){fmax(most.x, own[k].x), fmax(most.y, own[k].y)};
        }
    }
    if (most.x > 0) {
        axis_linear(&plot.x, most.x, " s");
        axis_linear(&plot.y, most.y, "");
        chart_lines(canvas, heading, &plot);
    }
    free(points);
}

void figures_draw_growth(struct canvas *canvas, const json_t *processes)
{
    if (json_array_size(processes) == 0)
        return;
    draw_gauge(canvas, processes, gauge_keys[GAUGE_MEMORY], MIB,
               &(struct heading){label_of("Memory over time"),
                                 label_of("Each process's private memory, in MiB.")});
    draw_gauge(canvas, processes, gauge_keys[GAUGE_DESCRIPTORS], 1,
               &(struct heading){label_of("Descriptors over time"),
                                 label_of("How many each process has open.")});
}

struct sample {
    const json_t *ns, *counts;
    double total;
};

static struct sample sample_of(const json_t *phase)
{
    const json_t *latency = json_object_get(phase, "latency");
    struct sample sample = {json_object_get(latency, "ns"), json_object_get(latency, "counts")};

    for (size_t i = 0; i < json_array_size(sample.ns); i++)
        sample.total += item(sample.counts, i);
    return sample;
}

/* Returns the greatest share. */
static double trace_shares(const struct sample *sample, const struct axis *axis,
                           struct point points[LATENCY_BINS])
{
    double most = 0;

    for (int i = 0; i < LATENCY_BINS; i++)
        points[i] =
            (struct point){axis->low * pow(axis->high / axis->low, (i + 0.5) / LATENCY_BINS)};
    for (size_t i = 0; i < json_array_size(sample->ns); i++) {
        int bin = (int)(axis_percent(axis, item(sample->ns, i) / 1e6) * LATENCY_BINS / 100);
        struct point *point = &points[MIN(bin, LATENCY_BINS - 1)];

        point->y += 100 * item(sample->counts, i) / sample->total;
        most = fmax(most, point->y);
    }
    return most;
}

/* x is in nines: 2 is the 99th percentile. It ends where the operations are too few to tell. */
static size_t trace_tail(const struct sample *sample, struct point points[TAIL_POINTS])
{
    double below = item(sample->counts, 0);
    size_t bucket = 0;
    size_t count = 0;

    for (; count < TAIL_POINTS; count++) {
        double nines = (double)count / STEPS_PER_NINE;
        double above = sample->total * pow(10, -nines);

        if (above < 0.999)
            break;
        while (below < sample->total - above && bucket + 1 < json_array_size(sample->ns))
            below += item(sample->counts, ++bucket);
        points[count] = (struct point){nines, item(sample->ns, bucket) / 1e6};
    }
    return count;
}

struct latencies {
    size_t count;
    struct sample samples[CHART_COLOURS];
    struct line lines[CHART_COLOURS];
    struct point points[CHART_COLOURS][LATENCY_BINS + TAIL_POINTS]; /* room for either chart */
    struct axis times;
    const char *scope; /* a sentence, if some phases are left out */
};

static void draw_distribution(struct canvas *canvas, struct latencies *all)
{
    struct plot plot = {all->times, .lines = all->lines, .count = all->count};
    double most = 0;

    for (size_t i = 0; i < all->count; i++) {
        struct line *line = &all->lines[i];

        most = fmax(most, trace_shares(&all->samples[i], &all->times, all->points[i]));
        line->points = all->points[i];
        line->count = LATENCY_BINS;
        line->is_filled = true;
        /* Long runs of nothing would hide the other lines' feet. */
        for (; line->count > 2 && line->points[0].y + line->points[1].y == 0; line->count--)
            line->points++;
        while (line->count > 2 &&
               line->points[line->count - 1].y + line->points[line->count - 2].y == 0)
            line->count--;
    }
    axis_linear(&plot.y, most, "%");
    const struct heading heading = {
        label_of("Latency distribution"),
        label_of("The share of operations that took each time; left is better.%s", all->scope)};
    chart_lines(canvas, &heading, &plot);
}

static void draw_tail(struct canvas *canvas, struct latencies *all)
{
    static const char *const marks[NINES_MAX] = {"p90", "p99", "p99.9", "p99.99", "p99.999"};
    struct plot plot = {.y = all->times, .lines = all->lines, .count = all->count};

    for (size_t i = 0; i < all->count; i++) {
        struct line *line = &all->lines[i];

        line->points = all->points[i];
        line->count = trace_tail(&all->samples[i], all->points[i]);
        line->is_filled = false;
        plot.x.high = fmax(plot.x.high, ((double)line->count - 1) / STEPS_PER_NINE);
    }
    axis_mark(&plot.x, log10(2), label_of("p50"));
    for (int nines = 1; nines <= (int)plot.x.high; nines++)
        axis_mark(&plot.x, nines, label_of("%s", marks[nines - 1]));
    const struct heading heading = {
        label_of("Tail latency"),
        label_of("The time of one operation at each percentile; lower is better.%s", all->scope)};
    if (plot.x.high >= 1)
        chart_lines(canvas, &heading, &plot);
}

void figures_draw_latency(struct canvas *canvas, const json_t *phases)
{
    struct latencies *all = canvas_allocate(canvas, 1, sizeof *all);
    size_t count = json_array_size(phases);
    bool are_many = count > CHART_COLOURS;
    double low_ns = INFINITY;
    double high_ns = 0;

    if (!all)
        return;
    for (size_t i = 0; i < count; i++) {
        const json_t *phase = json_array_get(phases, i);
        struct sample sample = sample_of(phase);

        if (sample.total <= 0 || (are_many && i > 1 && i + 1 < count))
            continue;
        low_ns = fmin(low_ns, item(sample.ns, 0));
        high_ns = fmax(high_ns, item(sample.ns, json_array_size(sample.ns) - 1));
        all->lines[all->count] =
            (struct line){label_of("%s", count > 1 ? result_string(phase, "name") : ""),
                          .colour = are_many ? (int)all->count + 1 : figure_colour(phase)};
        all->samples[all->count++] = sample;
    }
    all->scope = are_many ? " Of the first two phases and the last." : "";
    axis_durations(&all->times, low_ns / 1e6, high_ns / 1e6);
    draw_distribution(canvas, all);
    draw_tail(canvas, all);
    free(all);
}
