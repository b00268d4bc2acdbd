#include "cli/trace_summary.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/trace_ranking.h"
#include "cli/trace_shape.h"
#include "cli/trace_text.h"
#include "fs/control.h"

#define OPS_MAX 64
#define TOP_COUNT 10
#define SERVERS_MAX 256
#define SIZE_CLASSES 5 /* 4 KiB, and each four times the last */
#define PREVAILING_SHARE 0.7

struct op_total {
    char name[32];
    uint64_t count, errors, bytes;
    int64_t shortest_ns, longest_ns;
    struct timing timing;
};

/* The names in `processes` and `servers` are two words, of which the first has no space. */
struct trace_summary {
    int64_t start_ns;
    uint64_t events;
    double busy_ns;
    struct op_total ops[OPS_MAX];
    size_t op_count;
    struct overlap overlap;
    struct access_history history;
    uint64_t accesses[ACCESS_KINDS];
    uint64_t sizes[SIZE_CLASSES];
    struct ranking results, processes, files, servers;
};

static const char *const access_names[ACCESS_KINDS] = {"whole_files", "sequential", "random"};

struct trace_summary *trace_summary_create(int64_t start_ns)
{
    struct trace_summary *summary = calloc(1, sizeof *summary);

    if (summary)
        summary->start_ns = start_ns;
    return summary;
}

void trace_summary_free(struct trace_summary *summary)
{
    if (!summary)
        return;
    ranking_clear(&summary->results);
    ranking_clear(&summary->processes);
    ranking_clear(&summary->files);
    ranking_clear(&summary->servers);
    free(summary);
}

static void add_to_op(struct trace_summary *summary, const struct trace_event *event,
                      uint64_t bytes)
{
    struct op_total *op = summary->ops;
    const struct op_total *end = op + summary->op_count;

    while (op < end && strcmp(op->name, event->op) != 0)
        op++;
    if (op == end) {
        if (summary->op_count == OPS_MAX || strlen(event->op) >= sizeof op->name)
            return;
        memcpy(op->name, event->op, strlen(event->op) + 1);
        summary->op_count++;
    }
    op->shortest_ns =
        op->count++ == 0 ? event->duration_ns : MIN(op->shortest_ns, event->duration_ns);
    op->errors += event->code != 0;
    op->bytes += bytes;
    op->longest_ns = MAX(op->longest_ns, event->duration_ns);
    timing_add(&op->timing, event->duration_ns);
}

static uint64_t size_bound(unsigned size_class)
{
    return 4 * KIB << 2 * size_class;
}

static void add_read(struct trace_summary *summary, const struct trace_event *read)
{
    char server[512];
    unsigned size_class = 0;

    while (size_class < SIZE_CLASSES - 1 && read->size > size_bound(size_class))
        size_class++;
    summary->sizes[size_class]++;
    summary->accesses[access_classify(&summary->history, read)]++;
    (void)snprintf(server, sizeof server, "%s %s", read->tier, read->server);
    ranking_add(&summary->servers, server, read->size);
}

void trace_summary_add(struct trace_summary *summary, const struct trace_event *event)
{
    bool is_read = event->code == 0 && strcmp(event->op, "read") == 0;
    bool is_write = event->code == 0 && strcmp(event->op, "write") == 0;
    uint64_t bytes = is_read || is_write ? event->size : 0;
    char process[512];

    summary->events++;
    summary->busy_ns +=
        (double)MAX(MIN(event->duration_ns, event->ended_ns - summary->start_ns), 0);
    overlap_add(&summary->overlap, event->ended_ns, event->duration_ns);
    add_to_op(summary, event, bytes);
    if (is_read && bytes > 0)
        add_read(summary, event);
    (void)snprintf(process, sizeof process, "%d %s", event->pid, event->process);
    ranking_add(&summary->processes, process, bytes);
    ranking_add(&summary->results, result_name(event->code).text, bytes);
    if (*event->path)
        ranking_add(&summary->files, event->path, bytes);
}

static double to_seconds(double ns)
{
    return ns / NS_PER_S;
}

/* Durations are taken to be spread evenly over their bucket. */
static double quantile_seconds(const struct op_total *op, double share)
{
    double rank = share * (double)op->count;
    unsigned bucket = 0;

    while (bucket < TIMING_BOUNDS && rank > (double)op->timing.buckets[bucket])
        rank -= (double)op->timing.buckets[bucket++];
    int64_t low = MAX(bucket > 0 ? timing_bounds_ns[bucket - 1] : 0, op->shortest_ns);
    int64_t high =
        bucket < TIMING_BOUNDS ? MIN(timing_bounds_ns[bucket], op->longest_ns) : op->longest_ns;
    return to_seconds((double)low +
                      (double)(high - low) * rank / (double)op->timing.buckets[bucket]);
}

