/* A slot carries one message after another, and belongs to the loop of its channel. */
#include "bench/net/flow.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "bench/interrupt.h"

#define BODY_BYTES 128 /* about a READ's, so that the inline size means here what it does there */
#define DRAIN_MS 60000
#define FAREWELL_MS 500 /* after Ctrl-C */
#define LOOK_MS 50

/* Successive calls ask for different bytes, so that a buffer's old contents cannot pass. */
#define OFFSET_STRIDE (UINT64_C(257) * 4 * KIB)
#define OFFSETS_END (TESTBED_BYTES - CALL_REPLY_MAX)

struct piece {
    struct call call;
    struct slot *slot;
    uint32_t offset;
    uint8_t body[BODY_BYTES];
};

struct slot {
    struct flow *flow;
    const struct route *route;
    struct service *service;
    struct piece *pieces;
    struct task start;
    int64_t began_ns;
    unsigned awaited;
    bool has_failed;
    uint64_t turn, bytes;
};

struct flow {
    struct flow_config config;
    int64_t began_ns;
    _Atomic int64_t end_ms;
    _Atomic size_t running; /* slots */
    struct latch ended;
    atomic_flag has_failed; /* whoever sets it owns the outcome's error */
    struct flow_outcome outcome;

    unsigned pieces_each;
    struct piece *pieces;
    size_t slot_count;
    struct slot slots[];
};

static size_t first_difference(const uint8_t *got, const uint8_t *expected, size_t from, size_t to)
{
    if (memcmp(got + from, expected + from, to - from) == 0)
        return SIZE_MAX;
    while (from + 1 < to && got[from] == expected[from])
        from++;
    return from;
}

size_t flow_check(const uint8_t *got, const uint8_t *expected, size_t size, bool checks_all,
                  uint64_t turn)
{
    const size_t window = FLOW_WINDOW_BYTES;

    if (checks_all || size <= 3 * window)
        return MIN(first_difference(got, expected, 0, size), size);
    const size_t starts[] = {0, turn % (size / window) * window, size - window};
    size_t wrong = SIZE_MAX;
    for (size_t i = 0; i < ARRAY_SIZE(starts) && wrong == SIZE_MAX; i++)
        wrong = first_difference(got, expected, starts[i], starts[i] + window);
    return MIN(wrong, size);
}

static void fail_slot(struct slot *slot, const struct error *cause, bool is_mismatch)
{
    struct flow *flow = slot->flow;

    slot->has_failed = true;
    flow_stop(flow);
    if (atomic_flag_test_and_set(&flow->has_failed))
        return;
    flow->outcome.error = *cause;
    flow->outcome.is_mismatch = is_mismatch;
    error_wrap(&flow->outcome.error, "reading from %s", slot->route->peer->name);
}

static void check_piece(const struct piece *piece)
{
    const struct call *call = &piece->call;
    struct slot *slot = piece->slot;
    const struct flow_config *config = &slot->flow->config;
    struct error fault;

    if (call->error.code < 0) {
        fail_slot(slot, &call->error, false);
        return;
    }
    size_t right = flow_check(call->data, config->rig->pattern + piece->offset, call->size,
                              config->checks_all, slot->turn);
    if (right < call->reply_limit) {
        error_set(&fault, -EIO, "byte %zu of a reply of %zu is %s", right, call->reply_limit,
                  right < call->size ? "wrong" : "missing");
        fail_slot(slot, &fault, true);
    }
}

static void send_message(struct slot *slot)
{
    struct service *service = slot->service;
    struct piece *pieces = slot->pieces;
    unsigned count = slot->flow->pieces_each;

    slot->awaited = count;
    slot->began_ns = clock_now_ns();
    for (unsigned i = 0; i < count; i++) { /* after the last, the flow may be gone */
        struct writer body = writer_over(pieces[i].body, BODY_BYTES);

        pieces[i].offset = (uint32_t)(slot->turn++ * OFFSET_STRIDE % OFFSETS_END);
        put_u32(&body, pieces[i].offset);
        service_submit(service, &pieces[i].call);
    }
}

