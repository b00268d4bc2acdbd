#include "cli/trace_text.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/json_fields.h"
#include "cli/table.h"
#include "fs/control.h"

#define EVENT_COLUMNS "%-15s %7s %-15s %-10s %12s %8s %10s %-7s %-15s %-7s "

struct short_text result_name(int code)
{
    struct short_text result;
    const char *name = code == 0 ? "ok" : NULL;

#if __GLIBC_PREREQ(2, 32)
    name = name ?: strerrorname_np(-code);
#endif
    if (name)
        (void)snprintf(result.text, sizeof result.text, "%s", name);
    else
        (void)snprintf(result.text, sizeof result.text, "E%d", -code);
    return result;
}

struct short_text date_text(int64_t since_1970_ns, const char *format)
{
    struct short_text date = {""};
    struct tm parts;

    if (localtime_r(&(time_t){since_1970_ns / NS_PER_S}, &parts))
        (void)strftime(date.text, sizeof date.text, format, &parts);
    return date;
}

void print_escaped(const char *text)
{
    char escaped[4 * PATH_MAX];

    text_escape(escaped, sizeof escaped, text ?: "");
    (void)fputs(escaped, stdout);
}

struct cell {
    char text[128];
};

/* An empty one would shift the columns for awk. */
static struct cell cell_of(const char *text)
{
    struct cell cell;

    text_escape(cell.text, sizeof cell.text, text && *text ? text : "-");
    return cell;
}

static struct cell number_cell(bool has_meaning, uint64_t number)
{
    struct cell cell = {"-"};

    if (has_meaning)
        (void)snprintf(cell.text, sizeof cell.text, "%" PRIu64, number);
    return cell;
}

void trace_print_heading(void)
{
    (void)printf(EVENT_COLUMNS "PATH\n", "TIME", "PID", "PROCESS", "OP", "OFFSET", "SIZE", "MS",
                 "RESULT", "SERVER", "TIER");
}

void trace_print_event(const struct trace_event *event)
{
    bool has_range = event->offset > 0 || event->size > 0;
    char time[64];
    char duration[32];

    (void)snprintf(time, sizeof time, "%s.%06d", date_text(event->ended_ns, "%T").text,
                   (int)(event->ended_ns % NS_PER_S / 1000));
    (void)snprintf(duration, sizeof duration, "%.3f", (double)event->duration_ns / NS_PER_MS);
    (void)printf(EVENT_COLUMNS, time, number_cell(event->pid > 0, (uint64_t)event->pid).text,
                 cell_of(event->process).text, cell_of(event->op).text,
                 number_cell(has_range, event->offset).text,
                 number_cell(has_range, event->size).text, duration, result_name(event->code).text,
                 cell_of(event->server).text, cell_of(event->tier).text);
    print_escaped(event->path);
    (void)putchar('\n');
}

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

static int print_operations(const json_t *report, struct error *err)
{
    static const struct table_column columns[] = {{"Operation", true},
                                                  {"Count"},
                                                  {"Share"},
                                                  {"Per second"},
                                                  {"Errors"},
                                                  {"MB/s"},
                                                  {"Mean"},
                                                  {"p50"},
                                                  {"p95"},
                                                  {"p99"},
                                                  {"Max"},
                                                  {0}};
    static const char *const times[] = {"mean_seconds", "p50_seconds", "p95_seconds", "p99_seconds",
                                        "max_seconds"};
    const double seconds = number_at(report, "seconds");
    struct table table = {columns};
    const json_t *op;
    size_t index;

    json_array_foreach(json_object_get(report, "operations"), index, op) {
        table_add(&table, "%s", cell_of(text_at(op, "op")).text);
        table_add(&table, "%" PRIu64, control_count(op, "count"));
        table_add(&table, "%.0f%%", percent(number_at(op, "count"), number_at(report, "count")));
        table_add_figure(&table, number_at(op, "count") / seconds, "");
        table_add(&table, "%" PRIu64, control_count(op, "errors"));
        table_add_figure(&table, number_at(op, "bytes") / 1e6 / seconds, "");
        for (size_t i = 0; i < ARRAY_SIZE(times); i++)
            table_add_duration(&table, (int64_t)(number_at(op, times[i]) * NS_PER_S));
    }
    return table_print(&table, stdout, err);
}

