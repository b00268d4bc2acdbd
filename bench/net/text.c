#include "bench/net/text.h"

#include <string.h>

#include "base/text.h"
#include "bench/net/sweeps.h"
#include "bench/run/result_json.h"

const struct column net_columns[] = {
    {"MB/s", "mb_per_s", COLUMN_FIGURE},
    {"Gb/s", "gbit_per_s", COLUMN_FIGURE},
    {"messages/s", "operations_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},
    {"p99", "p99_ms", COLUMN_MS},
    {"p99.9", "p999_ms", COLUMN_MS},
    {"reader s/GB", "reader_cpu_s_per_gb", COLUMN_FIGURE},
    {"worker s/GB", "worker_cpu_s_per_gb", COLUMN_FIGURE},
    {0},
};

/* A node's words are another machine's. */
static void print_pair(FILE *out, const char *lead, const char *subject, const char *words)
{
    char escaped[2][ERROR_TEXT_MAX];

    (void)text_escape(escaped[0], sizeof escaped[0], subject);
    (void)text_escape(escaped[1], sizeof escaped[1], words);
    (void)fprintf(out, "%s%s: %s\n", lead, escaped[0], escaped[1]);
}

/* Only `many` has a row for each node, or the sweeps would drown in them. */
static int print_sweep(const json_t *phases, enum sweep sweep, FILE *out, struct error *err)
{
    const struct sweep_info *info = &sweep_infos[sweep];
    json_t *rows = json_array();
    struct column columns[ARRAY_SIZE(net_columns) + 1] = {0};
    json_t *phase;
    size_t i;
    int rc = 0;

    memcpy(columns, net_columns, sizeof net_columns);
    json_array_foreach(phases, i, phase) {
        if (strcmp(result_string(phase, "sweep"), info->name) != 0)
            continue;
        if (json_object_get(phase, "background_mb_per_s"))
            columns[ARRAY_SIZE(net_columns) - 1] =
                (struct column){"background MB/s", "background_mb_per_s", COLUMN_FIGURE};
        json_t *row = json_copy(phase);
        if (sweep != SWEEP_MANY)
            json_object_del(row, "nodes");
        if (json_array_append_new(rows, row) < 0)
            rc = error_no_memory(err);
    }
    if (rc == 0 && json_array_size(rows) > 0) {
        (void)fprintf(out, "%s\n", info->title);
        rc = result_print_phases(rows, columns, out, err);
        (void)fputc('\n', out);
    }
    json_decref(rows);
    return rc;
}

static void print_advice(const json_t *result, FILE *out)
{
    const json_t *recommended = json_object_get(result, "recommended");
    bool has_choices = false;
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(result, "phases"), i, item) {
        has_choices |= json_is_true(json_object_get(item, "control"));
        if (*result_string(item, "flagged"))
            print_pair(out, "Flagged: ", result_string(item, "name"),
                       result_string(item, "flagged"));
    }
    (void)fprintf(out, "\nRecommended flags%s\n",
                  json_array_size(recommended) > 0 ? ", for mounts and workers, each tried alone:"
                  : has_choices ? ": none, since none gained more than the noise."
                                : ": none, since no RDMA setting was compared.");
    json_array_foreach(recommended, i, item)
        print_pair(out, "  ", result_string(item, "flag"), result_string(item, "reason"));
}

int net_print(const struct job *job, const json_t *result, FILE *out, struct error *err)
{
    int rc = 0;

    result_print_heading(result, out);
    for (enum sweep sweep = 0; rc == 0 && sweep < SWEEPS; sweep++)
        rc = print_sweep(json_object_get(result, "phases"), sweep, out, err);
    (void)fprintf(out, "s/GB is the CPU time of each end's network threads, for each GB moved.\n");
    result_print_remarks(result, out);
    print_advice(result, out);
    return rc;
}