static void on_piece(struct call *call)
{
    const struct piece *piece = CONTAINER_OF(call, struct piece, call);
    struct slot *slot = piece->slot;
    struct flow *flow = slot->flow;
    struct meter *meter = flow->config.meter;
    uint64_t size = flow->config.rig->config.point->message_bytes;
    int64_t now_ns = clock_now_ns();

    check_piece(piece);
    lease_release(call->lease);
    if (--slot->awaited > 0)
        return;
    if (flow->config.rig->config.point->kind == TRANSPORT_SHM)
        now_ns = clock_now_ns(); /* there the check is the transfer */
    slot->bytes += slot->has_failed ? 0 : size;
    if (meter && !slot->has_failed) {
        meter_add_operation(meter, slot->route->thread, now_ns - slot->began_ns);
        meter_add_bytes(meter, slot->route->thread, size);
    }
    if (now_ns / NS_PER_MS < flow->end_ms && (meter ? meter_goes_on(meter) : !interrupt_pending()))
        send_message(slot);
    else if (--flow->running == 0)
        latch_open(&flow->ended);
}

static void start_slot(struct task *task)
{
    send_message(CONTAINER_OF(task, struct slot, start));
}

static void prepare_slot(struct flow *flow, size_t number)
{
    const struct rig *rig = flow->config.rig;
    const struct route *route = &rig->routes[number % rig->route_count];
    const struct leg *leg = route->legs[number / rig->route_count % route->leg_count];
    uint64_t size = rig->config.point->message_bytes;
    struct slot *slot = &flow->slots[number];

    *slot = (struct slot){flow,
                          route,
                          channel_service(leg->channel),
                          flow->pieces + number * flow->pieces_each,
                          {start_slot},
                          .turn = number * 37 + (uint64_t)flow->began_ns % 1024};
    for (unsigned i = 0; i < flow->pieces_each; i++) {
        struct piece *piece = &slot->pieces[i];

        piece->slot = slot;
        piece->call = (struct call){OP_SAMPLE,
                                    CALL_PROMPT,
                                    piece->body,
                                    BODY_BYTES,
                                    MIN(size - i * CALL_REPLY_MAX, CALL_REPLY_MAX),
                                    on_piece};
    }
}

int flow_start(const struct flow_config *config, struct flow **out, struct error *err)
{
    const struct rig *rig = config->rig;
    const struct point *point = rig->config.point;
    size_t count = (size_t)point->depth * rig->route_count;
    unsigned pieces_each = (unsigned)((point->message_bytes - 1) / CALL_REPLY_MAX + 1);
    struct flow *flow = malloc(sizeof *flow + count * sizeof *flow->slots);
    struct piece *pieces = calloc(count * pieces_each, sizeof *pieces);

    if (!flow || !pieces) {
        free(flow);
        free(pieces);
        return error_no_memory(err);
    }
    *flow = (struct flow){*config,
                          clock_now_ns(),
                          config->meter ? FOREVER_MS : clock_now_ms() + config->duration_ms,
                          count,
                          LATCH_INIT,
                          ATOMIC_FLAG_INIT,
                          .pieces_each = pieces_each,
                          .pieces = pieces,
                          .slot_count = count};
    for (size_t i = 0; i < count; i++)
        prepare_slot(flow, i);
    for (size_t i = 0; i < count; i++)
        loop_post(rig->loops[flow->slots[i].route->thread], &flow->slots[i].start);
    *out = flow;
    return 0;
}

void flow_stop(struct flow *flow)
{
    flow->end_ms = 0;
}

int flow_finish(struct flow *flow, struct flow_outcome *out)
{
    int64_t due_ms = clock_now_ms() + (flow->end_ms ? flow->config.duration_ms : 0) + DRAIN_MS;

    while (!latch_wait_ms(&flow->ended, LOOK_MS)) {
        if (interrupt_pending())
            due_ms = MIN(due_ms, clock_now_ms() + FAREWELL_MS);
        if (clock_now_ms() > due_ms)
            rig_halt(flow->config.rig);
    }
    *out = flow->outcome;
    out->seconds = (double)(clock_now_ns() - flow->began_ns) / NS_PER_S;
    for (size_t i = 0; i < flow->slot_count; i++)
        out->bytes += flow->slots[i].bytes;
    if (out->error.code == -ECANCELED && interrupt_check(&out->error) == 0)
        error_set(&out->error, -ETIMEDOUT, "messages were still under way %d s after the end",
                  DRAIN_MS / 1000);
    free(flow->pieces);
    free(flow);
    return out->error.code;
}
