/* Where a call's time is said to have gone, and what the transports count. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/metric.h"
#include "tests/transport/rig.h"
#include "transport/wire.h"

#define HELD_MS 100
#define HELD_NS (HELD_MS * NS_PER_MS)

ON_EVERY_TRANSPORT(an_answer_brings_the_workers_account)
{
    int64_t began_ns = clock_now_ns();
    struct probe probe;

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    probe_send(rig, &probe, HOLD, (struct order){0, 100}, CALL_PROMPT);
    wait_until(rig->held_count == 1);
    clock_sleep_ms(HELD_MS);
    pthread_mutex_lock(&rig->lock);
    rig->held[0]->account = (struct account){
        .ns = {[PART_QUEUE] = HELD_NS / 4, [PART_ORIGIN] = HELD_NS / 2}, .from = FROM_DISK};
    pthread_mutex_unlock(&rig->lock);
    rig_answer_held(rig);
    probe_check(&probe);

    const struct account *account = &probe.call.account;
    cr_assert_eq(account->from, FROM_DISK);
    cr_assert_eq(account->ns[PART_QUEUE], HELD_NS / 4);
    cr_assert_eq(account->ns[PART_ORIGIN], HELD_NS / 2);
    cr_assert_geq(account->ns[PART_SERVICE], HELD_NS / 4);
    cr_assert_gt(account->ns[PART_NETWORK], 0);
    cr_assert_leq(account_total_ns(account), clock_now_ns() - began_ns);
    lease_release(probe.call.lease);
}

/* Makes one call more than `holders` leave room for, which waits until the first is released. */
static void expect_wait(struct rig *rig, size_t holders, uint64_t size, const char *resource)
{
    struct probe *probes = calloc(holders + 1, sizeof *probes);
    struct probe *last = &probes[holders];

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    for (size_t i = 0; i < holders; i++) {
        probe_send(rig, &probes[i], FROM_ARENA, (struct order){0, size}, CALL_PROMPT);
        probe_check(&probes[i]);
    }
    cr_assert_eq(metric_total("waits_total", resource), 0);
    probe_send(rig, last, FROM_ARENA, (struct order){0, size}, CALL_PROMPT);
    rig_rouse_channel(rig); /* it has been queued */
    clock_sleep_ms(HELD_MS);

    int64_t released_ns = clock_now_ns();
    lease_release(probes[0].call.lease);
    probe_check(last);
    cr_assert_leq(account_total_ns(&last->call.account), clock_now_ns() - released_ns);
    cr_assert_eq(metric_total("waits_total", resource), 1);
    cr_assert_geq(metric_total("wait_seconds_total", resource), HELD_MS / 1000.0);
    for (size_t i = 1; i <= holders; i++)
        lease_release(probes[i].call.lease);
    free(probes);
}

Test(tcp, waiting_for_a_buffer_is_no_time_on_the_network)
{
    struct rig *rig = rig_start(TRANSPORT_TCP);

    expect_wait(rig, POOL_BYTES_MIN / MIB, MIB, "buffer");
    rig_finish(rig);
}

Test(shm, waiting_for_a_credit_is_no_time_on_the_network)
{
    struct rig *rig = rig_start(TRANSPORT_SHM);

    expect_wait(rig, 1024, 1, "credit");
    rig_finish(rig);
}

Test(tcp, a_lease_shows_in_the_memory_of_the_pool)
{
    struct rig *rig = rig_start(TRANSPORT_TCP);
    struct probe probe;

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    probe_send(rig, &probe, FROM_ARENA, (struct order){0, MIB}, CALL_PROMPT);
    probe_check(&probe);
    cr_assert_eq(metric_total("memory_used_bytes", "buffers"), MIB);
    cr_assert_eq(metric_total("memory_limit_bytes", "buffers"), POOL_BYTES_MIN);
    lease_release(probe.call.lease);
    cr_assert_eq(metric_total("memory_used_bytes", "buffers"), 0);
    rig_finish(rig);
}

Test(rdma, registered_memory_and_queue_pairs_are_counted_while_they_last)
{
    struct rig *rig = rig_start(TRANSPORT_RDMA);

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    rig_round_trip(rig, FROM_ARENA, (struct order){0, 100});
    cr_assert_eq(metric_total("rdma_registered_bytes", NULL), ARENA_BYTES + POOL_BYTES_MIN);
    wait_until(metric_total("rdma_connections", NULL) ==
               2 * channel_state(rig->channel).queue_pairs); /* both ends are here */
    wait_until(metric_total("worker_connections", "rdma") ==
               channel_state(rig->channel).queue_pairs);
    rig_finish(rig);
    cr_assert_eq(metric_total("rdma_registered_bytes", NULL), 0);
    cr_assert_eq(metric_total("rdma_connections", NULL), 0);
}

Test(wire, a_worker_cannot_account_for_more_than_the_round_trip)
{
    uint8_t bytes[1 + 4 + 1 + 3 * 8];
    struct account account = {0};
    struct frame frame;

    memset(bytes, 0xff, sizeof bytes);
    bytes[0] = FRAME_REPLY;
    cr_assert(frame_get(bytes, sizeof bytes, &frame));
    account_add_trip(&account, &frame.account, 1000);
    cr_assert_eq(account.from, FROM_NOWHERE);
    cr_assert_eq(account.ns[PART_NETWORK], 0);
    cr_assert_eq(account_total_ns(&account), 1000);
}

Test(wire, version_1_of_a_reply_is_frozen)
{
    static const uint8_t expected[] = {7, 1, 2, 0, 0, 4, 1, 0, 0, 0, 0, 0, 0, 0, 2,
                                       0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0};
    const struct frame reply = {
        .type = FRAME_REPLY, .id = 0x201, .account = {{9, 1, 2, 3}, FROM_ORIGIN}};
    uint8_t packed[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX];

    cr_assert_eq(wire_pack(packed, &reply, 0), WIRE_PREFIX_BYTES + sizeof expected);
    cr_assert_arr_eq(packed + WIRE_PREFIX_BYTES, expected, sizeof expected);
}
