#include <string.h>

#include "bench/net/advice.h"
#include "bench/net/flow.h"
#include "bench/run/result_json.h"
#include "tests/support/support.h"
#include "transport/server.h"

/* A sound phase whose intervals swing by `swing` of their mean. Returns it, borrowed. */
static json_t *add(json_t *phases, const char *sweep, double x, double mb_per_s, double swing)
{
    json_t *phase =
        json_pack("{s:s, s:s, s:s, s:f, s:s, s:f, s:f, s:b, s:{s:[f,f,f,f,f]}}", //
                  "name", sweep, "sweep", sweep, "series", "rdma", "x", x,       //
                  "figure", "mb_per_s", "mb_per_s", mb_per_s,                    //
                  "operations_per_s", mb_per_s * 1e6 / x, "complete", true,      //
                  "timeline", "operations", 1 + swing, 1 - swing, 1 + swing, 1 - swing, 0.0);

    cr_assert_eq(json_array_append_new(phases, phase), 0);
    return phase;
}

static json_t *with(json_t *phase, const char *key, json_t *value)
{
    json_object_set_new(phase, key, value);
    return phase;
}

/* Takes `phases`. `expected` has an x for each that is to be flagged, and a dot for the rest. */
static void assert_flagged(json_t *phases, const char *expected)
{
    char found[16] = "";

    advice_flag(phases);
    for (size_t i = 0; i < json_array_size(phases); i++)
        found[i] = json_is_null(json_object_get(json_array_get(phases, i), "flagged")) ? '.' : 'x';
    cr_assert_str_eq(found, expected);
    json_decref(phases);
}

Test(net, a_size_is_flagged_for_a_dip_or_a_cliff_and_not_for_the_usual_rise)
{
    const struct {
        double mb_per_s[5];
        const char *flagged;
    } cases[] = {
        {{64, 250, 900, 1000, 950}, "....."},
        {{64, 250, 100, 1000, 950}, "..x.."},
        {{64, 250, 900, 300, 310}, "...xx"},
        {{64, 80, 900, 1000, 950}, ".x..."}, /* above the smaller size, but far below the line */
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        json_t *phases = json_array();

        for (unsigned k = 0; k < 5; k++)
            add(phases, "size", 64 << 2 * k, cases[i].mb_per_s[k], 0);
        assert_flagged(phases, cases[i].flagged);
    }
}

Test(net, a_link_is_judged_against_sound_links_of_its_own_transport)
{
    const double of_three_nodes_with_one_bad[] = {500, 490, 1000, 510, 900, 500};
    json_t *phases = json_array();

    for (size_t i = 0; i < ARRAY_SIZE(of_three_nodes_with_one_bad); i++)
        add(phases, "pairs", 1, of_three_nodes_with_one_bad[i], 0);
    with(add(phases, "pairs", 1, 100, 0), "series", json_string("tcp"));
    with(add(phases, "pairs", 1, 1, 0), "complete", json_false());
    add(phases, "depth", 1, 1, 0);
    assert_flagged(phases, "xx.x.x...");
}

static json_t *contest(double control, double two, double four, double swing)
{
    json_t *phases = json_array();

    with(add(phases, "queue-pairs", 1, control, swing), "control", json_true());
    with(add(phases, "queue-pairs", 2, two, swing), "flag", json_string("--rdma-queue-pairs 2"));
    with(add(phases, "queue-pairs", 4, four, swing), "flag", json_string("--rdma-queue-pairs 4"));
    add(phases, "queue-pairs", 32, 9000, swing); /* no flag gives that */
    return phases;
}

static void assert_recommended(json_t *phases, const char *flag)
{
    json_t *advice = advice_recommend(phases);

    cr_assert_eq(json_array_size(advice), *flag != '\0');
    cr_assert_str_eq(result_string(json_array_get(advice, 0), "flag"), flag);
    json_decref(advice);
    json_decref(phases);
}

Test(net, the_least_value_that_gains_is_recommended)
{
    assert_recommended(contest(1000, 1500, 2000, 0.01), "--rdma-queue-pairs 4");
    assert_recommended(contest(1000, 1500, 1520, 0.01), "--rdma-queue-pairs 2");
    assert_recommended(contest(1000, 1050, 700, 0.01), "");
}

Test(net, a_gain_within_any_kind_of_noise_is_not_recommended)
{
    assert_recommended(contest(1000, 1500, 1500, 0.3), "");

    json_t *phases = contest(1000, 1500, 1500, 0.01);
    with(json_array_get(phases, 0), "spread", json_pack("{s:i, s:i}", "low", 600, "high", 1700));
    assert_recommended(phases, "");

    phases = contest(1000, 1500, 1500, 0.01);
    with(add(phases, "size", 1, 1000, 0), "unvaried", json_true());
    with(add(phases, "delivery", 1, 1600, 0), "unvaried", json_true());
    assert_recommended(phases, "");

    phases = contest(1000, 1500, 1500, 0.01);
    json_object_del(json_array_get(phases, 0), "timeline"); /* too short to tell */
    assert_recommended(phases, "");
}

