#include "cli/load_report.h"

#include <inttypes.h>

#include "base/units.h"
#include "cli/command.h"
#include "cli/json_fields.h"
#include "fs/control.h"

#define LOAD_SCHEMA 1

struct count_text count_of(uint64_t count, const char *noun)
{
    struct count_text out;

    (void)snprintf(out.text, sizeof out.text, "%" PRIu64 " %s%s", count, noun,
                   count == 1 ? "" : "s");
    return out;
}

static bool is_complete(const struct load_report *report)
{
    return report->status.error.code == 0 && report->status.counts.failures == 0;
}

static double mb_per_s(const struct load_report *report)
{
    return (double)report->status.counts.fetched_bytes / 1e6 / MAX(report->seconds, 1e-3);
}

static void print_json(const struct load_report *report)
{
    const struct job_counts *counts = &report->status.counts;
    const struct error *error = &report->status.error;
    json_t *object =
        json_pack("{s:i, s:b}", "schema", LOAD_SCHEMA, "complete", is_complete(report));

    if (report->kind != JOB_UNPIN) {
        control_set_count(object, "files", counts->files);
        control_set_count(object, "bytes", counts->bytes);
    }
    if (report->kind == JOB_LOAD || report->kind == JOB_PIN) {
        json_object_set_new(object, "fits", json_boolean(report->fits));
        control_set_count(object, "cached_bytes", counts->resident_bytes);
        control_set_count(object, "missing_files", counts->missing_files);
        control_set_count(object, "fetched_bytes", counts->fetched_bytes);
        json_object_set_new(object, "mb_per_s", json_real(mb_per_s(report)));
    }
    if (report->kind == JOB_PIN || report->kind == JOB_UNPIN)
        control_set_count(object, "unpinned_bytes", counts->released_bytes);
    if (report->kind == JOB_FREE) {
        control_set_count(object, "freed_bytes", counts->freed_bytes);
        control_set_count(object, "pinned_files", counts->pinned_files);
    }
    json_object_set_new(object, "seconds", json_real(report->seconds));
    json_object_set_new(object, "error", error->code < 0 ? control_text(error->text) : json_null());
    control_set_count(object, "failure_count", counts->failures);
    json_object_set(object, "failures", report->failures);
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    (void)putchar('\n');
    json_decref(object);
}

static void print_loaded(const struct load_report *report)
{
    const struct job_counts *counts = &report->status.counts;
    const char *state = report->kind == JOB_PIN ? "pinned" : "cached";

    (void)printf("%s, %s, ", count_of(counts->files, "file").text, units_size(counts->bytes).text);
    if (counts->missing_files == 0)
        (void)printf("%s%s", is_complete(report) ? "all " : "", state);
    else
        (void)printf("of which %s %s, with %s missing", units_size(counts->resident_bytes).text,
                     state, count_of(counts->missing_files, "file").text);
    if (counts->fetched_bytes > 0)
        (void)printf("; fetched %s in %.1f s (%.1f MB/s)", units_size(counts->fetched_bytes).text,
                     report->seconds, mb_per_s(report));
    if (counts->released_bytes > 0)
        (void)printf("; unpinned %s that had changed, gone or moved",
                     units_size(counts->released_bytes).text);
    (void)putchar('\n');
}

static void print_text(const struct load_report *report)
{
    const struct job_counts *counts = &report->status.counts;

    if (report->status.error.code < 0 ||
        (!is_complete(report) && counts->files + counts->released_bytes == 0))
        return;
    if (report->kind == JOB_UNPIN && counts->released_bytes == 0) {
        (void)puts("nothing was pinned there");
    } else if (report->kind == JOB_UNPIN) {
        (void)printf("unpinned %s\n", units_size(counts->released_bytes).text);
    } else if (report->kind == JOB_FREE) {
        (void)printf("freed %s of %s", units_size(counts->freed_bytes).text,
                     count_of(counts->files - counts->pinned_files, "file").text);
        if (counts->pinned_files > 0)
            (void)printf("; left %s, which warmfs unpin releases",
                         count_of(counts->pinned_files, "pinned file").text);
        (void)putchar('\n');
    } else {
        print_loaded(report);
    }
}

static void say_failures(const struct load_report *report)
{
    const struct job_status *status = &report->status;
    size_t named = json_array_size(report->failures);

    for (size_t i = 0; i < named; i++) {
        const json_t *failure = json_array_get(report->failures, i);
        const char *worker = text_at(failure, "worker");

        say("%s%.900s: %s", *worker ? "worker " : "", *worker ? worker : text_at(failure, "path"),
            text_at(failure, "cause"));
    }
    if (status->counts.failures > named && named > 0)
        say("and %" PRIu64 " more", status->counts.failures - named);
    if (status->error.code < 0)
        say("%s%s", report->kind == JOB_PIN ? "not pinned: " : "", status->error.text);
    else if (report->kind == JOB_PIN && status->counts.missing_files > 0)
        say("the missing files are pinned too, and the workers keep trying to fetch them");
}

int load_report_print(const struct load_report *report, bool as_json)
{
    say_failures(report);
    if (as_json)
        print_json(report);
    else
        print_text(report);
    return is_complete(report) ? EXIT_DONE : EXIT_FAILED;
}