static json_t *describe_op(const struct op_total *op)
{
    return json_pack("{s:s, s:I, s:I, s:I, s:f, s:f, s:f, s:f, s:f}",                           //
                     "op", op->name, "count", (json_int_t)op->count,                            //
                     "errors", (json_int_t)op->errors, "bytes", (json_int_t)op->bytes,          //
                     "mean_seconds", to_seconds((double)op->timing.sum_ns) / (double)op->count, //
                     "p50_seconds", quantile_seconds(op, 0.5),                                  //
                     "p95_seconds", quantile_seconds(op, 0.95),                                 //
                     "p99_seconds", quantile_seconds(op, 0.99),                                 //
                     "max_seconds", to_seconds((double)op->longest_ns));
}

/* The commonest first. */
static json_t *describe_ops(const struct trace_summary *summary)
{
    json_t *ops = json_array();

    for (const struct op_total *op = summary->ops; op < summary->ops + summary->op_count; op++) {
        size_t at = 0;

        while (control_count(json_array_get(ops, at), "count") >= op->count)
            at++;
        json_array_insert_new(ops, at, describe_op(op));
    }
    return ops;
}

static json_t *describe_reads(const struct trace_summary *summary)
{
    json_t *sizes = json_array();
    json_t *counts = json_object();
    uint64_t total = 0;

    for (unsigned i = 0; i < SIZE_CLASSES; i++) {
        json_array_append_new(sizes,
                              json_pack("{s:I, s:I}", "up_to_bytes", (json_int_t)size_bound(i),
                                        "count", (json_int_t)summary->sizes[i]));
        total += summary->sizes[i];
    }
    const char *pattern = total > 0 ? "mixed" : "none";
    for (unsigned kind = 0; kind < ACCESS_KINDS; kind++) {
        control_set_count(counts, access_names[kind], summary->accesses[kind]);
        if ((double)summary->accesses[kind] > PREVAILING_SHARE * (double)total)
            pattern = access_names[kind];
    }
    return json_pack("{s:s, s:I, s:o, s:o}", "pattern", pattern, "count", (json_int_t)total,
                     "kinds", counts, "sizes", sizes);
}

static json_t *name_result(const char *name)
{
    return json_pack("{s:s}", "result", name);
}

static json_t *name_process(const char *name)
{
    return json_pack("{s:i, s:o}", "pid", (int)strtol(name, NULL, 10), "process",
                     control_text(strchr(name, ' ') + 1));
}

static json_t *name_file(const char *name)
{
    return json_pack("{s:s}", "path", name);
}

static json_t *name_server(const char *name)
{
    size_t length = strcspn(name, " ");

    return json_pack("{s:o, s:s%}", "server", control_text(name + length + (name[length] != '\0')),
                     "tier", name, length);
}

static json_t *describe_top(const struct ranking *ranking, size_t count_max,
                            json_t *(*name)(const char *name))
{
    const struct ranked *top[SERVERS_MAX];
    size_t count = ranking_top(ranking, top, count_max);
    json_t *items = json_array();

    for (size_t i = 0; i < count; i++) {
        json_t *item = name(top[i]->name);

        control_set_count(item, "count", top[i]->count);
        control_set_count(item, "bytes", top[i]->bytes);
        json_array_append_new(items, item);
    }
    return items;
}

json_t *trace_summary_report(const struct trace_summary *summary, int64_t end_ns)
{
    double span_ns = (double)MAX(end_ns - summary->start_ns, 1);

    return json_pack("{s:f, s:I, s:o, s:o, s:{s:f, s:I}, s:o, s:o, s:o, s:o}",                //
                     "seconds", to_seconds(span_ns), "count", (json_int_t)summary->events,    //
                     "operations", describe_ops(summary),                                     //
                     "results", describe_top(&summary->results, SERVERS_MAX, name_result),    //
                     "concurrency", "mean", summary->busy_ns / span_ns,                       //
                     "peak", (json_int_t)overlap_peak(&summary->overlap),                     //
                     "reads", describe_reads(summary),                                        //
                     "servers", describe_top(&summary->servers, SERVERS_MAX, name_server),    //
                     "processes", describe_top(&summary->processes, TOP_COUNT, name_process), //
                     "files", describe_top(&summary->files, TOP_COUNT, name_file));
}
