#include "bench/run/result_text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/run/result_json.h"
#include "bench/run/total.h"

#define LINE_COLUMNS 100
#define HANGING "         "
#define NAME_BYTES 96
#define STRAGGLERS_NAMED 8

/* A node's words are another machine's, so they are escaped again. */
PRINTF_LIKE(2) static void print_line(FILE *out, const char *format, ...)
{
    char line[2 * ERROR_TEXT_MAX];
    char escaped[sizeof line];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    (void)text_escape(escaped, sizeof escaped, line);
    (void)fprintf(out, "%s\n", escaped);
}

static void add_text(struct table *table, const char *indent, const char *text)
{
    char escaped[NAME_BYTES];

    (void)text_escape(escaped, sizeof escaped, text);
    table_add(table, "%s%s", indent, escaped);
}

void column_add_cell(const struct column *column, const json_t *phase, struct table *table)
{
    const json_t *value = json_object_get(phase, column->key);
    double number = MIN(MAX(json_number_value(value), 0), 1e18);

    if (!json_is_number(value)) {
        add_text(table, "", json_string_value(value) ?: "-");
        return;
    }
    switch (column->kind) {
    case COLUMN_TEXT:
    case COLUMN_COUNT:
        table_add(table, "%.0f", number);
        break;
    case COLUMN_FIGURE:
        if (number > 0 && number < 0.1) /* such as a card's processor time, which is not 0.00 */
            table_add(table, "%.4f", number);
        else
            table_add_figure(table, number, "");
        break;
    case COLUMN_BYTES:
        table_add(table, "%s", units_size((uint64_t)number).text);
        break;
    case COLUMN_MS:
        table_add_duration(table, (int64_t)MIN(number * NS_PER_MS, 1e18));
        break;
    case COLUMN_SECONDS:
        table_add_duration(table, (int64_t)MIN(number * NS_PER_S, 1e18));
        break;
    case COLUMN_SHARE:
        table_add(table, "%.1f%%", 100 * number);
        break;
    case COLUMN_RATIO:
        table_add_figure(table, number, "x");
        break;
    }
}

static void describe_parameter(char *out, size_t size, const char *key, const json_t *value)
{
    const char *unit = strrchr(key, '_');
    double number = json_number_value(value);

    if (json_is_integer(value) && number >= 0 && unit && strcmp(unit, "_bytes") == 0) {
        (void)snprintf(out, size, "%.*s %s", (int)(unit - key), key,
                       units_size((uint64_t)number).text);
    } else if (json_is_number(value) && unit && strcmp(unit, "_ms") == 0) {
        (void)snprintf(out, size, "%.*s %g %s", (int)(unit - key), key,
                       number < 1000 ? number : number / 1000, number < 1000 ? "ms" : "s");
    } else if (json_is_true(value)) {
        (void)snprintf(out, size, "%s", key);
    } else {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(6));
        (void)snprintf(out, size, "%s %s", key, json_string_value(value) ?: text ?: "?");
        free(text);
    }
}

void result_print_heading(const json_t *result, FILE *out)
{
    const json_t *machine = json_object_get(result, "machine");
    size_t nodes = json_array_size(json_object_get(result, "nodes"));
    size_t column = (size_t)fprintf(out, "Run:     %s", result_string(result, "mode"));
    const char *key;
    json_t *value;

    json_object_foreach(json_object_get(result, "parameters"), key, value) {
        char text[ERROR_TEXT_MAX];

        if (json_is_null(value) || json_is_false(value))
            continue;
        describe_parameter(text, sizeof text, key, value);
        bool fits = column + 2 + strlen(text) <= LINE_COLUMNS;
        column = (fits ? column + 2 : strlen(HANGING)) + strlen(text);
        (void)fprintf(out, "%s%s", fits ? ", " : ",\n" HANGING, text);
    }
    if (nodes > 0)
        (void)fprintf(out, "\nNodes:   %zu\n", nodes);
    else
        (void)fprintf(out, "\nMachine: %s, %.0f processors, Linux %s\n",
                      result_string(machine, "host"), result_number(machine, "cpus"),
                      result_string(machine, "kernel"));
    (void)fputc('\n', out);
}

struct layout {
    struct table table;
    const struct column *columns;
    bool has_spread, has_errors;
};

