/* What holds on every transport. */
#include <errno.h>
#include <stdlib.h>

#include "tests/transport/rig.h"

#define PATIENT_MS WAIT_LIMIT_MS

ON_EVERY_TRANSPORT(replies_of_every_size_arrive_whole)
{
    const uint64_t sizes[] = {0, 1, 511, 4087, 4096, 4097, 16384, 100001, CALL_REPLY_MAX};

    rig_connect(rig, PATIENT_MS, 0);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        rig_round_trip(rig, FROM_ARENA, (struct order){ARENA_BYTES - sizes[i], sizes[i]});
        rig_round_trip(rig, FROM_HEAP, (struct order){i, sizes[i]});
    }
    wait_until(rig->leases == 0);
}

ON_EVERY_TRANSPORT(errors_keep_their_meaning_and_their_text)
{
    const int codes[][2] = {{ENOENT, ENOENT}, {ESTALE, ESTALE}, {EACCES, EACCES}, {EINVAL, EINVAL},
                            {ENOSYS, ENOSYS}, {EIO, EIO},       {ENOBUFS, EIO}};
    struct probe probe;

    rig_connect(rig, PATIENT_MS, 0);
    for (size_t i = 0; i < ARRAY_SIZE(codes); i++) {
        probe_send(rig, &probe, FAIL_WITH, (struct order){(uint64_t)codes[i][0], 100}, CALL_PROMPT);
        wait_until(probe.done);
        assert_error(probe.call.error.code, probe.call.error, -codes[i][1], "the scripted cause");
        cr_assert_null(probe.call.lease);
    }
}

ON_EVERY_TRANSPORT(a_reply_never_overruns_its_buffer)
{
    struct probe probe;

    rig_connect(rig, PATIENT_MS, 0);
    probe_send(rig, &probe, OVERRUN, (struct order){0, 4096}, CALL_PROMPT);
    wait_until(probe.done);
    assert_error(probe.call.error.code, probe.call.error, -EIO, "larger than the call allows");
}

ON_EVERY_TRANSPORT(more_calls_than_credits_or_buffers_all_complete)
{
    const size_t count = 2500;
    struct probe *probes = calloc(count, sizeof *probes);
    uint64_t state = 1;

    rig_connect(rig, PATIENT_MS, 0);
    for (size_t i = 0; i < count; i++) {
        uint64_t size = random_next(&state) % (i % 200 == 0 ? MIB : 4 * KIB);
        probe_send(rig, &probes[i], i % 3 ? FROM_ARENA : FROM_HEAP,
                   (struct order){random_next(&state) % MIB, size}, CALL_PROMPT);
    }
    for (size_t i = 0; i < count; i++) {
        probe_check(&probes[i]);
        lease_release(probes[i].call.lease);
    }
    free(probes);
}

ON_EVERY_TRANSPORT(slow_and_background_calls_leave_room_for_prompt_ones)
{
    const size_t count = 2400;
    struct probe *probes = calloc(count, sizeof *probes);

    rig_connect(rig, PATIENT_MS, 0);
    for (size_t i = 0; i < count; i++)
        probe_send(rig, &probes[i], HOLD, (struct order){0, i % 100 == 0 ? 512 * KIB : 0},
                   i % 2 ? CALL_SLOW : CALL_BACKGROUND);
    wait_until(rig->held_count >= 32);
    rig_round_trip(rig, FROM_ARENA, (struct order){0, MIB});

    for (size_t i = 0; i < count; i++) {
        wait_until((rig_answer_held(rig), probes[i].done));
        lease_release(probes[i].call.lease);
    }
    free(probes);
}

ON_EVERY_TRANSPORT(a_slow_call_outlasts_the_silence_limit_while_pings_are_answered)
{
    struct probe slow;

    rig_connect(rig, RIG_SILENCE_MS, 0);
    probe_send(rig, &slow, HOLD, (struct order){5, 5000}, CALL_PROMPT);
    wait_until(rig->held_count == 1);
    clock_sleep_ms(RIG_SILENCE_MS * 3 / 2); /* no skip, as nothing shows when a ping is answered */
    cr_assert_eq(rig->held_count, 1, "the call was sent again");
    rig_answer_held(rig);
    probe_check(&slow);
    lease_release(slow.call.lease);
}

ON_EVERY_TRANSPORT(calls_ride_out_a_restart_and_leases_outlive_it)
{
    struct probe leased;
    struct probe waiting;

    rig_connect(rig, PATIENT_MS, PATIENT_MS);
    probe_send(rig, &leased, FROM_ARENA, (struct order){1, 70000}, CALL_PROMPT);
    probe_check(&leased);
    rig_stop_server(rig);
    wait_until(!channel_state(rig->channel).up);
    probe_send(rig, &waiting, FROM_ARENA, (struct order){2, 70000}, CALL_PROMPT);

    rig_start_server(rig, TRANSPORT_AUTO);
    probe_check(&waiting);
    probe_check(&leased);
    cr_assert_eq(channel_state(rig->channel).kind, rig->kind);
    lease_release(leased.call.lease);
    lease_release(waiting.call.lease);
}

