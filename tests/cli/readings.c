#include "cli/readings.h"

#include "tests/support/support.h"

#define assert_near(value, wanted) cr_assert_float_eq(value, wanted, 1e-9, "%g", (double)(value))

static json_t *metrics_at(double time_s, double start_time_s)
{
    return json_pack("{s:f, s:[f, f, f], s:[{s:s, s:{s:s, s:s}, s:i}, {s:s, s:{}, s:f}]}", //
                     "time", time_s, "bounds", 0.001, 0.002, 0.01, "series",               //
                     "name", "warmfs_build_info", "labels", "role", "mount", "version", "9",
                     "value", 1, //
                     "name", "warmfs_start_time_seconds", "labels", "value", start_time_s);
}

/* `labels` and `buckets` are JSON. */
static void add(json_t *metrics, const char *name, const char *labels, double value,
                const char *buckets)
{
    json_t *series = json_pack("{s:o, s:o, s:f, s:o*}", "name", json_sprintf("warmfs_%s", name),
                               "labels", json_loads(labels, 0, NULL), "value", value, "buckets",
                               buckets ? json_loads(buckets, 0, NULL) : NULL);

    cr_assert_eq(json_array_append_new(json_object_get(metrics, "series"), series), 0);
}

static json_t *earlier, *later; /* two seconds apart */
static json_t *earlier_counters, *later_counters;
static struct activity activity;

static void set_up(void)
{
    earlier = metrics_at(10, 1000);
    later = metrics_at(12, 1000);
}

static void tear_down(void)
{
    json_decref(earlier);
    json_decref(later);
    json_decref(earlier_counters);
    json_decref(later_counters);
    activity_free(&activity);
}

static void compare(void)
{
    struct error err;

    assert_ok(activity_between(&(struct reading){earlier, earlier_counters, 50},
                               &(struct reading){later, later_counters, 54}, &activity, &err),
              err);
}

TestSuite(readings, .init = set_up, .fini = tear_down);

Test(readings, percentiles_are_of_the_interval_alone)
{
    add(earlier, "fuse_request_seconds", "{\"op\": \"read\"}", 5, "[0, 0, 1000, 0]");
    add(later, "fuse_request_seconds", "{\"op\": \"read\"}", 5.2, "[80, 16, 1002, 2]");
    compare();

    const struct op_activity *read = activity.ops.items;
    cr_assert_eq(activity.ops.count, 1);
    assert_near(read->requests, 50);
    assert_near(read->load, 0.1);
    assert_near(read->p50_s, 0.001 * 50 / 80);
    assert_near(read->p95_s, 0.001 + 0.001 * 15 / 16);
    assert_near(read->p99_s, 0.01);
}

Test(readings, percentiles_agree_with_the_mean_where_durations_are_alike)
{
    add(later, "fuse_request_seconds", "{\"op\": \"read\"}", 100 * 0.0021, "[0, 0, 100, 0]");
    compare();

    assert_near(activity.ops.items->p50_s, 0.0021);
    assert_near(activity.ops.items->p99_s, 0.002 + 0.0002 * 0.99);
}

Test(readings, a_counter_that_is_new_or_has_fallen_grew_from_zero)
{
    add(earlier, "peer_bytes_total", "{\"peer\": \"a\"}", 1000, NULL);
    add(later, "peer_bytes_total", "{\"peer\": \"a\"}", 10, NULL);
    add(later, "peer_bytes_total", "{\"peer\": \"b\"}", 40, NULL);
    add(later, "of_a_later_release_total", "{\"peer\": \"c\"}", 40, NULL);
    compare();

    cr_assert_eq(activity.workers.count, 2);
    assert_near(activity.workers.items[0].bytes, 5);
    assert_near(activity.workers.items[1].bytes, 20);
}

