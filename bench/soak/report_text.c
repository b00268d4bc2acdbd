/* A soak's result as text. */
#include "bench/soak/report.h"

#include "bench/run/result_json.h"

const struct column soak_columns[] = {
    {"time", "seconds", COLUMN_SECONDS},
    {"calls", "operations", COLUMN_COUNT},
    {"checked", "bytes", COLUMN_BYTES},
    {"p99", "p99_ms", COLUMN_MS},
    {"longest", "max_ms", COLUMN_MS},
    {"wrong", "mismatches", COLUMN_COUNT},
    {0},
};

static const struct column mount_columns[] = {
    {"mount", "name"},
    {"transport", "transport"},
    {"read", "read_bytes", COLUMN_BYTES},
    {"through FUSE", "fuse_bytes", COLUMN_BYTES},
    {"written", "written_bytes", COLUMN_BYTES},
    {"errors", "errors", COLUMN_COUNT},
    {"excused reads", "excused_reads", COLUMN_COUNT},
    {"changes", "excused_writes", COLUMN_COUNT},
    {"longest stall", "longest_stall_ms", COLUMN_MS},
    {0},
};

static const struct column process_columns[] = {
    {"process", "name"},
    {"memory", "first_memory", COLUMN_BYTES},
    {"midway", "middle_memory", COLUMN_BYTES},
    {"at the end", "last_memory", COLUMN_BYTES},
    {"descriptors", "first_descriptors", COLUMN_COUNT},
    {"midway", "middle_descriptors", COLUMN_COUNT},
    {"at the end", "last_descriptors", COLUMN_COUNT},
    {"verdict", "verdict"},
    {0},
};

static int print_table(const json_t *rows, const struct column *columns, FILE *out,
                       struct error *err)
{
    struct table_column titles[TABLE_COLUMNS_MAX + 1] = {0};
    struct table table = {titles};

    for (size_t i = 0; columns[i].title; i++)
        titles[i] = (struct table_column){columns[i].title, columns[i].kind == COLUMN_TEXT};
    for (size_t i = 0; i < json_array_size(rows); i++)
        for (const struct column *column = columns; column->title; column++)
            column_add_cell(column, json_array_get(rows, i), &table);
    (void)fputc('\n', out);
    return table_print(&table, out, err);
}

/* From 0 to 2: the median of that third, or where none was judged a point of the series. */
static json_t *figure_of(const json_t *process, enum gauge gauge, size_t place)
{
    const json_t *values =
        json_object_get(json_object_get(process, "thirds"), gauge_keys[gauge])
            ?: json_object_get(json_object_get(process, "series"), gauge_keys[gauge]);

    return json_array_get(values, (json_array_size(values) - 1) * place / 2);
}

static int print_processes(const json_t *processes, FILE *out, struct error *err)
{
    json_t *rows = json_array();
    const json_t *process;
    size_t i;

    json_array_foreach(processes, i, process) {
        const json_t *flat = json_object_get(process, "flat");
        json_t *row = json_pack("{s:s, s:s}", "name", result_string(process, "name"), "verdict",
                                json_is_true(flat)    ? "flat"
                                : json_is_false(flat) ? "GROWS"
                                                      : "-");

        for (size_t place = 0; place < 3; place++) {
            json_object_set(row, process_columns[1 + place].key,
                            figure_of(process, GAUGE_MEMORY, place));
            json_object_set(row, process_columns[4 + place].key,
                            figure_of(process, GAUGE_DESCRIPTORS, place));
        }
        json_array_append_new(rows, row);
    }
    int rc = print_table(rows, process_columns, out, err);
    json_decref(rows);
    return rc;
}

static void print_faults(const json_t *result, FILE *out)
{
    const json_t *stall = json_object_get(result, "longest_stall");
    const char *track;
    json_t *kinds;

    (void)fputc('\n', out);
    json_object_foreach(json_object_get(result, "fault_counts"), track, kinds) {
        const char *separator = ":";
        const char *kind;
        json_t *count;

        (void)fprintf(out, "Faults of the %s", track);
        json_object_foreach(kinds, kind, count) {
            (void)fprintf(out, "%s %s %.0f", separator, kind, json_number_value(count));
            separator = ",";
        }
        (void)fputs(".\n", out);
    }
    if (result_number(stall, "ms") > 0)
        (void)fprintf(out, "The longest stall was %.2f s, at %.1f s in %s (%s), under %s.\n",
                      result_number(stall, "ms") / 1000, result_number(stall, "at_seconds"),
                      result_string(stall, "mount"), result_string(stall, "turn"),
                      result_string(stall, "faults"));
}

int soak_print(const struct job *job, const json_t *result, FILE *out, struct error *err)
{
    result_print_heading(result, out);
    if (result_print_phases(json_object_get(result, "phases"), soak_columns, out, err) < 0 ||
        print_table(json_object_get(result, "mounts"), mount_columns, out, err) < 0 ||
        print_processes(json_object_get(result, "processes"), out, err) < 0)
        return err->code;
    print_faults(result, out);
    result_print_remarks(result, out);
    return 0;
}
