#include "cli/trace_summary.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/json_fields.h"
#include "cli/trace_shape.h"
#include "fs/control.h"
#include "tests/support/support.h"

static struct trace_summary *summary;
static json_t *report;
static int64_t now_ns;

static void set_up(void)
{
    summary = trace_summary_create(0);
}

static void tear_down(void)
{
    trace_summary_free(summary);
    json_decref(report);
}

TestSuite(trace_summary, .init = set_up, .fini = tear_down);

/* Each begins as the last has ended. */
static void add_read(const char *path, uint64_t offset, uint64_t file_size, int64_t duration_ns)
{
    now_ns += duration_ns;
    trace_summary_add(summary,
                      &(struct trace_event){"read", path, "job", 7, offset, 4096, file_size,
                                            duration_ns, 0, "w:1", "ram", now_ns});
}

static const json_t *reported(const char *key)
{
    json_decref(report);
    report = trace_summary_report(summary, now_ns);
    return json_object_get(report, key);
}

static const char *pattern(void)
{
    return json_string_value(json_object_get(reported("reads"), "pattern"));
}

Test(trace_summary, streams_that_share_a_file_are_sequential)
{
    cr_assert_str_eq(pattern(), "none");
    for (uint64_t i = 0; i < 4000; i++)
        add_read("/large", i % 4 * GIB + i / 4 * 4096, 4 * GIB, 1000);
    cr_assert_str_eq(pattern(), "sequential");
}

Test(trace_summary, a_shuffle_of_all_of_a_file_is_random_and_with_small_files_mixed)
{
    for (uint64_t i = 0; i < 1024; i++)
        add_read("/large", i * 389 % 1024 * 4096, 4 * MIB, 1000);
    cr_assert_str_eq(pattern(), "random");
    for (uint64_t i = 0; i < 1024; i++)
        add_read("/small", 0, 4096, 1000);
    cr_assert_str_eq(pattern(), "mixed");
}

Test(trace_summary, latencies_fall_in_their_buckets)
{
    for (int i = 0; i < 1000; i++)
        add_read("/a", 0, 4096, i % 10 == 0 ? 40 * NS_PER_MS : 15000);
    const json_t *op = json_array_get(reported("operations"), 0);
    cr_assert_float_eq(number_at(op, "p50_seconds"), 15e-6, 5e-6);
    cr_assert_float_eq(number_at(op, "p95_seconds"), 0.035, 0.005);
    cr_assert_float_eq(number_at(op, "max_seconds"), 0.04, 1e-9);
    cr_assert_float_eq(number_at(op, "mean_seconds"), 0.0040135, 1e-9);
    cr_assert_float_eq(number_at(reported("concurrency"), "mean"), 1, 1e-9);
    cr_assert_eq(control_count(reported("concurrency"), "peak"), 1);
}

Test(trace_summary, a_busy_file_is_found_among_more_than_can_be_kept)
{
    char path[32];

    for (int i = 0; i < 100000; i++) {
        (void)snprintf(path, sizeof path, "/%d", i);
        add_read(i > 50000 && i % 100 == 1 ? "/busy" : path, 0, 4096, 1000);
    }
    const json_t *top = json_array_get(reported("files"), 0);
    cr_assert_str_eq(json_string_value(json_object_get(top, "path")), "/busy");
    cr_assert_eq(control_count(top, "count"), 500);
    cr_assert_str_eq(pattern(), "whole_files");
}

Test(trace_summary, the_peak_is_what_counting_at_every_moment_gives)
{
    enum { COUNT = 3 * OVERLAP_ENDS };
    static struct overlap overlap;
    static uint8_t depths[COUNT];
    uint64_t state = 1;
    uint64_t peak = 0;

    for (int64_t end = 0; end < COUNT; end++) {
        int64_t duration = MIN((int64_t)(random_next(&state) >> 32) % 50 + 1, end + 1);

        overlap_add(&overlap, end, duration);
        for (int64_t moment = end - duration + 1; moment <= end; moment++) {
            depths[moment]++;
            peak = MAX(peak, depths[moment]);
        }
    }
    cr_assert_eq(overlap_peak(&overlap), peak);
}
