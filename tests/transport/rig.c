#include "tests/transport/rig.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct counted_lease {
    struct lease lease;
    struct rig *rig;
    uint8_t bytes[];
};

static void release(struct lease *lease)
{
    struct counted_lease *counted = CONTAINER_OF(lease, struct counted_lease, lease);

    counted->rig->leases--;
    free(counted);
}

static struct order order_of(const struct call *call)
{
    struct order order;

    memcpy(&order, call->body, sizeof order);
    return order;
}

static void answer(struct rig *rig, struct call *call)
{
    struct order order = order_of(call);
    size_t heap_size = call->op == FROM_HEAP ? order.size : 0;
    struct counted_lease *counted = malloc(sizeof *counted + heap_size);

    *counted = (struct counted_lease){{release}, rig};
    rig->leases++;
    pattern_fill(HEAP_SEED, order.offset, counted->bytes, heap_size);
    call_reply(call, call->op == FROM_HEAP ? counted->bytes : rig->arena.base + order.offset,
               order.size, &counted->lease);
}

static void serve(struct service *service, struct call *call)
{
    struct rig *rig = CONTAINER_OF(service, struct rig, service);

    if (call->op == FAIL_WITH) {
        error_set(&call->error, -(int)order_of(call).offset, "the scripted cause");
        call_fail(call);
    } else if (call->op == HOLD) {
        pthread_mutex_lock(&rig->lock);
        rig->held[rig->held_count++] = call;
        pthread_mutex_unlock(&rig->lock);
    } else {
        if (call->op == STALL_FIRST && !atomic_exchange(&rig->has_stalled, true))
            latch_wait(&rig->resume);
        answer(rig, call);
    }
}

void rig_answer_held(struct rig *rig)
{
    pthread_mutex_lock(&rig->lock);
    while (rig->held_count > 0)
        answer(rig, rig->held[--rig->held_count]);
    pthread_mutex_unlock(&rig->lock);
}

struct keyring *keys_of(const char *text)
{
    const char *file = path_in(temp_folder(), "key");
    struct keyring *keys = NULL;
    struct error err;

    write_text(file, text);
    assert_ok(keyring_load(file, &keys, &err), err);
    return keys;
}

void rig_start_server(struct rig *rig, enum transport_kind kind)
{
    const struct server_config config = {
        {rig->address, kind, rig->keys, rig->options.worker_rdma}, &rig->service, &rig->arena};
    struct error err;

    assert_ok(server_start(&config, &rig->server, &err), err);
    (void)snprintf(rig->address, sizeof rig->address, "%s", server_address(rig->server));
}

void rig_stop_server(struct rig *rig)
{
    rig_answer_held(rig);
    server_stop(rig->server);
    rig->server = NULL;
    cr_assert_eq(rig->leases, 0);
}

struct rig *rig_start(enum transport_kind kind)
{
    return rig_start_with(kind, (struct rig_options){0});
}

struct rig *rig_start_with(enum transport_kind kind, struct rig_options options)
{
    if (!options.host)
        options.host =
            kind == TRANSPORT_RDMA ? require_env("WARMFS_TEST_RDMA_ADDRESS") : "127.0.0.1";
    size_t arena_bytes = MAX(options.arena_bytes, ARENA_BYTES);
    struct rig *rig = calloc(1, sizeof *rig);
    struct error err;

    rig->options = options;
    rig->kind = kind;
    rig->keys = keys_of("the-key-of-the-rig\n");
    rig->service.submit = serve;
    rig->resume = LATCH_INIT;
    pthread_mutex_init(&rig->lock, NULL);
    (void)snprintf(rig->address, sizeof rig->address, "%s:0", options.host);
    assert_ok(region_create(&rig->arena, "arena", arena_bytes, !options.without_shm, &err), err);
    pattern_fill(ARENA_SEED, 0, rig->arena.base, arena_bytes);
    assert_ok(loop_start("channel", &rig->loop, &err), err);
    assert_ok(pool_create(MAX(options.pool_bytes, POOL_BYTES_MIN), &rig->pool, &err), err);
    rig_start_server(rig, TRANSPORT_AUTO);
    return rig;
}