ON_EVERY_TRANSPORT(calls_fail_with_the_cause_once_the_worker_has_been_gone_too_long)
{
    const int64_t patience_ms = 4 * PATIENT_MS;
    struct probe probe;

    rig_connect(rig, RIG_SILENCE_MS, patience_ms);
    rig_stop_server(rig);
    probe_send(rig, &probe, FROM_ARENA, (struct order){0, 10}, CALL_PROMPT);
    wait_until(rig_has_trouble(rig, "Connection refused"));
    cr_assert_not(probe.done);
    clock_skip_ms(patience_ms);
    wait_until(probe.done);
    assert_error(probe.call.error.code, probe.call.error, -ENOTCONN, "Connection refused");
}

ON_EVERY_TRANSPORT(a_late_reply_from_a_stalled_worker_lands_in_no_buffer)
{
    struct pool_waiter waiter = {0};
    struct probe stalled;

    rig_connect(rig, RIG_SILENCE_MS, 1);
    rig_time_out(rig, &stalled, MIB);

    struct pool_buffer all = pool_take(rig->pool, UINT64_MAX, POOL_BYTES_MIN, false, &waiter);
    cr_assert_not_null(all.data);
    pattern_fill(99, 0, all.data, POOL_BYTES_MIN);
    latch_open(&rig->resume);
    wait_until(channel_state(rig->channel).up && rig->leases == 0);
    cr_assert(pattern_matches(99, 0, all.data, POOL_BYTES_MIN));
    pool_give(rig->pool, all);
    rig_round_trip(rig, FROM_ARENA, (struct order){3, MIB});
}

ON_EVERY_TRANSPORT(stopping_cancels_calls_and_the_worker_gets_its_leases_back)
{
    struct probe held;
    struct probe late;

    rig_connect(rig, PATIENT_MS, 0);
    probe_send(rig, &held, HOLD, (struct order){0, 100}, CALL_PROMPT);
    wait_until(rig->held_count == 1);
    channel_stop(rig->channel);
    probe_send(rig, &late, FROM_ARENA, (struct order){0, 100}, CALL_PROMPT);
    cr_assert(held.done && late.done);
    cr_assert(held.call.error.code == -ECANCELED && late.call.error.code == -ECANCELED);
    rig_answer_held(rig);
    wait_until(rig->leases == 0);
}

ON_EVERY_TRANSPORT(a_call_that_breaks_every_connection_ends_in_an_error)
{
    struct probe probe;

    rig_connect(rig, PATIENT_MS, PATIENT_MS);
    probe_send(rig, &probe, FAIL_WITH, (struct order){ECANCELED, 0}, CALL_PROMPT);
    wait_until(probe.done);
    cr_assert_eq(probe.call.error.code, -ENOTCONN);
    rig_round_trip(rig, FROM_ARENA, (struct order){0, 100});
}

ON_EVERY_TRANSPORT(a_worker_that_is_held_to_one_transport_serves_only_that)
{
    enum transport_kind other = rig->kind == TRANSPORT_TCP ? TRANSPORT_SHM : TRANSPORT_TCP;
    struct channel_config config = {.transport = {rig->address, other, rig->keys}};
    struct error err;

    rig_stop_server(rig);
    rig_start_server(rig, rig->kind);
    assert_error(rig_try_connect(rig, config, &err), err, -ENOTCONN, "--transport leaves it out");
    config.transport.kind = TRANSPORT_AUTO;
    assert_ok(rig_try_connect(rig, config, &err), err);
    cr_assert_eq(channel_state(rig->channel).kind, rig->kind);
    rig_round_trip(rig, FROM_ARENA, (struct order){0, 100});
}

Test(shm, a_lease_holds_its_block_though_the_connection_has_failed)
{
    struct rig *rig = rig_start(TRANSPORT_SHM);
    struct probe leased;
    struct probe breaker;

    rig_connect(rig, PATIENT_MS, PATIENT_MS);
    probe_send(rig, &leased, FROM_ARENA, (struct order){0, 100}, CALL_PROMPT);
    probe_check(&leased);
    probe_send(rig, &breaker, FAIL_WITH, (struct order){ECANCELED, 0}, CALL_PROMPT);
    wait_until(breaker.done);
    cr_assert_eq(rig->leases, 1);
    lease_release(leased.call.lease);
    wait_until(rig->leases == 0);
    rig_finish(rig);
}
