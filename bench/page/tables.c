#include "bench/page/tables.h"

#include <stdlib.h>
#include <string.h>

#include "bench/page/figures.h"
#include "bench/run/result_json.h"

#define UNFOLDED_ROWS_MAX 32
#define UNFOLDED_TABLES_MAX 8

/* A table has room for the reason why a phase is flagged, or is not what it is called. */
static struct label trouble_of(const json_t *phase)
{
    struct label trouble = figure_trouble(phase);
    const char *note =
        json_string_value(json_object_get(phase, "flagged")) ?: result_string(phase, "note");

    return *trouble.text && *note ? label_of("%s: %s", trouble.text, note) : trouble;
}

struct layout {
    const char *name_key;
    struct column columns[COLUMNS_MAX + 1];
    bool has_spread, has_errors, has_trouble;
};

static void print_row(const struct layout *layout, const json_t *row, FILE *out)
{
    double low;
    double high;

    markup(out, "<tr class='%s'><th>%s</th>", *trouble_of(row).text ? "bad" : "",
           result_string(row, layout->name_key));
    for (const struct column *column = layout->columns; column->title; column++)
        markup(out, column->kind == COLUMN_TEXT ? "<td class='words'>%s</td>" : "<td>%s</td>",
               label_cell(column, row).text);
    figure_spread(row, &low, &high);
    if (layout->has_spread && json_is_object(json_object_get(row, "spread")))
        markup(out, "<td>−%.0f%% +%.0f%%</td>", 100 * MAX(1 - low, 0), 100 * MAX(high - 1, 0));
    else if (layout->has_spread)
        markup(out, "<td>-</td>");
    if (layout->has_errors)
        markup(out, "<td>%.0f</td>", result_number(row, "errors"));
    if (layout->has_trouble)
        markup(out, "<td class='words'>%s</td>", trouble_of(row).text);
    markup(out, "</tr>\n");
}

static bool has_values(const json_t *rows, const char *key)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!json_is_null(json_object_get(json_array_get(rows, i), key) ?: json_null()))
            return true;
    return false;
}

static void print_table(const json_t *rows, const char *title, const char *name_key,
                        const struct column *columns, FILE *out)
{
    struct layout layout = {name_key};
    const json_t *row;
    size_t i = 0;

    for (; columns->title && i < COLUMNS_MAX; columns++)
        if (has_values(rows, columns->key))
            layout.columns[i++] = *columns;
    json_array_foreach(rows, i, row) {
        layout.has_spread |= json_is_object(json_object_get(row, "spread"));
        layout.has_errors |= result_number(row, "errors") > 0;
        layout.has_trouble |= *trouble_of(row).text != '\0';
    }
    markup(out, "<div class='card scroll' tabindex='0'><table><thead><tr><th>%s</th>", title);
    for (const struct column *column = layout.columns; column->title; column++)
        markup(out, column->kind == COLUMN_TEXT ? "<th class='words'>%s</th>" : "<th>%s</th>",
               column->title);
    if (layout.has_spread)
        markup(out, "<th>spread</th>");
    if (layout.has_errors)
        markup(out, "<th>errors</th>");
    if (layout.has_trouble)
        markup(out, "<th class='words'>remark</th>");
    markup(out, "</tr></thead><tbody>\n");
    json_array_foreach(rows, i, row)
        print_row(&layout, row, out);
    markup(out, "</tbody></table></div>\n");
}

void tables_print_phases(const json_t *phases, const struct column *columns, FILE *out)
{
    const json_t *phase;
    size_t tables = 0;
    size_t rows = 0;
    size_t i;

    markup(out, "<h2>Figures</h2>\n");
    print_table(phases, "phase", "name", columns, out);
    json_array_foreach(phases, i, phase) {
        rows += json_array_size(json_object_get(phase, "nodes"));
        tables += json_array_size(json_object_get(phase, "nodes")) > 1;
    }
    if (tables > UNFOLDED_TABLES_MAX)
        markup(out, "<details><summary>Each node's own figures</summary>\n");
    json_array_foreach(phases, i, phase) {
        const json_t *nodes = json_object_get(phase, "nodes");

        if (json_array_size(nodes) < 2)
            continue;
        markup(out, rows <= UNFOLDED_ROWS_MAX ? "<details open=''>" : "<details>");
        markup(out, "<summary>Each node in %s</summary>", result_string(phase, "name"));
        print_table(nodes, "node", "node", columns, out);
        markup(out, "</details>\n");
    }
    if (tables > UNFOLDED_TABLES_MAX)
        markup(out, "</details>\n");
}