int rig_try_connect(struct rig *rig, struct channel_config config, struct error *err)
{
    config.loop = rig->loop;
    config.pool = rig->pool;
    config.transport.rdma = rig->options.mount_rdma;
    return channel_open(&config, &rig->channel, err);
}

void rig_connect(struct rig *rig, int64_t silence_ms, int64_t patience_ms)
{
    const struct channel_config config = {.transport = {rig->address, rig->kind, rig->keys},
                                          .silence_ms = silence_ms,
                                          .patience_ms = patience_ms};
    struct error err;

    assert_ok(rig_try_connect(rig, config, &err), err);
    cr_assert_eq(channel_state(rig->channel).kind, rig->kind);
}

bool rig_has_trouble(struct rig *rig, const char *words)
{
    const struct channel_state state = channel_state(rig->channel);

    return !state.up && strstr(state.trouble.text, words);
}

void rig_finish(struct rig *rig)
{
    struct pool_waiter waiter = {0};

    if (rig->channel) {
        channel_stop(rig->channel);
        channel_free(rig->channel);
    }
    rig_stop_server(rig);
    loop_stop(rig->loop);
    uint64_t left = pool_bytes(rig->pool);
    while (left > 0 && pool_take(rig->pool, UINT64_MAX, MIB, false, &waiter).data)
        left -= MIB;
    cr_assert_eq(left, 0, "a buffer was not given back");
    pool_destroy(rig->pool);
    region_destroy(&rig->arena);
    keyring_free(rig->keys);
    free(rig);
    cr_assert_eq(count_descriptors("/memfd:arena"), 0);
}

static void mark_done(struct call *call)
{
    CONTAINER_OF(call, struct probe, call)->done = true;
}

void probe_send(struct rig *rig, struct probe *probe, enum rig_op op, struct order order,
                enum call_class class)
{
    *probe = (struct probe){.call = {.op = (uint16_t)op,
                                     .class = class,
                                     .body = &probe->order,
                                     .body_size = sizeof order,
                                     .reply_limit = op == OVERRUN ? 1 : order.size,
                                     .done = mark_done},
                            .order = order};
    service_submit(channel_service(rig->channel), &probe->call);
}

void probe_check(struct probe *probe)
{
    const struct call *call = &probe->call;

    wait_until(probe->done);
    assert_ok(call->error.code, call->error);
    cr_assert_eq(call->size, probe->order.size);
    cr_assert(pattern_matches(call->op == FROM_HEAP ? HEAP_SEED : ARENA_SEED, probe->order.offset,
                              call->data, call->size));
}

static void do_nothing(void *arg)
{
}

void rig_rouse_channel(struct rig *rig)
{
    loop_call(rig->loop, do_nothing, NULL);
}

void rig_time_out(struct rig *rig, struct probe *probe, uint64_t size)
{
    probe_send(rig, probe, STALL_FIRST, (struct order){0, size}, CALL_PROMPT);
    wait_until(rig->has_stalled);
    wait_until((clock_skip_ms(RIG_SILENCE_MS / 10), rig_rouse_channel(rig), probe->done));
    assert_error(probe->call.error.code, probe->call.error, -ENOTCONN, "no answer");
}

void rig_round_trip(struct rig *rig, enum rig_op op, struct order order)
{
    struct probe probe;

    probe_send(rig, &probe, op, order, CALL_PROMPT);
    probe_check(&probe);
    lease_release(probe.call.lease);
}

void rig_burst(struct rig *rig, size_t count, uint64_t size_max)
{
    struct probe *probes = calloc(count, sizeof *probes);
    uint64_t state = count;

    for (size_t i = 0; i < count; i++) {
        uint64_t size = random_next(&state) % (i % 4 == 0 ? size_max : 2 * KIB);
        probe_send(rig, &probes[i], i % 3 ? FROM_ARENA : FROM_HEAP,
                   (struct order){random_next(&state) % (rig->arena.size - size), size},
                   CALL_PROMPT);
    }
    for (size_t i = 0; i < count; i++) {
        probe_check(&probes[i]);
        lease_release(probes[i].call.lease);
    }
    free(probes);
}