static void add_row(struct layout *layout, const json_t *phase, bool is_node)
{
    const json_t *spread = json_object_get(phase, "spread");
    double figure = result_figure(phase);
    struct table *table = &layout->table;

    add_text(table, is_node ? "  " : "", result_string(phase, is_node ? "node" : "name"));
    for (const struct column *column = layout->columns; column->title; column++)
        column_add_cell(column, phase, table);
    if (layout->has_spread && json_is_object(spread) && figure > 0)
        table_add(table, "%+.0f%% %+.0f%%", 100 * (result_number(spread, "low") / figure - 1),
                  100 * (result_number(spread, "high") / figure - 1));
    else if (layout->has_spread)
        table_add(table, "-");
    if (layout->has_errors)
        table_add(table, "%.0f", result_number(phase, "errors"));
}

int result_print_phases(const json_t *phases, const struct column *columns, FILE *out,
                        struct error *err)
{
    struct table_column titles[TABLE_COLUMNS_MAX + 1] = {{"phase", true}};
    struct layout layout = {{titles}, columns};
    const json_t *phase;
    size_t count = 1;
    size_t i;

    json_array_foreach(phases, i, phase) {
        layout.has_spread |= json_is_object(json_object_get(phase, "spread"));
        layout.has_errors |= result_number(phase, "errors") > 0;
    }
    for (const struct column *column = columns; column->title; column++)
        titles[count++] = (struct table_column){column->title, column->kind == COLUMN_TEXT};
    if (layout.has_spread)
        titles[count++].title = "spread";
    if (layout.has_errors)
        titles[count].title = "errors";
    json_array_foreach(phases, i, phase) {
        const json_t *nodes = json_object_get(phase, "nodes");

        add_row(&layout, phase, false);
        for (size_t k = 0; k < json_array_size(nodes); k++)
            add_row(&layout, json_array_get(nodes, k), true);
    }
    return table_print(&layout.table, out, err);
}

static void print_stragglers(const json_t *phase, FILE *out)
{
    char names[ERROR_TEXT_MAX] = "";
    char rest[32] = "";
    const json_t *node;
    size_t count = 0;
    size_t i;

    json_array_foreach(json_object_get(phase, "nodes"), i, node) {
        size_t used = strlen(names);

        if (json_is_true(json_object_get(node, "straggler")) && ++count <= STRAGGLERS_NAMED)
            (void)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                           result_string(node, "node"));
    }
    if (count > STRAGGLERS_NAMED)
        (void)snprintf(rest, sizeof rest, " and %zu more", count - STRAGGLERS_NAMED);
    if (count > 0)
        print_line(out, "Straggler%s in %s: %s%s, at under %.0f%% of the nodes' median.",
                   count > 1 ? "s" : "", result_string(phase, "name"), names, rest,
                   100 * TOTAL_STRAGGLER_SHARE);
}

static void print_remarks_on_phase(const json_t *phase, FILE *out)
{
    const char *name = result_string(phase, "name");
    const json_t *item;
    size_t i;

    print_stragglers(phase, out);
    json_array_foreach(json_object_get(phase, "failures"), i, item)
        print_line(out, "Failed in %s: %s", name, json_string_value(item) ?: "");
    if (!json_is_true(json_object_get(phase, "complete")))
        print_line(out, "The %s phase ended early, so its row covers only part of the work.", name);
}

void result_print_remarks(const json_t *result, FILE *out)
{
    const json_t *item;
    size_t runs = result_run_count(result);
    size_t i;

    json_array_foreach(json_object_get(result, "notes"), i, item)
        print_line(out, "%s", json_string_value(item) ?: "");
    json_array_foreach(json_object_get(result, "phases"), i, item)
        print_remarks_on_phase(item, out);
    if (runs > 1)
        print_line(out,
                   "Each row is the median of up to %zu runs. The spread is from the slowest "
                   "to the fastest.",
                   runs);
    json_array_foreach(json_object_get(result, "nodes"), i, item)
        if (strcmp(result_string(item, "state"), "done") != 0 &&
            !(json_is_true(json_object_get(result, "interrupted")) &&
              strcmp(result_string(item, "error"), "interrupted") == 0))
            print_line(out, "Node %s %s: %s", result_string(item, "node"),
                       strcmp(result_string(item, "state"), "lost") == 0 ? "was lost" : "failed",
                       result_string(item, "error"));
}

int result_print_text(const json_t *result, const struct column *columns, FILE *out,
                      struct error *err)
{
    result_print_heading(result, out);
    int rc = result_print_phases(json_object_get(result, "phases"), columns, out, err);
    (void)fputc('\n', out);
    result_print_remarks(result, out);
    return rc;
}