Test(readings, workers_that_are_down_come_first_and_names_are_escaped)
{
    add(later, "peer_up", "{\"peer\": \"idle\"}", 1, NULL);
    add(later, "peer_up", "{\"peer\": \"slow\"}", 1, NULL);
    add(later, "peer_up", "{\"peer\": \"x\\u001b[2J\"}", 0, NULL);
    add(later, "peer_request_seconds_total", "{\"peer\": \"slow\", \"part\": \"queue\"}", 3, NULL);
    compare();

    cr_assert_str_eq(activity.workers.items[0].name, "x\\x1b[2J");
    cr_assert_str_eq(activity.workers.items[1].name, "slow");
    assert_near(activity.workers.items[1].split.queue, 1.5);
}

Test(readings, a_port_sums_its_errors_and_takes_its_own_devices_temperature)
{
    const char *const labels[] = {"{\"device\": \"mlx5_1\", \"port\": \"1\", \"counter\": \"a\"}",
                                  "{\"device\": \"mlx5_1\", \"port\": \"1\", \"counter\": \"b\"}",
                                  "{\"device\": \"mlx5_10\", \"port\": \"1\", \"counter\": \"a\"}"};

    for (size_t i = 0; i < ARRAY_SIZE(labels); i++)
        add(later, "rdma_port_errors_total", labels[i], 4, NULL);
    add(later, "rdma_temperature_celsius", "{\"device\": \"mlx5_1\"}", 61, NULL);
    compare();

    cr_assert_str_eq(activity.ports.items[0].name, "mlx5_1/1");
    assert_near(activity.ports.items[0].errors, 4);
    assert_near(activity.ports.items[0].celsius, 61);
    assert_near(activity.ports.items[1].celsius, 0);
}

Test(readings, a_worker_that_comes_back_does_not_bring_its_whole_history)
{
    const char *const format = "{s:[{s:s, s:b, s:i, s:i}, {s:s, s:b, s:i, s:i}]}";

    earlier_counters = json_pack(format, "workers",                                               //
                                 "address", "a", "up", 1, "capacity_bytes", 5, "origin_bytes", 8, //
                                 "address", "b", "up", 0, "capacity_bytes", 0, "origin_bytes", 0);
    later_counters = json_pack(format, "workers",                                                //
                               "address", "a", "up", 1, "capacity_bytes", 5, "origin_bytes", 48, //
                               "address", "b", "up", 1, "capacity_bytes", 7, "origin_bytes", 9999);
    compare();

    assert_near(activity.supply.bytes, 10);
    assert_near(activity.supply.capacity_bytes, 12);
}

Test(readings, a_mounts_own_requests_are_added_to_its_workers_once)
{
    const char *const format = "{s:[{s:s, s:s, s:b, s:i}, {s:s, s:s, s:b, s:i, s:i}]}";

    add(later, "origin_requests_in_flight", "{}", 3, NULL); /* the embedded worker's, and a write */
    later_counters = json_pack(format, "workers",           //
                               "address", "a", "transport", "embedded", "up", 1, //
                               "origin_in_flight", 2,                            //
                               "address", "b", "transport", "tcp", "up", 1,      //
                               "origin_in_flight", 10, "capacity_bytes", 7);
    compare();

    assert_near(activity.supply.in_flight, 13);
    assert_near(activity.own_origin_in_flight, 3);
}

Test(readings, the_sum_of_unnamed_workers_is_not_down)
{
    add(later, "peer_requests_total", "{\"peer\": \"others\"}", 8, NULL);
    compare();

    assert_near(activity.workers.items[0].up, 1);
}

Test(readings, another_process_is_known_by_its_start)
{
    cr_assert(readings_are_of_one_process(&(struct reading){earlier}, &(struct reading){later}));
    json_decref(later);
    later = metrics_at(12, 1011);
    cr_assert(!readings_are_of_one_process(&(struct reading){earlier}, &(struct reading){later}));
}

Test(readings, nonsense_is_refused)
{
    struct error err;

    json_object_clear(later);
    cr_assert_eq(
        activity_between(&(struct reading){earlier}, &(struct reading){later}, &activity, &err),
        -EBADMSG);
}
