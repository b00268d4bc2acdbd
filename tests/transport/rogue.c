/* A mount that holds the key and then breaks the rules, on every transport. */
#include <string.h>

#include "tests/transport/rig.h"
#include "transport/dial.h"

#define BUFFER_BYTES 4096

/* What it sends. A case may spoil one byte of the packed frame, prefix included. */
struct offence {
    struct frame frame;
    const char *reason;
    size_t spoilt_at;
    uint8_t spoilt_to; /* 0 spoils nothing */
};

struct rogue {
    struct rig *rig;
    struct dial dial;
    struct link *link;
    struct offence offence;
    _Atomic bool is_dialed;
    _Atomic bool is_down;
    _Atomic int heard; /* the type of the last frame */
    char reason[256];
};

static int on_frame(struct link *link, const struct frame *frame, size_t payload_size,
                    struct error *err)
{
    struct rogue *rogue = link->owner;

    if (frame->type == FRAME_REFUSAL || frame->type == FRAME_FAILURE)
        (void)snprintf(rogue->reason, sizeof rogue->reason, "%s", frame->failure.text);
    rogue->heard = frame->type;
    return 0;
}

static void on_down(struct link *link)
{
    ((struct rogue *)link->owner)->is_down = true;
}

static int on_linked(struct dial *dial, struct link *link, int rail, struct error *err)
{
    static const struct link_events events = {.frame = on_frame, .down = on_down};
    struct rogue *rogue = CONTAINER_OF(dial, struct rogue, dial);

    link->events = &events;
    link->owner = rogue;
    rogue->link = link;
    return 0;
}

static void on_dialed(struct dial *dial)
{
    CONTAINER_OF(dial, struct rogue, dial)->is_dialed = true;
}

static void begin(void *arg)
{
    struct rogue *rogue = arg;

    if (dial_init(&rogue->dial, &rogue->dial.error) == 0)
        dial_start(&rogue->dial, false);
}

static void log_in(struct rogue *rogue, struct rig *rig)
{
    struct error err;

    *rogue = (struct rogue){.rig = rig,
                            .dial = {.loop = rig->loop,
                                     .pool = rig->pool,
                                     .keys = rig->keys,
                                     .rdma = rdma_settings_or_defaults(NULL),
                                     .wanted = rig->kind,
                                     .linked = on_linked,
                                     .done = on_dialed}};
    assert_ok(address_resolve(rig->address, &rogue->dial.addresses, &err), err);
    loop_call(rig->loop, begin, rogue);
    wait_until(rogue->is_dialed);
    assert_ok(rogue->dial.error.code, rogue->dial.error);
}

static void send_offence(void *arg)
{
    struct rogue *rogue = arg;

    link_send(rogue->link, &rogue->offence.frame, NULL);
    if (rogue->offence.spoilt_to)
        STAILQ_FIRST(&rogue->link->queue)->bytes[rogue->offence.spoilt_at] =
            rogue->offence.spoilt_to;
}

static void offend(struct rogue *rogue, struct offence offence)
{
    rogue->offence = offence;
    rogue->heard = 0;
    loop_call(rogue->rig->loop, send_offence, rogue);
}

static void expect(struct rogue *rogue, enum frame_type type)
{
    wait_until(rogue->heard);
    cr_assert_eq(rogue->heard, type);
    cr_assert_not_null(strstr(rogue->reason, rogue->offence.reason), "%s", rogue->reason);
}

static void end(void *arg)
{
    struct rogue *rogue = arg;

    link_free(rogue->link);
    dial_destroy(&rogue->dial);
}

static struct frame call_into(struct target target)
{
    static const struct order order = {0, BUFFER_BYTES};

    return (struct frame){.type = FRAME_CALL,
                          .call = {FROM_ARENA, false, BUFFER_BYTES, target, &order, sizeof order}};
}

ON_EVERY_TRANSPORT(a_malformed_frame_is_refused_with_a_reason_and_others_are_served)
{
    const struct offence cases[] = {
        {{.type = FRAME_CALL, .id = 1U << 20}, "without a credit"},
        {{.type = FRAME_CALL, .call.reply_limit = CALL_REPLY_MAX + 1}, "malformed"},
        {{.type = FRAME_RELEASE}, "does not hold"},
        {{.type = FRAME_HELLO}, "out of turn"},
        {{.type = 200}, "malformed"},
        {{.type = FRAME_PING}, "malformed", 3, 0x7f}, /* a frame of 2 GiB */
        {{.type = FRAME_PING}, "malformed", 4, 10},   /* a payload */
    };
    struct rogue rogue;

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        log_in(&rogue, rig);
        offend(&rogue, cases[i]);
        expect(&rogue, FRAME_REFUSAL);
        wait_until(rogue.is_down);
        loop_call(rig->loop, end, &rogue);
        rig_round_trip(rig, FROM_ARENA, (struct order){i, 5000});
    }
}

ON_EVERY_TRANSPORT(a_call_that_names_memory_outside_the_callers_buffers_is_refused)
{
    struct rogue rogue;

    log_in(&rogue, rig);
    const struct window own = rogue.link->buffers;
    uint32_t key = link_target(rogue.link, rig).key;
    const uint64_t addresses[] = {(uintptr_t)rig->arena.base, own.address - 1,
                                  own.address + own.size - BUFFER_BYTES + 1, UINT64_MAX - 100};
    for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
        offend(&rogue, (struct offence){call_into((struct target){addresses[i], key}),
                                        "outside the mount's own buffers"});
        expect(&rogue, FRAME_FAILURE);
    }
    cr_assert_eq(rig->leases, 0);
    offend(&rogue, (struct offence){{.type = FRAME_PING}, ""});
    expect(&rogue, FRAME_PONG);
    loop_call(rig->loop, end, &rogue);
}

Test(rdma, a_key_that_is_not_the_callers_ends_only_its_link_and_writes_nothing)
{
    struct rig *rig = rig_start(TRANSPORT_RDMA);
    struct pool_waiter waiter = {0};
    struct rogue rogue;

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    log_in(&rogue, rig);
    struct pool_buffer buffer = pool_take(rig->pool, UINT64_MAX, BUFFER_BYTES, false, &waiter);
    pattern_fill(99, 0, buffer.data, BUFFER_BYTES);
    struct target target = link_target(rogue.link, buffer.data);
    target.key ^= 1;
    offend(&rogue, (struct offence){call_into(target)});
    wait_until(rogue.is_down);
    wait_until(rig->leases == 0);
    cr_assert(!rogue.heard && pattern_matches(99, 0, buffer.data, BUFFER_BYTES));
    pool_give(rig->pool, buffer);
    loop_call(rig->loop, end, &rogue);
    rig_round_trip(rig, FROM_ARENA, (struct order){1, 5000});
    rig_finish(rig);
}