static void print_results(const json_t *results)
{
    const json_t *result;
    size_t index;

    (void)fputs("Results:     ", stdout);
    json_array_foreach(results, index, result)
        (void)printf("%s%" PRIu64 " %s", index > 0 ? ", " : "", control_count(result, "count"),
                     text_at(result, "result"));
    (void)putchar('\n');
}

static void print_reads(const json_t *reads)
{
    const json_t *kinds = json_object_get(reads, "kinds");
    const char *pattern = text_at(reads, "pattern");
    const double count = number_at(reads, "count");
    const char *separator = "";
    const json_t *size;
    size_t index;

    if (count == 0)
        return;
    (void)printf("Reads:       %s (%.0f%% whole files, %.0f%% sequential, %.0f%% random)\n",
                 strcmp(pattern, "whole_files") == 0 ? "whole small files" : pattern,
                 percent(number_at(kinds, "whole_files"), count),
                 percent(number_at(kinds, "sequential"), count),
                 percent(number_at(kinds, "random"), count));
    (void)fputs("Read sizes:  ", stdout);
    json_array_foreach(json_object_get(reads, "sizes"), index, size) {
        if (control_count(size, "count") == 0)
            continue;
        (void)printf("%s%.0f%% up to %s", separator, percent(number_at(size, "count"), count),
                     units_size(control_count(size, "up_to_bytes")).text);
        separator = ", ";
    }
    (void)putchar('\n');
}

static void name_server(const json_t *item)
{
    (void)printf("%s %s", cell_of(text_at(item, "server")).text,
                 cell_of(text_at(item, "tier")).text);
}

static void name_process(const json_t *item)
{
    (void)fputs(cell_of(text_at(item, "process")).text, stdout);
    if (control_count(item, "pid") > 0)
        (void)printf(" (%" PRIu64 ")", control_count(item, "pid"));
}

static void name_file(const json_t *item)
{
    print_escaped(text_at(item, "path"));
}

static void print_top(const json_t *items, const char *counted, const char *title,
                      void (*name)(const json_t *item))
{
    const json_t *item;
    size_t index;

    if (json_array_size(items) > 0)
        (void)printf("\n%10s  %10s  %s\n", counted, "Bytes", title);
    json_array_foreach(items, index, item) {
        (void)printf("%10" PRIu64 "  %10s  ", control_count(item, "count"),
                     units_size(control_count(item, "bytes")).text);
        name(item);
        (void)putchar('\n');
    }
}

static void print_gaps(const json_t *report)
{
    if (control_count(report, "lost") > 0)
        (void)printf("%" PRIu64 " more were missed, because the trace fell behind.\n",
                     control_count(report, "lost"));
    if (control_count(report, "lapses") > 0)
        (void)puts("More may have been missed, because the trace or its target was interrupted.");
}

int trace_print_summary(const json_t *report, struct error *err)
{
    const json_t *concurrency = json_object_get(report, "concurrency");
    uint64_t count = control_count(report, "count");

    (void)printf("%" PRIu64 " operation%s in %.1f s\n", count, count == 1 ? "" : "s",
                 number_at(report, "seconds"));
    print_gaps(report);
    if (count == 0)
        return 0;
    (void)putchar('\n');
    if (print_operations(report, err) < 0)
        return err->code;
    (void)putchar('\n');
    print_results(json_object_get(report, "results"));
    (void)printf("Concurrency: %.2f on average, %" PRIu64 " at most\n",
                 number_at(concurrency, "mean"), control_count(concurrency, "peak"));
    print_reads(json_object_get(report, "reads"));
    print_top(json_object_get(report, "servers"), "Reads", "Server and tier", name_server);
    print_top(json_object_get(report, "processes"), "Operations", "Process", name_process);
    print_top(json_object_get(report, "files"), "Operations", "Path", name_file);
    return 0;
}
