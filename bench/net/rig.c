#include "bench/net/rig.h"

#include <stdlib.h>

#include "base/clock.h"
#include "bench/interrupt.h"
#include "transport/pattern.h"

#define CPUS_PER_THREAD 8 /* as a mount has it */
#define USUAL_THREADS_MAX 8

static void on_changed(void *owner, struct channel *channel)
{
    struct leg *leg = owner;

    if (!channel_state(channel).up)
        leg->has_broken = true;
}

/* Opens one channel, with `queue_pairs` or, if that is 0, with a mount's. */
static int add_leg(struct rig *rig, struct route *route, const char *address, unsigned queue_pairs,
                   struct error *err)
{
    const struct point *point = rig->config.point;
    struct leg *leg = malloc(sizeof *leg);

    if (!leg)
        return error_no_memory(err);
    *leg = (struct leg){.rdma = point->rdma};
    leg->rdma.queue_pairs = queue_pairs ?: point->rdma.queue_pairs;
    leg->rdma.experiment.evidence = &rig->evidence;
    const struct channel_config config = {
        .transport = {address, point->kind, rig->config.peers->keys, &leg->rdma},
        .loop = rig->loops[route->thread],
        .pool = rig->pool,
        .changed = on_changed,
        .owner = leg,
        .silence_ms = rig->config.peers->silence_ms,
        .patience_ms = PEER_PATIENCE_MS};
    if (channel_open(&config, &leg->channel, err) < 0) {
        free(leg);
        return error_wrap(err, "the testbed of %s%s", route->peer->name,
                          point->kind == TRANSPORT_TCP ? " (behind a firewall, give --port)" : "");
    }
    route->legs[route->leg_count++] = leg;
    route->queue_pairs += channel_state(leg->channel).queue_pairs;
    return 0;
}

static int add_route(struct rig *rig, struct peer *peer, struct error *err)
{
    const struct rig_config *config = &rig->config;
    const struct point *point = config->point;
    const struct testbed_terms terms = {point->kind, (uint16_t)config->settings->port, point->rdma};
    struct route *route = &rig->routes[rig->route_count];
    char address[MEMBER_NAME_LENGTH_MAX + 1];

    *route = (struct route){peer, rig->route_count++ % MAX(rig->thread_count, 1U)};
    int rc = peer_open_testbed(config->peers, peer, config->ticket, &terms, address, err);
    if (rc == 0 && point->queue_pairs == 0)
        return add_leg(rig, route, address, 0, err);
    while (rc == 0 && route->queue_pairs < point->queue_pairs &&
           route->leg_count < ARRAY_SIZE(route->legs)) {
        unsigned lacking = point->queue_pairs - route->queue_pairs;

        rc = add_leg(rig, route, address,
                     lacking > RDMA_QUEUE_PAIRS_MAX ? (lacking + 1) / 2 : lacking, err);
    }
    return rc;
}

/* No more than the point needs, since pinning memory takes time. */
static uint64_t pool_bytes_for(const struct rig_config *config)
{
    const struct point *point = config->point;
    const struct net_settings *settings = config->settings;
    uint64_t each = round_up(point->message_bytes, 4 * KIB) * point->depth;

    if (point->is_loaded)
        each += round_up(settings->message_bytes, 4 * KIB) * settings->depth;
    return clamp(round_up(each * config->from.count, MIB) + MIB, POOL_BYTES_MIN,
                 settings->buffer_bytes);
}

int rig_open(const struct rig_config *config, struct rig **out, struct error *err)
{
    const struct peers *peers = config->peers;
    struct rig *rig = calloc(1, sizeof *rig + config->from.count * sizeof *rig->routes);
    uint64_t threads = config->settings->threads
                           ?: clamp(thread_cpu_count() / CPUS_PER_THREAD, 1, USUAL_THREADS_MAX);

    if (!rig)
        return error_no_memory(err);
    rig->config = *config;
    rig->thread_count = (unsigned)clamp(config->from.count, 1, threads);
    rig->pattern = malloc(TESTBED_BYTES);
    rig->pool = config->pool;
    int rc = rig->pattern ? 0 : error_no_memory(err);
    if (rc == 0 && !rig->pool)
        rc = pool_create(pool_bytes_for(config), &rig->pool, err);
    if (rc == 0)
        pattern_write(testbed_seed(config->ticket), rig->pattern, TESTBED_BYTES);
    for (unsigned i = 0; rc == 0 && i < rig->thread_count; i++)
        rc = loop_start("net-reader", &rig->loops[i], err);
    for (unsigned i = 0; rc == 0 && i < config->from.count; i++)
        rc = interrupt_check(err)
                 ?: add_route(rig, &peers->all[(config->from.first + i) % peers->count], err);
    if (rc < 0)
        rig_close(rig);
    else
        *out = rig;
    return rc;
}

