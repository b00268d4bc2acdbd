/* Each test starts from a mount on two workers that has time to spare, and spoils one thing. */
#include "cli/verdict.h"

#include <string.h>

#include "tests/support/support.h"

static struct op_activity op;
static struct wait_activity waiting;
static struct port_activity port;
static struct worker_activity workers[2];
static struct activity activity;
static struct verdict verdict;

static void set_up(void)
{
    op = (struct op_activity){"read", .requests = 500, .bytes = 500e6, .load = 0.06};
    waiting = (struct wait_activity){"buffer"};
    port = (struct port_activity){"mlx5_0/1", .up = 1, .link_bytes = 10e9, .received_bytes = 500e6};
    workers[0] = (struct worker_activity){"a:1", "rdma", .up = 1, .requests = 250,
                                          .split = {0.02, 0.001, 0.004}};
    workers[1] = workers[0];
    workers[1].name[0] = 'b';
    activity = (struct activity){
        .seconds = 2,
        .cpu_load = 0.2,
        .processors = 4,
        .rdma_connections = 2,
        .supply = {.capacity_bytes = 1e9},
        .ops = {&op, 1},
        .waits = {&waiting, 1},
        .ports = {&port, 1},
        .workers = {workers, 2},
    };
}

TestSuite(verdict, .init = set_up);

/* "blame cause subject" of each finding, with commas between. */
static const char *findings(void)
{
    static char text[1024];
    size_t length = 0;

    verdict_reach(&activity, &verdict);
    for (size_t i = 0; i < verdict.count; i++) {
        const struct finding *finding = &verdict.findings[i];

        cr_assert(*finding->summary && *finding->evidence && *finding->advice);
        cr_assert(!strstr(finding->evidence, "nan") && !strstr(finding->evidence, "inf "));
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s %s%s%s",
                                   i ? ", " : "", finding->blame, finding->cause,
                                   *finding->subject ? " " : "", finding->subject);
    }
    return text;
}

#define assert_findings(wanted) cr_assert_str_eq(findings(), wanted, "found: %s", findings())

/* Four readers wait all the time, in that part. */
static void wait_in(double *part)
{
    *part += 4;
    op.load += 4;
}

static void wait_for_the_origin(void)
{
    wait_in(&workers[0].split.origin);
    activity.supply.requests = activity.supply.first_bytes = 10;
    activity.supply.first_byte_load = 3;
    activity.supply.bytes = activity.supply.filled_bytes = 40e6;
}

static void complete_nothing(void)
{
    op = (struct op_activity){"read"};
    for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
        workers[i].requests = 0;
        workers[i].split = (struct split){0};
    }
}

static void get_stuck(void)
{
    complete_nothing();
    activity.in_flight = 4;
    activity.oldest_s = 7;
}

Test(verdict, a_mount_with_time_to_spare_blames_the_application)
{
    assert_findings("application unhurried");
    complete_nothing();
    assert_findings("application idle");
}

Test(verdict, many_small_requests_are_fuses_though_each_is_quick)
{
    complete_nothing();
    op = (struct op_activity){"read", .requests = 25000, .bytes = 100e6, .load = 0.1};
    assert_findings("mount fuse");
    activity.cpu_load = 3.6;
    assert_findings("mount cpu");
}

Test(verdict, a_wait_within_the_mount_is_named)
{
    waiting.waits = 100;
    wait_in(&waiting.load);
    assert_findings("mount contended buffer");
    cr_assert(strstr(verdict.findings[0].advice, "--buffer-size"));
}

Test(verdict, the_network_is_slow_lossy_or_saturated)
{
    wait_in(&workers[1].split.network);
    assert_findings("network transit b:1");
    port.received_bytes = 9e9;
    assert_findings("network saturated mlx5_0/1");
    port.errors = 1; /* in two million packets */
    assert_findings("network saturated mlx5_0/1");
    port.retransmits = 900;
    assert_findings("network lossy mlx5_0/1, network saturated mlx5_0/1");
    activity.rdma_connections = 0; /* so that is some other program's traffic */
    assert_findings("network transit b:1");
}

Test(verdict, a_fault_that_costs_little_is_only_mentioned)
{
    port.retransmits = 900;
    assert_findings("application unhurried, network lossy mlx5_0/1");
    wait_for_the_origin();
    assert_findings("origin slow, network lossy mlx5_0/1");
}

Test(verdict, the_worker_that_is_slow_is_named)
{
    wait_in(&workers[1].split.queue);
    assert_findings("worker queueing b:1");
    wait_in(&workers[0].split.service);
    wait_in(&workers[0].split.service);
    assert_findings("worker busy a:1");
}

Test(verdict, a_lost_worker_explains_the_wait_for_the_origin)
{
    wait_for_the_origin();
    workers[0].up = 0;
    assert_findings("worker down a:1");
    workers[0].is_silent = true;
    assert_findings("worker frozen a:1");
}

Test(verdict, time_lost_on_a_frozen_worker_is_not_the_networks)
{
    struct worker_activity many[] = {workers[0], workers[1], workers[1], workers[1], workers[1]};

    activity.workers = (typeof(activity.workers)){many, ARRAY_SIZE(many)};
    wait_in(&many[0].split.network);
    many[0].up = 0;
    many[0].is_silent = true;
    assert_findings("worker frozen a:1");
    many[0].split = (struct split){0};
    many[1].split.network = 4;
    assert_findings("network transit b:1, worker frozen a:1");
    activity.workers.count = 2; /* so the other has twice the load */
    assert_findings("worker frozen a:1");
}

