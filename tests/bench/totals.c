/* How the phases of nodes and of repeats become one result. */
#include <string.h>

#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "bench/run/score.h"
#include "bench/run/total.h"
#include "tests/support/support.h"

#define NODES 3

static const char *const sums[] = {"served", NULL};
static struct job_settings settings = {.repeat = 5};
static struct job job = {"read", &settings, .sums = sums};
static const struct strings names = {(char *[]){"a", "b", "c"}, NODES};
static struct result *result;
static json_t *document;

static void set_up(void)
{
    struct error err;

    job.parameters = json_object();
    assert_ok(result_create(&job, &names, &result, &err), err);
}

static void tear_down(void)
{
    json_decref(document);
    json_decref(job.parameters);
    result_free(result);
}

TestSuite(totals, .init = set_up, .fini = tear_down);

/* So many megabytes in one second. */
static json_t *phase_of(uint64_t mb, uint64_t operations, int64_t ns)
{
    static struct score score;

    score = (struct score){.bytes = mb * 1000000, .operations = operations, .seconds = 1};
    histogram_add_many(&score.latency, ns, operations);
    return score_describe(&score, "read", "read", "mb_per_s");
}

static json_t *with(json_t *phase, const char *members)
{
    cr_assert_eq(json_object_update_new(phase, json_loads(members, 0, NULL)), 0);
    return phase;
}

static void tell(unsigned node, int repeat, json_t *phase)
{
    result_take(result, node, json_pack("{s:o, s:i}", "phase", phase, "repeat", repeat));
}

static void tell_all(int repeat, uint64_t mb)
{
    for (unsigned node = 0; node < NODES; node++)
        tell(node, repeat, phase_of(mb, 1, 1000));
}

static const json_t *finish(void)
{
    struct error err;

    assert_ok(result_finish(result, &document, &err), err);
    return json_array_get(json_object_get(document, "phases"), 0);
}

static void assert_json(const json_t *object, const char *key, const char *expected)
{
    char text[512] = "";

    json_dumpb(json_object_get(object, key), text, sizeof text - 1, JSON_ENCODE_ANY | JSON_COMPACT);
    cr_assert_str_eq(text, expected);
}

Test(totals, percentiles_come_from_the_merged_histogram)
{
    tell(0, 0, phase_of(1, 980, 1000));
    tell(1, 0, phase_of(1, 15, 1000000));
    tell(2, 0, phase_of(1, 5, 100000000));
    const json_t *total = finish();
    cr_assert_float_eq(result_number(total, "p50_ms"), 0.001, 0.00001);
    cr_assert_float_eq(result_number(total, "p99_ms"), 1, 0.01);
    cr_assert_float_eq(result_number(total, "p999_ms"), 100, 1);
    assert_json(json_object_get(total, "latency"), "counts", "[980,15,5]");
}

Test(totals, amounts_add_up_over_the_time_of_the_slowest)
{
    tell(0, 0, with(phase_of(10, 1, 1), "{\"served\": {\"ram\": 1}, \"by\": \"x\", \"k\": 1}"));
    tell(1, 0, with(phase_of(10, 1, 1), "{\"served\": {\"ram\": 2}, \"by\": \"x\", \"k\": 2}"));
    tell(2, 0,
         with(phase_of(20, 1, 1), "{\"served\": {\"disk\": 4}, \"by\": \"x\", \"seconds\": 4}"));
    const json_t *total = finish();
    assert_json(total, "mb_per_s", "10.0");
    assert_json(total, "served", "{\"ram\":3,\"disk\":4}");
    assert_json(total, "by", "\"x\"");
    cr_assert_null(json_object_get(total, "k"));
}

Test(totals, a_histogram_comes_back_from_json_in_the_same_buckets)
{
    static struct score score;
    static struct score copy;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        score.latency.count += score.latency.buckets[i] = i + 1;
    json_t *phase = score_describe(&score, "read", "read", "mb_per_s");
    score_read(&copy, phase);
    json_decref(phase);
    cr_assert_arr_eq(&copy.latency, &score.latency, sizeof score.latency);
}

