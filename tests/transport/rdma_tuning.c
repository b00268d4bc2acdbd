/* The RDMA settings, away from their defaults, on whatever device there is. */
#include <string.h>
#include <sys/resource.h>

#include "tests/transport/rig.h"

#define IDLE_MS 500

static struct rig *connect_with(struct rig_options options)
{
    struct rig *rig = rig_start_with(TRANSPORT_RDMA, options);

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    return rig;
}

struct long_call {
    struct probe probe;
    uint8_t body[CALL_BODY_MAX];
};

static void mark_done(struct call *call)
{
    CONTAINER_OF(call, struct probe, call)->done = true;
}

/* Each takes eight letters, which is more than the peer may have receives. */
static void make_long_calls(struct rig *rig)
{
    static struct long_call calls[12];

    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        struct probe *probe = &calls[i].probe;
        *probe = (struct probe){.call = {FROM_ARENA, CALL_PROMPT, calls[i].body,
                                         sizeof calls[i].body - i, 100, mark_done},
                                .order = {i, 100}};
        memcpy(calls[i].body, &probe->order, sizeof probe->order);
        service_submit(channel_service(rig->channel), &probe->call);
    }
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        probe_check(&calls[i].probe);
        lease_release(calls[i].probe.call.lease);
    }
}

Test(rdma, the_smallest_queues_work_at_either_end)
{
    struct rdma_settings small = *rdma_settings_or_defaults(NULL);
    struct rdma_settings large = small;

    small.queue_depth = 4;
    small.inline_bytes = 0;
    small.polling = RDMA_POLL_EVENTS;
    small.relaxed_ordering = false;
    large.inline_bytes = 1 << 20; /* no device takes that */
    large.paging = RDMA_PAGING_ON;
    const struct rdma_settings *ends[][2] = {{&small, &small}, {&small, &large}, {&large, &small}};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        struct rig *rig =
            connect_with((struct rig_options){.worker_rdma = ends[i][0], .mount_rdma = ends[i][1]});
        rig_burst(rig, 64, 100 * KIB);
        make_long_calls(rig);
        rig_finish(rig);
    }
}

Test(rdma, a_pin_ends_though_too_few_requests_follow_to_be_signalled)
{
    struct rdma_settings seldom = *rdma_settings_or_defaults(NULL);

    seldom.queue_depth = 1024;
    seldom.signal_every = 512;
    struct rig *rig = connect_with((struct rig_options){.worker_rdma = &seldom});
    rig_round_trip(rig, FROM_ARENA, (struct order){0, 5000});
    wait_until(rig->leases == 0);
    rig_finish(rig);
}

Test(rdma, a_reply_may_straddle_two_chunks)
{
    struct rdma_settings chunked = *rdma_settings_or_defaults(NULL);

    chunked.chunk_bytes = 2 * MIB;
    struct rig *rig =
        connect_with((struct rig_options){.worker_rdma = &chunked, .arena_bytes = 5 * MIB});
    const struct order orders[] = {{2 * MIB - 1, 2},
                                   {2 * MIB - 4096, 4096},
                                   {2 * MIB, 4096},
                                   {4 * MIB - 70001, MIB},
                                   {5 * MIB - 100, 100}};
    for (size_t i = 0; i < ARRAY_SIZE(orders); i++)
        rig_round_trip(rig, FROM_ARENA, orders[i]);
    rig_finish(rig);
}

Test(rdma, several_queue_pairs_share_the_calls)
{
    struct rdma_settings three = *rdma_settings_or_defaults(NULL);
    struct probe held[12];

    three.queue_pairs = 3;
    three.queue_depth = 4;
    struct rig *rig = connect_with((struct rig_options){.mount_rdma = &three});
    cr_assert_eq(channel_state(rig->channel).queue_pairs, 3);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        probe_send(rig, &held[i], HOLD, (struct order){i, 5000}, CALL_PROMPT);
    wait_until(rig->held_count == ARRAY_SIZE(held));
    rig_answer_held(rig);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
        probe_check(&held[i]);
        lease_release(held[i].call.lease);
    }
    rig_finish(rig);
}

struct effort {
    long sleeps;
    int64_t busy_ms;
};

static void read_effort(void *arg)
{
    struct rusage usage;
    struct timespec time;

    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    *(struct effort *)arg = (struct effort){usage.ru_nvcsw, timespec_to_ns(time) / NS_PER_MS};
}

static struct rig *connect_and_go_idle(enum rdma_polling polling)
{
    static struct rdma_settings settings;

    settings = *rdma_settings_or_defaults(NULL);
    settings.polling = polling;
    struct rig *rig = connect_with((struct rig_options){.mount_rdma = &settings});
    rig_burst(rig, 8, 8 * KIB);
    wait_until(rig->leases == 0);
    return rig;
}

static struct effort idle_effort(struct rig *rig)
{
    struct effort before;
    struct effort after;

    loop_call(rig->loop, read_effort, &before);
    clock_sleep_ms(IDLE_MS);
    loop_call(rig->loop, read_effort, &after);
    return (struct effort){after.sleeps - before.sleeps, after.busy_ms - before.busy_ms};
}

/* A guest charges the host's stalls to its threads, so one quiet spell is all that can be asked. */
Test(rdma, an_idle_loop_sleeps_unless_it_is_told_to_poll)
{
    struct rig *rig = connect_and_go_idle(RDMA_POLL_ADAPTIVE);
    struct effort effort;

    /* Asking it wakes it, and may make it wait for a lock; a tick may fall within the time too. */
    wait_until((effort = idle_effort(rig), effort.sleeps > 0 && effort.busy_ms < IDLE_MS / 5));
    cr_assert_leq(effort.sleeps, 8);
    rig_finish(rig);

    rig = connect_and_go_idle(RDMA_POLL_BUSY);
    wait_until(idle_effort(rig).busy_ms > IDLE_MS / 10);
    rig_finish(rig);
}