Test(verdict, the_origin_is_slow_failing_throttling_or_refusing)
{
    wait_for_the_origin();
    assert_findings("origin slow");
    cr_assert(strstr(verdict.findings[0].evidence, "first byte takes 300 ms"));
    activity.supply.retries = 5;
    assert_findings("origin failing");
    activity.supply.throttled = 5;
    assert_findings("origin throttled");
    set_up();
    activity.supply.requests = activity.supply.errors = activity.supply.denied = 400;
    assert_findings("application unhurried, origin denied"); /* another mount's */
    op.errors = 400;
    assert_findings("origin denied, mount failing");
}

Test(verdict, only_fetching_again_from_the_origin_makes_a_cache_too_small)
{
    wait_for_the_origin();
    activity.supply.evictions = 10;
    assert_findings("origin slow");
    activity.supply.refilled_bytes = 30e6;
    assert_findings("cache too_small");
    activity.supply.bytes = 1e6; /* the rest is from a disk */
    assert_findings("origin slow");
}

Test(verdict, waiting_for_uploads_is_not_the_mounts_fault)
{
    complete_nothing();
    op = (struct op_activity){"flush", .requests = 10, .load = 1};
    assert_findings("origin uploading");
}

Test(verdict, stuck_requests_are_traced_to_who_holds_them)
{
    get_stuck();
    assert_findings("mount stuck");
    workers[1].in_flight = 4;
    assert_findings("worker stuck b:1");
    activity.supply.in_flight = 4;
    assert_findings("origin silent");
    cr_assert(strstr(verdict.findings[0].evidence, "the oldest for 7.0 s"));
    activity.counters_late_s = 1;
    assert_findings("worker frozen b:1");
}

Test(verdict, stuck_requests_are_not_hidden_by_quick_ones)
{
    activity.in_flight = activity.supply.in_flight = 1;
    activity.oldest_s = 0.5;
    assert_findings("application unhurried");
    activity.oldest_s = 20;
    assert_findings("origin silent");
}

Test(verdict, a_worker_is_judged_by_its_own_time)
{
    activity.is_worker = true;
    activity.workers.count = 0;
    activity.supply.in_flight = 1;
    assert_findings("application unhurried");
    activity.former_origin_in_flight = 1;
    assert_findings("origin silent");
    wait_in(&activity.own_split.origin);
    assert_findings("origin slow");
    activity.own_split.queue = 9;
    assert_findings("worker queueing");
    activity.cpu_load = 4;
    assert_findings("worker cpu");
    port.retransmits = 900;
    assert_findings("network lossy mlx5_0/1");
}

Test(verdict, what_is_pulled_ahead_of_a_reader_holds_nobody_up)
{
    workers[0].split.network = 3;
    assert_findings("application unhurried");
    op.load = 1;
    assert_findings("network transit a:1");
}

Test(verdict, a_long_upload_is_neither_stuck_nor_unanswered)
{
    get_stuck();
    activity.files_being_written = activity.own_origin_in_flight = activity.supply.in_flight = 1;
    assert_findings("origin uploading");
    workers[0].in_flight = 3;
    assert_findings("origin silent");
    activity.supply.sent_bytes = 50e6;
    assert_findings("origin uploading");
}

Test(verdict, a_walk_and_a_long_listing_wait_for_names)
{
    wait_for_the_origin();
    strcpy(op.name, "opendir");
    assert_findings("origin listing");
    get_stuck();
    activity.supply.in_flight = 1;
    activity.supply.bytes = activity.supply.filled_bytes = 0;
    assert_findings("origin listing");
    activity.in_flight = activity.oldest_s = 1;
    workers[0].split.origin = 1; /* its pages so far */
    assert_findings("origin listing");
}

Test(verdict, a_process_with_work_in_hand_is_not_idle)
{
    static struct tier_activity roster = {"ram", .hits = 9000};

    complete_nothing();
    activity.in_flight = activity.oldest_s = 1;
    assert_findings("application unhurried");
    activity = (struct activity){.is_worker = true, .seconds = 2, .ops = {&op, 1}};
    assert_findings("application idle");
    activity.tiers = (typeof(activity.tiers)){&roster, 1};
    assert_findings("application unhurried");
    activity.tiers.count = 0;
    activity.supply.bytes = 40e6;
    op = (struct op_activity){"fetch", .requests = 10, .load = 40};
    assert_findings("application unhurried");
    cr_assert(!strstr(verdict.findings[0].evidence, "none in hand"));
}

Test(verdict, a_stray_error_or_a_port_out_of_use_is_no_lossy_link)
{
    activity.is_worker = true;
    port.received_bytes = 1e5;
    port.errors = 1 / activity.seconds;
    assert_findings("application unhurried");
    port.errors = 50;
    assert_findings("network lossy mlx5_0/1");
    complete_nothing(); /* so they are another program's */
    assert_findings("application idle, network lossy mlx5_0/1");
    port.up = 0;
    assert_findings("application idle");
}
