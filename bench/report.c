#include "bench/report.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/machine.h"
#include "cli/table.h"
#include "fs/control.h"
#include "ufs/source_flags.h"

#define REPORT_SCHEMA 1
#define BYTES_PER_MB 1e6
#define TELLING_SECONDS 0.1

static double per_second(uint64_t count, const struct phase *phase)
{
    return phase->pass.seconds > 0 ? (double)count / phase->pass.seconds : 0;
}

static double mb_per_s(const struct phase *phase)
{
    return per_second(phase->pass.bytes, phase) / BYTES_PER_MB;
}

static double speed_up(const struct phases *phases, const struct phase *phase)
{
    double direct = mb_per_s(&phases->items[PHASE_DIRECT]);

    return direct > 0 ? mb_per_s(phase) / direct : 0;
}

static void print_heading(const struct report *report, FILE *out)
{
    const struct cloud *cloud = report->cloud;
    char source[1024];

    text_escape(source, sizeof source, report->source);
    if (!report->simulated)
        (void)fprintf(out, "Source:  %s\n", source);
    else if (report->simulated->mb_per_s == 0)
        (void)fprintf(out, "Source:  a SIMULATED cloud on loopback (%jd ms to first byte)\n",
                      (intmax_t)report->simulated->delay_ms);
    else
        (void)fprintf(out,
                      "Source:  a SIMULATED cloud on loopback (%jd ms to first byte, %ju MB/s a "
                      "connection)\n",
                      (intmax_t)report->simulated->delay_ms,
                      (uintmax_t)report->simulated->mb_per_s);
    (void)fprintf(out, "Reading: %zu file%s, %s%s, with %u thread%s; listing them is not timed\n",
                  cloud->file_count, cloud->file_count == 1 ? "" : "s",
                  units_size(cloud->bytes).text,
                  cloud->limited ? " (a part of the source: see --limit)" : "", report->threads,
                  report->threads == 1 ? "" : "s");
    (void)fprintf(out, "Worker:  %s, with a cache of %s", report->transport,
                  units_size(report->cache_bytes).text);
    if (report->reserve_bytes > 0)
        (void)fprintf(out, ", %s of it committed beforehand",
                      units_size(report->reserve_bytes).text);
    (void)fputs("\n\n", out);
}

static void add_row(struct table *table, const struct phases *phases, const struct phase *phase)
{
    static const char *const paths[PHASE_COUNT] = {"origin, no warmfs", "origin, via warmfs",
                                                   "worker's RAM", "kernel page cache"};
    char why[256];
    bool holds = phase_label_holds(phase, why, sizeof why);

    table_add(table, "%s", phase_names[phase->kind]);
    table_add(table, "%s", holds ? paths[phase->kind] : "mixed: see below");
    table_add_figure(table, mb_per_s(phase), "");
    table_add_figure(table, per_second(phase->pass.files, phase), "");
    table_add_duration(table, histogram_percentile_ns(&phase->pass.file_ns, 50));
    table_add_duration(table, histogram_percentile_ns(&phase->pass.file_ns, 99));
    table_add(table, "%s", units_size(phase->origin_bytes).text);
    table_add_figure(table, speed_up(phases, phase), "x");
}

int report_print_table(const struct report *report, FILE *out, struct error *err)
{
    static const struct table_column columns[] = {
        {"phase", true}, {"served by", true}, {"MB/s"},     {"files/s"}, {"p50/file"},
        {"p99/file"},    {"from origin"},     {"speed-up"}, {0}};
    const struct phases *phases = report->phases;
    struct table table = {.columns = columns};
    bool all_hold = true;
    char why[256];

    print_heading(report, out);
    for (size_t i = 0; i < phases->count; i++)
        add_row(&table, phases, &phases->items[i]);
    int rc = table_print(&table, out, err);
    (void)fputc('\n', out);

    for (size_t i = 0; i < phases->count; i++) {
        if (!phase_label_holds(&phases->items[i], why, sizeof why)) {
            (void)fprintf(out, "Not truly %s: %s.\n", phase_names[i], why);
            all_hold = false;
        }
    }
    if (phases->items[PHASE_DIRECT].pass.seconds < TELLING_SECONDS)
        (void)fputs("The phases were too short to tell much; read more data.\n", out);
    if (report->failure)
        (void)fputs("The run ended early, so the last row may cover only some of the files.\n",
                    out);
    else
        (void)fprintf(out, "Every phase returned the same bytes%s.\n",
                      all_hold ? ", and the counters confirm what served them" : "");
    return rc;
}

static double percentile_ms(const struct phase *phase, double percent)
{
    return (double)histogram_percentile_ns(&phase->pass.file_ns, percent) / NS_PER_MS;
}

static json_t *describe_phase(const struct phases *phases, const struct phase *phase)
{
    char why[256];
    bool holds = phase_label_holds(phase, why, sizeof why);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"name", json_string(phase_names[phase->kind])},
        {"bytes", json_integer((json_int_t)phase->pass.bytes)},
        {"files", json_integer((json_int_t)phase->pass.files)},
        {"seconds", json_real(phase->pass.seconds)},
        {"mb_per_s", json_real(mb_per_s(phase))},
        {"files_per_s", json_real(per_second(phase->pass.files, phase))},
        {"p50_ms", json_real(percentile_ms(phase, 50))},
        {"p99_ms", json_real(percentile_ms(phase, 99))},
        {"speed_up", json_real(speed_up(phases, phase))},
        {"origin_bytes", json_integer((json_int_t)phase->origin_bytes)},
        {"fuse_bytes", json_integer((json_int_t)phase->fuse_bytes)},
        {"errors", json_integer((json_int_t)phase->pass.errors)},
        {"mismatches", json_integer((json_int_t)phase->pass.mismatches)},
        {"label_holds", json_boolean(holds)},
        {"note", holds ? json_null() : json_string(why)},
    };
    json_t *object = json_object();

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    return object;
}

static json_t *describe_pace(const struct origin_pace *pace)
{
    if (!pace)
        return json_null();
    return json_pack("{s:I, s:I}", "delay_ms", (json_int_t)pace->delay_ms, "mb_per_s",
                     (json_int_t)pace->mb_per_s);
}

int report_print_json(const struct report *report, FILE *out, struct error *err)
{
    json_t *phases = json_array();
    json_t *args = json_array();

    for (size_t i = 0; i < report->phases->count; i++)
        json_array_append_new(phases, describe_phase(report->phases, &report->phases->items[i]));
    for (size_t i = 0; i < report->mount_args->count; i++)
        json_array_append_new(args,
                              control_text(source_flag_shown(report->mount_args->items[i]).text));
    json_t *object = json_pack(
        "{s:i, s:s, s:o, s:o, s:I, s:I, s:b, s:i, s:s, s:I, s:o, s:o, s:o, s:o}", //
        "schema", REPORT_SCHEMA, "version", WARMFS_VERSION,                       //
        "source", control_text(report->source), "simulated", describe_pace(report->simulated),
        "files", (json_int_t)report->cloud->file_count, "bytes", (json_int_t)report->cloud->bytes,
        "limited", report->cloud->limited, "threads", (int)report->threads,             //
        "transport", report->transport, "cache_bytes", (json_int_t)report->cache_bytes, //
        "mount_args", args, "machine", machine_describe(), "phases", phases,            //
        "error", report->failure ? control_text(report->failure->text) : json_null());
    if (!object)
        return error_no_memory(err);
    json_dumpf(object, out, JSON_INDENT(2) | JSON_REAL_PRECISION(8));
    (void)fputc('\n', out);
    json_decref(object);
    return 0;
}
