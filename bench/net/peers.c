#include "bench/net/peers.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "bench/interrupt.h"
#include "client/hostlist.h"
#include "transport/server.h"

#define ANSWER_MS 30000
#define FAREWELL_MS 2000 /* after Ctrl-C */
#define LOOK_MS 100

struct question {
    struct call call;
    struct latch answered;
};

static void on_answer(struct call *call)
{
    latch_open(&CONTAINER_OF(call, struct question, call)->answered);
}

int channel_ask(struct channel *channel, uint16_t op, const struct writer *body,
                struct writer *reply, struct error *err)
{
    struct question question = {{op, CALL_PROMPT, body->data ?: (const void *)"", body->size,
                                 TESTBED_MESSAGE_BYTES_MAX, on_answer},
                                LATCH_INIT};
    int64_t began_ms = clock_now_ms();

    service_submit(channel_service(channel), &question.call);
    while (!latch_wait_ms(&question.answered, LOOK_MS))
        if (clock_now_ms() - began_ms > (interrupt_pending() ? FAREWELL_MS : ANSWER_MS))
            channel_stop(channel);
    if (question.call.error.code == -ECANCELED)
        return error_set(err, -ETIMEDOUT, "it gave no answer in time");
    if (question.call.error.code < 0) {
        *err = question.call.error;
        return err->code;
    }
    put_bytes(reply, question.call.data, question.call.size);
    lease_release(question.call.lease);
    return 0;
}

/* TCP if the worker serves it, so that this link takes no part in what is measured. */
static int connect_to(struct peers *peers, struct peer *peer)
{
    struct channel_config config = {.transport = {peer->address, TRANSPORT_TCP, peers->keys},
                                    .loop = peers->loop,
                                    .pool = peers->pool,
                                    .silence_ms = peers->silence_ms,
                                    .patience_ms = PEER_PATIENCE_MS};

    if (peer->control || peer->trouble.code < 0)
        return peer->trouble.code;
    int rc = channel_open(&config, &peer->control, &peer->trouble);
    config.transport.kind = TRANSPORT_AUTO;
    if (rc == -ENOTCONN && !peers->are_nodes)
        rc = channel_open(&config, &peer->control, &peer->trouble);
    return peer->trouble.code = rc;
}

int peer_try_rdma(const struct peers *peers, const struct peer *peer,
                  const struct rdma_settings *settings, struct error *err)
{
    const struct channel_config config = {
        .transport = {peer->address, TRANSPORT_RDMA, peers->keys, settings},
        .loop = peers->loop,
        .pool = peers->pool,
        .silence_ms = peers->silence_ms};
    struct channel *channel;

    if (channel_open(&config, &channel, err) < 0)
        return err->code;
    channel_stop(channel);
    channel_free(channel);
    return 0;
}

static void join_address(char out[MEMBER_NAME_LENGTH_MAX + 1], const char *name, unsigned port)
{
    const char *colon = strrchr(name, ':');

    (void)snprintf(out, MEMBER_NAME_LENGTH_MAX + 1, "%.*s:%u",
                   (int)(colon ? (size_t)(colon - name) : strlen(name)), name, port);
}

int peer_open_testbed(struct peers *peers, struct peer *peer, struct testbed_ticket ticket,
                      const struct testbed_terms *terms, char address[MEMBER_NAME_LENGTH_MAX + 1],
                      struct error *err)
{
    uint8_t memory[2][TESTBED_MESSAGE_BYTES_MAX];
    struct writer body = writer_over(memory[0], sizeof memory[0]);
    struct writer reply = writer_over(memory[1], sizeof memory[1]);

    if (connect_to(peers, peer) < 0) {
        *err = peer->trouble;
        return err->code;
    }
    testbed_ticket_put(&body, ticket);
    testbed_terms_put(&body, terms);
    int rc = channel_ask(peer->control, OP_TESTBED_OPEN, &body, &reply, err);
    if (rc < 0)
        error_wrap(err, "%s opens no testbed", peer->name);
    if (rc == -ENOTCONN || rc == -ETIMEDOUT)
        peer->trouble = *err;
    struct reader port = reader_over(reply.data, reply.size);
    join_address(address, peer->address, get_u16(&port));
    return rc == 0 && port.failed ? error_set(err, -EPROTO, "%s names no port", peer->name) : rc;
}

void peer_close_testbed(struct peer *peer, struct testbed_ticket ticket)
{
    uint8_t memory[2][TESTBED_MESSAGE_BYTES_MAX];
    struct writer body = writer_over(memory[0], sizeof memory[0]);
    struct writer reply = writer_over(memory[1], sizeof memory[1]);
    struct error ignored;

    testbed_ticket_put(&body, ticket);
    if (peer->control && peer->trouble.code == 0 && channel_state(peer->control).up)
        (void)channel_ask(peer->control, OP_TESTBED_CLOSE, &body, &reply, &ignored);
}

static void on_members(void *owner, const struct member *list, size_t count)
{
    struct writer *text = owner;

    text->size = 0;
    for (size_t i = 0; i < count; i++) {
        put_bytes(text, list[i].name, strlen(list[i].name));
        put_u8(text, i + 1 < count ? ',' : '\0');
    }
}