Test(net, the_queue_depth_flag_counts_only_above_what_all_queue_pairs_hold)
{
    const struct net_settings settings = {.rdma.queue_depth = 128, .depths = {{128, 256, 513}, 3}};
    struct points points;

    sweep_points(&settings, SWEEP_DEPTH, TRANSPORT_RDMA, 2, &points);
    cr_assert(!points.items[0].is_control && points.items[1].is_control);
    cr_assert_str_empty(points.items[1].flag);
    cr_assert_eq(points.items[1].rdma.queue_depth, 128);
    cr_assert_str_eq(points.items[2].flag, "--rdma-queue-depth 257");
    cr_assert_eq(points.items[2].rdma.queue_depth, 257);
}

Test(net, a_full_check_finds_any_byte_and_the_windows_come_round_to_it)
{
    uint8_t expected[1000];
    uint8_t got[sizeof expected];

    pattern_fill(1, 0, expected, sizeof expected);
    memcpy(got, expected, sizeof got);
    cr_assert_eq(flow_check(got, expected, sizeof got, true, 0), sizeof got);
    cr_assert_eq(flow_check(got, expected, sizeof got, false, 7), sizeof got);
    for (size_t at = 0; at < sizeof got; at++) {
        got[at] ^= 1;
        cr_assert_eq(flow_check(got, expected, sizeof got, true, 0), at);
        cr_assert_eq(flow_check(got, expected, sizeof got, false, at / FLOW_WINDOW_BYTES), at);
        got[at] ^= 1;
    }
}

struct far_end {
    struct testbeds *testbeds;
    struct server *server;
    struct peers peers;
    struct testbed_terms terms;
    char address[MEMBER_NAME_LENGTH_MAX + 1];
    struct error err;
};

static void start_far_end(struct far_end *end)
{
    const struct transport_config transport = {"127.0.0.1:0", TRANSPORT_TCP};

    *end = (struct far_end){.terms = {TRANSPORT_TCP, 0, *rdma_settings_or_defaults(NULL)}};
    assert_ok(testbeds_create(&transport, &end->testbeds, &end->err), end->err);
    assert_ok(server_start(&(struct server_config){transport, testbeds_service(end->testbeds),
                                                   &(struct region){.fd = -1}},
                           &end->server, &end->err),
              end->err);
    assert_ok(peers_open(&end->peers, server_address(end->server),
                         &(struct net_settings){.silence_ms = WAIT_LIMIT_MS}, NULL, NULL,
                         &end->err),
              end->err);
}

static int open_testbed(struct far_end *end, uint64_t run, uint32_t serial)
{
    return peer_open_testbed(&end->peers, end->peers.all, (struct testbed_ticket){run, serial},
                             &end->terms, end->address, &end->err);
}

static void stop_far_end(struct far_end *end)
{
    peers_close(&end->peers);
    server_stop(end->server);
    testbeds_free(end->testbeds);
    cr_assert_eq(count_descriptors("/memfd:warmfs-testbed"), 0);
}

Test(net, a_run_has_one_testbed_and_a_worker_only_so_many)
{
    struct far_end end;
    char first[sizeof end.address];

    start_far_end(&end);
    assert_ok(open_testbed(&end, 1, 1), end.err);
    memcpy(first, end.address, sizeof first);
    assert_ok(open_testbed(&end, 1, 1), end.err);
    cr_assert_str_eq(end.address, first);
    assert_ok(open_testbed(&end, 1, 2), end.err);
    peer_close_testbed(end.peers.all, (struct testbed_ticket){1, 1}); /* from a node that is late */
    cr_assert_eq(count_descriptors("/memfd:warmfs-testbed"), 1);

    for (uint64_t run = 2; run <= TESTBEDS_MAX; run++)
        assert_ok(open_testbed(&end, run, 1), end.err);
    assert_error(open_testbed(&end, 99, 1), end.err, -EIO, "too many runs");
    peer_close_testbed(end.peers.all, (struct testbed_ticket){1, 2});
    assert_ok(open_testbed(&end, 99, 1), end.err);
    stop_far_end(&end);
}

Test(net, a_testbed_refuses_what_is_out_of_bounds)
{
    struct far_end end;
    struct channel *channel;
    uint8_t memory[4];
    struct writer body = writer_over(memory, sizeof memory);

    start_far_end(&end);
    const struct testbed_terms sound = end.terms;
    end.terms.rdma.queue_depth = 1 << 20;
    assert_error(open_testbed(&end, 1, 1), end.err, -EINVAL, "malformed");
    end.terms = sound;
    end.terms.kind = TRANSPORT_SHM;
    assert_error(open_testbed(&end, 1, 1), end.err, -ENOSYS, "leaves shm out");
    end.terms = sound;
    assert_ok(open_testbed(&end, 1, 1), end.err);

    const struct channel_config config = {
        {end.address, TRANSPORT_TCP}, end.peers.loop, end.peers.pool};
    assert_ok(channel_open(&config, &channel, &end.err), end.err);
    put_u32(&body, TESTBED_BYTES - 1);
    assert_error(channel_ask(channel, OP_SAMPLE, &body, &(struct writer){0}, &end.err), end.err,
                 -EINVAL, "malformed");
    channel_stop(channel);
    channel_free(channel);
    stop_far_end(&end);
}