void tables_print_nodes(const json_t *nodes, FILE *out)
{
    const json_t *node;
    size_t i;

    if (json_array_size(nodes) == 0)
        return;
    markup(out, "<h2>Nodes</h2>\n<div class='card scroll' tabindex='0'><table><thead><tr>"
                "<th>node</th><th class='words'>state</th><th class='words'>host</th>"
                "<th class='words'>processor</th><th>CPUs</th><th>memory</th>"
                "<th class='words'>kernel</th></tr></thead><tbody>\n");
    json_array_foreach(nodes, i, node) {
        static const struct column facts[] = {{"", "host"},
                                              {"", "processor"},
                                              {"", "cpus", COLUMN_COUNT},
                                              {"", "memory_bytes", COLUMN_BYTES},
                                              {"", "kernel"}};
        const char *state = result_string(node, "state");

        markup(out, "<tr class='%s'><th>%s</th><td class='words'>%s</td>",
               strcmp(state, "done") == 0 ? "" : "bad", result_string(node, "node"), state);
        for (size_t k = 0; k < ARRAY_SIZE(facts); k++)
            markup(out, "<td class='%s'>%s</td>", facts[k].kind == COLUMN_TEXT ? "words" : "",
                   label_cell(&facts[k], json_object_get(node, "machine")).text);
        markup(out, "</tr>\n");
    }
    markup(out, "</tbody></table></div>\n");
}

static bool has_ending(const char *key, const char *ending)
{
    return strcmp(strrchr(key, '_') ?: "", ending) == 0;
}

/* "block_bytes" is "block": its value shows the unit. */
static struct label name_of(const char *key, const json_t *value)
{
    struct label name = label_of("%s", strcmp(key, "mb_per_s") == 0 ? "MB/s" : key);

    if (json_is_number(value) && (has_ending(name.text, "_bytes") || has_ending(name.text, "_ms")))
        *strrchr(name.text, '_') = '\0';
    for (char *at = name.text; (at = strchr(at, '_'));)
        *at = ' ';
    return name;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the result, which Jansson's parser bounds */
static void print_value(const char *key, const json_t *value, FILE *out)
{
    double number = json_number_value(value);
    const json_t *item;
    const char *name;
    size_t i = 0;

    if (json_is_array(value)) {
        json_array_foreach(value, i, item) {
            markup(out, "%s", i == 0 ? "" : json_is_string(item) ? " " : ", ");
            print_value(key, item, out);
        }
    } else if (json_is_object(value)) {
        json_object_foreach((json_t *)value, name, item) {
            markup(out, "%s%s ", i++ > 0 ? ", " : "", name_of(name, item).text);
            print_value(name, item, out);
        }
    } else if (!json_is_number(value)) {
        markup(out, "%s", json_string_value(value) ?: json_is_true(value) ? "yes" : "no");
    } else if (number >= 0 && (has_ending(key, "_bytes") || strcmp(key, "bytes") == 0)) {
        markup(out, "%s", label_number(COLUMN_BYTES, number).text);
    } else if (has_ending(key, "_ms")) {
        markup(out, number < 1000 ? "%g ms" : "%g s", number < 1000 ? number : number / 1000);
    } else {
        markup(out, json_is_integer(value) || number >= 1000 ? "%.0f" : "%.4g", number);
    }
}

/* A list of objects is a table of its own for scripts, and repeats the phases. */
static bool is_left_out(const json_t *value)
{
    return json_is_null(value) || json_is_object(json_array_get(value, 0)) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static void print_facts(const char *title, const json_t *facts, FILE *out)
{
    const json_t *value;
    const char *key;
    size_t count = 0;

    json_object_foreach((json_t *)facts, key, value) {
        if (is_left_out(value))
            continue;
        if (count++ == 0)
            markup(out, "<div class='card'><h3>%s</h3><dl>\n", title);
        markup(out, "<dt>%s</dt><dd>", name_of(key, value).text);
        print_value(key, value, out);
        markup(out, "</dd>\n");
    }
    if (count > 0)
        markup(out, "</dl></div>\n");
}

void tables_print_setup(const json_t *result, FILE *out)
{
    static const char *const shown[] = {
        "schema",     "version", "mode",  "time",  "error",       "machine",     "phases",
        "parameters", "repeat",  "nodes", "notes", "interrupted", "recommended", "unsupported"};
    const json_t *parameters = json_object_get(result, "parameters");
    json_t *found = json_copy((json_t *)result);
    const json_t *value;
    const char *key;

    for (size_t i = 0; i < ARRAY_SIZE(shown); i++)
        json_object_del(found, shown[i]);
    json_object_foreach((json_t *)parameters, key, value)
        if (json_equal(value, json_object_get(found, key)))
            json_object_del(found, key);
    json_object_foreach(json_array_get(json_object_get(result, "phases"), 0), key, value)
        if (strcmp(key, "files") != 0 && strcmp(key, "bytes") != 0)
            json_object_del(found, key); /* a copy for older scripts, which the table has */
    markup(out, "<h2>What was run</h2>\n<section class='facts'>\n");
    print_facts("Parameters", parameters, out);
    print_facts("Found by the run", found, out);
    print_facts(json_array_size(json_object_get(result, "nodes")) > 0 ? "Started from" : "Machine",
                json_object_get(result, "machine"), out);
    markup(out, "</section>\n");
    json_decref(found);
}