Test(totals, timelines_of_different_detail_merge_in_either_order)
{
    static struct score brief, lengthy, sum[2];
    const int64_t span_ms = (int64_t)SCORE_POINTS_MAX * SCORE_POINT_MS;

    for (int64_t point = 0; point < 6; point++)
        timeline_add(&brief.timeline, point * SCORE_POINT_MS, 1, 1);
    timeline_add(&lengthy.timeline, 0, 100, 1);
    timeline_add(&lengthy.timeline, 3 * span_ms, 200, 1);
    json_t *phase = score_describe(&lengthy, "read", "read", "mb_per_s");
    score_read(&lengthy, phase);
    json_decref(phase);
    for (size_t i = 0; i < 2; i++) {
        score_merge(&sum[i], i ? &brief : &lengthy);
        score_merge(&sum[i], i ? &lengthy : &brief);
        const struct timeline *line = &sum[i].timeline;
        cr_assert_eq(line->doublings, 2);
        cr_assert_eq(line->count, 3 * SCORE_POINTS_MAX / 4 + 1);
        cr_assert(line->bytes[0] == 104 && line->bytes[1] == 2);
        cr_assert_eq(line->bytes[line->count - 1], 200);
    }
}

Test(totals, a_straggler_is_under_three_quarters_of_the_median)
{
    const struct {
        uint64_t mb[4];
        const char *stragglers;
    } cases[] = {
        {{100}, "-"},
        {{100, 74}, "-s"},
        {{75, 100}, "--"},
        {{100, 1000, 90}, "---"},
        {{10, 100, 100}, "s--"},
        {{10, 100, 10, 100}, "s-s-"},
        {{10, 10, 10, 100}, "----"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        json_t *parts = json_array();
        char found[5] = "";

        for (size_t k = 0; k < strlen(cases[i].stragglers); k++)
            json_array_append_new(parts, phase_of(cases[i].mb[k], 1, 1));
        json_t *total = total_of_nodes(&job, parts, NULL);
        const json_t *rows = json_object_get(total, "nodes");
        for (size_t k = 0; k < json_array_size(rows); k++)
            found[k] =
                json_is_true(json_object_get(json_array_get(rows, k), "straggler")) ? 's' : '-';
        cr_assert_str_eq(found, cases[i].stragglers);
        json_decref(total);
        json_decref(parts);
    }
}

Test(totals, the_median_repeat_is_shown_and_one_that_lacks_a_node_does_not_count)
{
    tell_all(0, 30);
    tell_all(1, 10);
    tell_all(2, 20);
    tell(0, 3, phase_of(1, 1, 1));
    result_take(result, 0, json_pack("{s:b}", "done", true));
    result_take(result, 1, json_pack("{s:s}", "lost", "it is silent"));
    const json_t *total = finish();
    assert_json(total, "mb_per_s", "60.0");
    assert_json(json_object_get(total, "runs"), "mb_per_s", "[90.0,30.0,60.0]");
    assert_json(total, "spread", "{\"low\":30.0,\"high\":90.0,\"deviation\":30.0}");
    assert_json(document, "error", "\"b: it is silent\"");
}

Test(totals, nodes_that_fail_in_different_repeats_are_all_shown)
{
    tell_all(0, 10);
    tell_all(1, 10);
    tell(0, 1, with(phase_of(1, 1, 1), "{\"errors\": 1, \"failures\": [\"early\"]}"));
    tell(1, 2, phase_of(10, 1, 1));
    tell(2, 2,
         with(phase_of(1, 1, 1), "{\"errors\": 2, \"mismatches\": 1, \"failures\": [\"late\"]}"));
    const json_t *total = finish();
    assert_json(total, "failures", "[\"a: early\",\"c: late\"]");
    assert_json(total, "errors", "3");
    assert_json(total, "mismatches", "1");
}

Test(totals, a_note_names_its_node_unless_all_say_it)
{
    for (unsigned node = 0; node < NODES; node++)
        result_take(result, node, json_pack("{s:s}", "note", "All."));
    result_take(result, 1, json_pack("{s:s}", "note", "One."));
    finish();
    assert_json(document, "notes", "[\"All.\",\"b: One.\"]");
}

Test(totals, malformed_news_counts_for_nothing)
{
    tell(0, 0, phase_of(10, 1, 1));
    tell(1, 0,
         with(phase_of(0, 0, 1), "{\"bytes\": -5, \"latency\": 7, \"timeline\": "
                                 "{\"interval_ms\": 1e300, \"bytes\": [\"x\"]}}"));
    tell(2, 5, phase_of(10, 1, 1));
    tell(2, -1, phase_of(10, 1, 1));
    const json_t *total = finish();
    assert_json(total, "bytes", "10000000");
    assert_json(total, "complete", "false");
}
