#include "bench/page/page.h"

#include <string.h>
#include <time.h>

#include "bench/page/figures.h"
#include "bench/page/style.h"
#include "bench/page/tables.h"
#include "bench/run/result_json.h"
#include "bench/run/total.h"

#define TROUBLES_SHOWN 5
#define TILED_PHASES_MAX 6

static const struct column usual_columns[] = {
    {"MB/s", "mb_per_s", COLUMN_FIGURE}, {"ops/s", "operations_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},        {"p99", "p99_ms", COLUMN_MS},
    {"time", "seconds", COLUMN_SECONDS}, {0},
};

static const char *title_of(const char *mode)
{
    static const char *const titles[][2] = {
        {"cloud", "Cloud against cache"}, {"read", "Reading files"},
        {"write", "Writing files"},       {"meta", "Metadata operations"},
        {"epochs", "Training epochs"},    {"net", "The network"},
        {"layers", "Layer by layer"},     {"soak", "A soak"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(titles); i++)
        if (strcmp(mode, titles[i][0]) == 0)
            return titles[i][1];
    return mode;
}

static struct label stamp_of(const json_t *result)
{
    static const char *const imitations[] = {"Soft-RoCE", "Soft-iWARP"};
    const json_t *simulated = json_object_get(result, "simulated");
    double rate = result_number(simulated, "mb_per_s");
    const json_t *note;
    size_t i;

    if (json_is_object(simulated))
        return label_of("SIMULATED origin: %g ms, %s a connection",
                        result_number(simulated, "delay_ms"),
                        rate > 0 ? label_of("%g MB/s", rate).text : "no limit on");
    if (strcmp(result_string(result, "mode"), "epochs") == 0)
        return label_of("SIMULATED accelerators; not an MLPerf result");
    json_array_foreach(json_object_get(result, "notes"), i, note)
        for (size_t k = 0; k < ARRAY_SIZE(imitations); k++)
            if (strstr(json_string_value(note) ?: "", imitations[k]))
                return label_of("%s: RDMA in software, with no card", imitations[k]);
    return label_of("%s", "");
}

static struct label date_of(const json_t *result)
{
    time_t time = json_integer_value(json_object_get(result, "time"));
    char text[64] = "";
    struct tm parts;

    if (gmtime_r(&time, &parts))
        (void)strftime(text, sizeof text, "%F %R UTC", &parts);
    return label_of("%s", text);
}

static const char *ending_of(const json_t *result)
{
    if (json_is_true(json_object_get(result, "interrupted")))
        return " · INTERRUPTED";
    return json_is_string(json_object_get(result, "error")) ? " · FAILED" : "";
}

/* Without the host's name, since a chart travels further than a page. */
static struct label setting_of(const json_t *result)
{
    const json_t *machine = json_object_get(result, "machine");
    size_t nodes = json_array_size(json_object_get(result, "nodes"));
    size_t runs = result_run_count(result);
    const char *processor = json_string_value(json_object_get(machine, "processor"))
                                ?: result_string(machine, "architecture");
    struct label place = nodes > 0 ? label_of("%zu node%s", nodes, nodes > 1 ? "s" : "")
                                   : label_of("%.0f CPUs, %s", result_number(machine, "cpus"),
                                              label_shortened(processor, 48).text);
    return label_of("%s · %s%s", place.text,
                    runs > 1 ? label_of("median of %zu runs", runs).text : "one run",
                    ending_of(result));
}

int page_print_chart(const json_t *result, const struct column *columns, FILE *out,
                     struct error *err)
{
    struct canvas canvas = {
        out, true, stamp_of(result),
        label_of("fsbench %s · %s", result_string(result, "version"), setting_of(result).text)};

    figures_draw(&canvas, result, columns ?: usual_columns);
    if (canvas.lacks_memory)
        return error_no_memory(err);
    return canvas.charts > 0 ? 0 : error_set(err, -ENODATA, "the result has nothing to chart");
}

static void print_head(const json_t *result, FILE *out)
{
    const char *mode = result_string(result, "mode");

    markup(out,
           "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'/>\n"
           "<meta http-equiv='Content-Security-Policy' "
           "content=\"default-src 'none'; style-src 'unsafe-inline'\"/>\n"
           "<meta name='viewport' content='width=device-width, initial-scale=1'/>\n"
           "<title>%s · fsbench · %s</title>\n<style>\n",
           title_of(mode), date_of(result).text);
    (void)fputs(style_of_charts, out);
    (void)fputs(style_of_page, out);
    markup(out, "</style></head><body>\n<header><p>fsbench %s</p><h1>%s</h1>", mode,
           title_of(mode));
    markup(out, "<p>%s · %s</p><b>%s</b></header>\n", date_of(result).text, setting_of(result).text,
           stamp_of(result).text);
}

/* A list whose end is folded away, so that two hundred failures do not bury the charts. */
static void add_trouble(FILE *out, size_t *count, const char *where, const char *what)
{
    if (++*count == TROUBLES_SHOWN + 1)
        markup(out, "</ul><details><summary>More</summary><ul>");
    markup(out, "<li><b>%s:</b> %s</li>\n", where, what);
}

static void print_troubles(const json_t *result, FILE *out)
{
    const json_t *item;
    size_t count = 0;
    size_t i;

    if (!json_is_string(json_object_get(result, "error")))
        return;
    markup(out, "<section class='card notice bad'><h3>%s</h3><p>%s</p><ul>\n",
           json_is_true(json_object_get(result, "interrupted"))
               ? "This run was interrupted, so its figures cover only part of the work"
               : "This run failed",
           result_string(result, "error"));
    json_array_foreach(json_object_get(result, "nodes"), i, item)
        if (strcmp(result_string(item, "state"), "done") != 0)
            add_trouble(
                out, &count,
                label_of("%s, %s", result_string(item, "node"), result_string(item, "state")).text,
                result_string(item, "error"));
    json_array_foreach(json_object_get(result, "phases"), i, item) {
        const json_t *failures = json_object_get(item, "failures");

        for (size_t k = 0; k < json_array_size(failures); k++)
            add_trouble(out, &count, result_string(item, "name"),
                        json_string_value(json_array_get(failures, k)) ?: "");
        if (json_is_false(json_object_get(item, "complete")))
            add_trouble(out, &count, result_string(item, "name"), "it ended early");
    }
    markup(out, count > TROUBLES_SHOWN ? "</ul></details></section>\n" : "</ul></section>\n");
}

static void print_tile(FILE *out, const char *name, struct label value, struct label remark)
{
    markup(out, "<div class='card'><span>%s</span><b>%s</b><small>%s</small></div>\n", name,
           value.text, remark.text);
}

static void print_phase_tile(FILE *out, const json_t *phase)
{
    struct label trouble = figure_trouble(phase);

    print_tile(
        out, result_string(phase, "name"), label_number(COLUMN_FIGURE, result_figure(phase)),
        label_of("%s%s%s", figure_unit(phase).text, *trouble.text ? " · " : "", trouble.text));
}

static struct label cell(const json_t *phase, const char *key, enum column_kind kind)
{
    return label_cell(&(struct column){"", key, kind}, phase);
}

/* The few figures that a reader should leave with. Of many epochs, those are at the ends. */
static void print_tiles(const json_t *result, FILE *out)
{
    const json_t *phases = json_object_get(result, "phases");
    const json_t *first = json_array_get(phases, 0);
    size_t count = json_array_size(phases);
    const json_t *phase;
    size_t i;

    bool is_epochs = strcmp(result_string(result, "mode"), "epochs") == 0;
    if (count == 0 || json_object_get(first, "sweep") || (count > TILED_PHASES_MAX && !is_epochs))
        return;
    markup(out, "<section class='tiles'>\n");
    if (json_is_number(json_object_get(result, "accelerators_fed")))
        print_tile(out, "can feed", cell(result, "accelerators_fed", COLUMN_FIGURE),
                   label_of("simulated accelerators"));
    json_array_foreach(phases, i, phase)
        if (count <= TILED_PHASES_MAX || i < 2 || i + 1 == count)
            print_phase_tile(out, phase);
    if (count == 1) {
        bool counts_bytes = strcmp(result_string(first, "figure"), "mb_per_s") == 0;

        print_tile(out, counts_bytes ? "files" : "bandwidth",
                   cell(first, counts_bytes ? "files_per_s" : "mb_per_s", COLUMN_FIGURE),
                   label_of("%s", counts_bytes ? "a second" : "MB/s"));
        print_tile(out, "p99 latency", cell(first, "p99_ms", COLUMN_MS),
                   label_of("median %s", cell(first, "p50_ms", COLUMN_MS).text));
        print_tile(out, "amount", cell(first, "bytes", COLUMN_BYTES),
                   label_of("in %s", cell(first, "seconds", COLUMN_SECONDS).text));
    }
    markup(out, "</section>\n");
}

/* Of objects with a `key` and a "reason". */
static void print_reasons(const json_t *list, const char *title, const char *key, FILE *out)
{
    const json_t *item;
    size_t i;

    if (json_array_size(list) == 0)
        return;
    markup(out, "<section class='card apart'><h3>%s</h3><ul>\n", title);
    json_array_foreach(list, i, item)
        markup(out, "<li><code>%s</code> %s</li>\n",
               json_string_value(item) ?: result_string(item, key), result_string(item, "reason"));
    markup(out, "</ul></section>\n");
}

static void print_stragglers(const json_t *phases, FILE *out)
{
    json_t *slow = json_object(); /* by node: in how many phases */
    const json_t *phase;
    const char *name;
    size_t i;

    json_array_foreach(phases, i, phase) {
        const json_t *nodes = json_object_get(phase, "nodes");

        for (size_t k = 0; k < json_array_size(nodes); k++) {
            name = result_string(json_array_get(nodes, k), "node");
            if (json_is_true(json_object_get(json_array_get(nodes, k), "straggler")))
                json_object_set_new(slow, name, json_real(result_number(slow, name) + 1));
        }
    }
    if (json_object_size(slow) > 0) {
        markup(out,
               "<section class='card notice'><h3>Stragglers</h3><p>Under %.0f%% of the nodes' "
               "median:",
               100 * TOTAL_STRAGGLER_SHARE);
        json_object_foreach(slow, name, phase)
            markup(out, " <code>%s</code> in %.0f of %zu phases.", name, result_number(slow, name),
                   i);
        markup(out, "</p></section>\n");
    }
    json_decref(slow);
}

static void print_notes(const json_t *notes, FILE *out)
{
    if (json_array_size(notes) == 0)
        return;
    markup(out, "<section class='card notice'><h3>Notes</h3><ul>\n");
    for (size_t i = 0; i < json_array_size(notes); i++)
        markup(out, "<li>%s</li>\n", json_string_value(json_array_get(notes, i)) ?: "");
    markup(out, "</ul></section>\n");
}

int page_print(const json_t *result, const struct column *columns, FILE *out, struct error *err)
{
    const json_t *phases = json_object_get(result, "phases");
    struct canvas canvas = {out, .stamp = stamp_of(result)};

    columns = columns ?: usual_columns;
    print_head(result, out);
    print_troubles(result, out);
    print_tiles(result, out);
    print_reasons(json_object_get(result, "recommended"), "Recommended flags", "flag", out);
    markup(out, "<section class='charts'>\n");
    figures_draw(&canvas, result, columns);
    markup(out, "</section>\n");
    print_stragglers(phases, out);
    print_notes(json_object_get(result, "notes"), out);
    print_reasons(json_object_get(result, "unsupported"), "Not measured", "name", out);
    tables_print_phases(phases, columns, out);
    tables_print_nodes(json_object_get(result, "nodes"), out);
    tables_print_setup(result, out);
    markup(out,
           "<footer>fsbench %s. Rates are decimal, and sizes binary.</footer>\n</body></html>\n",
           result_string(result, "version"));
    return canvas.lacks_memory ? error_no_memory(err) : 0;
}
