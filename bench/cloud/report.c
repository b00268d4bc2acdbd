#include "bench/cloud/report.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "bench/cloud/phases.h"
#include "bench/run/result_json.h"

#define TELLING_SECONDS 0.1

const struct column report_columns[] = {
    {"served by", "served_by", COLUMN_TEXT},   {"MB/s", "mb_per_s", COLUMN_FIGURE},
    {"files/s", "files_per_s", COLUMN_FIGURE}, {"p50/file", "p50_ms", COLUMN_MS},
    {"p99/file", "p99_ms", COLUMN_MS},         {"from origin", "origin_bytes", COLUMN_BYTES},
    {"speed-up", "speed_up", COLUMN_RATIO},    {0},
};

static uint64_t count_of(const json_t *object, const char *key)
{
    return (uint64_t)MAX(json_integer_value(json_object_get(object, key)), 0);
}

void report_derive(json_t *phase)
{
    static const char *const paths[PHASE_COUNT] = {"origin, no warmfs", "origin, via warmfs",
                                                   "worker's RAM", "kernel page cache"};
    struct evidence evidence = {PHASE_DIRECT, count_of(phase, "bytes"),
                                count_of(phase, "origin_bytes"), count_of(phase, "fuse_bytes")};
    char why[256];

    while (evidence.kind < PHASE_HOT &&
           strcmp(phase_names[evidence.kind], result_string(phase, "name")) != 0)
        evidence.kind++;
    bool holds = phase_label_holds(&evidence, why, sizeof why);
    json_object_update_new(phase, json_pack("{s:b, s:s?, s:s}", "label_holds", holds, "note",
                                            holds ? NULL : why, "served_by",
                                            holds ? paths[evidence.kind] : "mixed: see below"));
}

static size_t node_count(const json_t *phase)
{
    return json_array_size(json_object_get(phase, "nodes"));
}

/* A total that lacks a lost node cannot be set against one that has it. */
static void set_speed_up(json_t *phase, const json_t *direct)
{
    double base = result_number(direct, "mb_per_s");

    json_object_set_new(phase, "speed_up",
                        node_count(phase) != node_count(direct)
                            ? json_null()
                            : json_real(base > 0 ? result_number(phase, "mb_per_s") / base : 0));
}

void report_conclude(const struct job *job, json_t *result)
{
    const json_t *phases = json_object_get(result, "phases");
    const json_t *direct = json_array_get(phases, PHASE_DIRECT);
    json_t *phase;
    json_t *node;
    size_t i;
    size_t k;

    json_array_foreach(phases, i, phase) {
        set_speed_up(phase, direct);
        json_array_foreach(json_object_get(phase, "nodes"), k, node)
            set_speed_up(node, result_find(json_object_get(direct, "nodes"), "node",
                                           result_string(node, "node")));
    }
}

struct line {
    char text[1024];
};

/* It may be another machine's. */
static struct line shown(const json_t *object, const char *key)
{
    struct line line;

    text_escape(line.text, sizeof line.text, result_string(object, key));
    return line;
}

static void print_source(const json_t *result, FILE *out)
{
    const json_t *pace = json_object_get(result, "simulated");

    if (!json_is_object(pace)) {
        (void)fprintf(out, "Source:  %s\n", shown(result, "source").text);
        return;
    }
    (void)fprintf(out, "Source:  a SIMULATED cloud on loopback (%.0f ms to first byte",
                  result_number(pace, "delay_ms"));
    if (count_of(pace, "mb_per_s") > 0)
        (void)fprintf(out, ", %.0f MB/s a connection", result_number(pace, "mb_per_s"));
    (void)fputs(")\n", out);
}

static void print_heading(const json_t *result, FILE *out)
{
    size_t nodes = json_array_size(json_object_get(result, "nodes"));
    uintmax_t files = count_of(result, "files");
    uintmax_t threads = count_of(result, "threads");

    print_source(result, out);
    (void)fprintf(out, "Reading: %ju file%s, %s%s, with %ju thread%s; listing them is not timed\n",
                  files, files == 1 ? "" : "s", units_size(count_of(result, "bytes")).text,
                  json_is_true(json_object_get(result, "limited"))
                      ? " (a part of the source: see --limit)"
                      : "",
                  threads, threads == 1 ? "" : "s");
    (void)fprintf(out, "Worker:  %s, with a cache of %s", shown(result, "transport").text,
                  units_size(count_of(result, "cache_bytes")).text);
    if (count_of(result, "reserve_bytes") > 0)
        (void)fprintf(out, ", %s of it committed beforehand",
                      units_size(count_of(result, "reserve_bytes")).text);
    if (nodes > 0)
        (void)fprintf(out, "\nNodes:   %zu, each with a mount and those threads; %s", nodes,
                      count_of(result, "sharing_nodes") > 1
                          ? "those that share workers divide the files"
                          : "each reads all the files");
    (void)fputs("\n\n", out);
}

int report_print(const struct job *job, const json_t *result, FILE *out, struct error *err)
{
    const json_t *phases = json_object_get(result, "phases");
    const json_t *phase;
    bool all_hold = true;
    size_t i;

    print_heading(result, out);
    int rc = result_print_phases(phases, report_columns, out, err);
    (void)fputc('\n', out);
    json_array_foreach(phases, i, phase) {
        if (!json_is_true(json_object_get(phase, "label_holds"))) {
            (void)fprintf(out, "Not truly %s: %s.\n", shown(phase, "name").text,
                          shown(phase, "note").text);
            all_hold = false;
        }
    }
    if (result_number(json_array_get(phases, PHASE_DIRECT), "seconds") < TELLING_SECONDS)
        (void)fputs("The phases were too short to tell much; read more data.\n", out);
    result_print_remarks(result, out);
    if (json_is_null(json_object_get(result, "error")))
        (void)fprintf(out, "Every phase returned the same bytes%s.\n",
                      all_hold ? ", and the counters confirm what served them" : "");
    return rc;
}