void rig_halt(struct rig *rig)
{
    for (unsigned i = 0; i < rig->route_count; i++)
        for (unsigned k = 0; k < rig->routes[i].leg_count; k++)
            channel_stop(rig->routes[i].legs[k]->channel);
}

void rig_close(struct rig *rig)
{
    if (!rig)
        return;
    rig_halt(rig);
    for (unsigned i = 0; i < rig->route_count; i++)
        for (unsigned k = 0; k < rig->routes[i].leg_count; k++)
            channel_free(rig->routes[i].legs[k]->channel);
    for (unsigned i = 0; i < rig->thread_count; i++)
        loop_stop(rig->loops[i]);
    for (unsigned i = 0; i < rig->route_count; i++)
        for (unsigned k = 0; k < rig->routes[i].leg_count; k++)
            free(rig->routes[i].legs[k]);
    if (!rig->config.pool)
        pool_destroy(rig->pool);
    free(rig->pattern);
    free(rig);
}

static void add_evidence(struct rdma_evidence *sum, const struct rdma_evidence *more, bool is_first)
{
    sum->writes += more->writes;
    sum->sends += more->sends;
    sum->inlined += more->inlined;
    sum->registrations += more->registrations;
    sum->sleeps += more->sleeps;
    sum->on_demand = more->on_demand && (is_first || sum->on_demand);
    sum->traffic_class = more->traffic_class;
}

static int check_route(const struct route *route, struct error *err)
{
    unsigned queue_pairs = 0;
    bool has_broken = false;

    for (unsigned i = 0; i < route->leg_count; i++) {
        has_broken |= route->legs[i]->has_broken;
        queue_pairs += channel_state(route->legs[i]->channel).queue_pairs;
    }
    return has_broken || queue_pairs < route->queue_pairs
               ? error_set(err, -ECONNRESET, "a connection was lost")
               : 0;
}

static int ask_usage(const struct route *route, struct testbed_usage *usage, struct error *err)
{
    uint8_t memory[TESTBED_MESSAGE_BYTES_MAX];
    struct writer reply = writer_over(memory, sizeof memory);

    if (check_route(route, err) < 0 ||
        channel_ask(route->legs[0]->channel, OP_USAGE, &(struct writer){0}, &reply, err) < 0)
        return err->code;
    struct reader reader = reader_over(reply.data, reply.size);
    return testbed_usage_get(&reader, usage) ? 0 : error_set(err, -EPROTO, "malformed usage");
}

static void add_own_cpu(void *cpu_ns)
{
    *(uint64_t *)cpu_ns += (uint64_t)clock_thread_cpu_ns();
}

int rig_read_usage(struct rig *rig, struct rig_usage *out, struct error *err)
{
    *out = (struct rig_usage){0};
    for (unsigned i = 0; i < rig->route_count; i++) {
        struct testbed_usage usage = {0};

        if (ask_usage(&rig->routes[i], &usage, err) < 0)
            return error_wrap(err, "%s", rig->routes[i].peer->name);
        out->workers.cpu_ns += usage.cpu_ns;
        out->workers.bytes += usage.bytes;
        add_evidence(&out->workers.evidence, &usage.evidence, i == 0);
    }
    for (unsigned i = 0; i < rig->thread_count; i++)
        loop_call(rig->loops[i], add_own_cpu, &out->reader.cpu_ns);
    add_evidence(&out->reader.evidence, &rig->evidence, true);
    return 0;
}