int peers_find_workers(const struct members_settings *settings, char **list, struct error *err)
{
    struct writer text = {0};
    const struct members_config config = {settings, ".", .changed = on_members, .owner = &text};
    struct members *members;

    int rc = members_start(&config, &members, err);
    if (rc < 0)
        return rc;
    int trouble = members_trouble(members, err);
    members_stop(members);
    if (text.failed)
        rc = error_no_memory(err);
    else if (text.size == 0)
        rc = trouble < 0 ? trouble : error_set(err, -ENOENT, "--workers names no worker");
    if (rc < 0)
        writer_free(&text);
    *list = (char *)text.data;
    return rc;
}

static int make_room(struct peers *peers, size_t count, struct error *err)
{
    peers->all = calloc(count, sizeof *peers->all);
    peers->count = peers->all ? (unsigned)count : 0;
    return peers->all ? 0 : error_no_memory(err);
}

static int list_workers(struct peers *peers, const char *workers, struct error *err)
{
    struct hostlist list = {0};

    int rc = hostlist_parse(workers, TRANSPORT_DEFAULT_PORT, &list, err);
    if (rc == 0)
        rc = make_room(peers, list.count, err);
    for (unsigned i = 0; i < peers->count; i++) {
        struct peer *peer = &peers->all[i];

        (void)snprintf(peer->name, sizeof peer->name, "%s", list.names[i]);
        (void)snprintf(peer->address, sizeof peer->address, "%s", list.names[i]);
    }
    hostlist_free(&list);
    return rc;
}

/*
 * Every interface, so that RDMA finds its NICs whatever network the names are on. But nodes that
 * are all on loopback stay there. A host's own name often means loopback to itself alone.
 */
static int choose_own_host(const struct trial *trial, const char **out, struct error *err)
{
    struct addresses addresses;

    *out = trial->node_names[trial->node];
    for (unsigned i = 0; i < trial->node_count; i++) {
        if (address_resolve(trial->node_names[i], &addresses, err) < 0)
            return err->code;
        if (!address_is_loopback(addresses.items)) {
            *out = addresses.items[0].any.sa_family == AF_INET6 ? "[::]:0" : "0.0.0.0:0";
            break;
        }
    }
    return 0;
}

static int serve(struct peers *peers, const struct net_settings *settings,
                 const struct trial *trial, struct error *err)
{
    struct transport_config transport = {peers->own_address, TRANSPORT_AUTO, peers->keys,
                                         &settings->rdma};
    const char *host;

    if (choose_own_host(trial, &host, err) < 0)
        return err->code;
    join_address(peers->own_address, host, settings->port ? (unsigned)settings->port + 1 : 0);
    if (testbeds_create(&transport, &peers->testbeds, err) < 0)
        return err->code;
    transport.kind = TRANSPORT_TCP;
    return server_start(&(struct server_config){transport, testbeds_service(peers->testbeds),
                                                &(struct region){.fd = -1}},
                        &peers->server, err);
}

static int meet_nodes(struct peers *peers, const struct net_settings *settings, struct trial *trial,
                      struct error *err)
{
    json_t *ports = NULL;

    int rc = serve(peers, settings, trial, err);
    if (rc == 0)
        rc = trial_meet(trial, json_integer(server_port(peers->server)), &ports, err);
    if (rc == 0)
        rc = make_room(peers, trial->node_count, err);
    for (unsigned i = 0; i < peers->count; i++) {
        struct peer *peer = &peers->all[i];
        uint16_t port = (uint16_t)json_integer_value(json_array_get(ports, i));

        (void)snprintf(peer->name, sizeof peer->name, "%s", trial->node_names[i]);
        join_address(peer->address, peer->name, port);
        if (port == 0)
            error_set(&peer->trouble, -ENOTCONN, "node %s does not serve", peer->name);
    }
    json_decref(ports);
    return rc;
}

int peers_open(struct peers *peers, const char *workers, const struct net_settings *settings,
               const struct keyring *keys, struct trial *trial, struct error *err)
{
    peers->keys = keys;
    peers->silence_ms = settings->silence_ms;
    peers->are_nodes = !workers;
    if (pool_create(POOL_BYTES_MIN, &peers->pool, err) < 0 ||
        loop_start("net-control", &peers->loop, err) < 0)
        return err->code;
    return workers ? list_workers(peers, workers, err) : meet_nodes(peers, settings, trial, err);
}

void peers_hang_up(struct peers *peers)
{
    for (struct peer *peer = peers->all; peer && peer < peers->all + peers->count; peer++) {
        if (peer->control) {
            channel_stop(peer->control);
            channel_free(peer->control);
        }
        peer->control = NULL;
    }
}

void peers_close(struct peers *peers)
{
    peers_hang_up(peers);
    server_stop(peers->server);
    testbeds_free(peers->testbeds);
    loop_stop(peers->loop);
    pool_destroy(peers->pool);
    free(peers->all);
}
