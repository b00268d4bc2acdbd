#include "client/peer.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "client/shortcut.h"
#include "worker/worker.h"

#define PAGE_BYTES (256 * KIB)

struct peer {
    struct service *service;
    struct worker *worker; /* or the rest */
    char *address;
    struct loop *loop;
    struct pool *pool;
    struct channel *channel;
    struct shortcut *shortcut;
};

struct asking {
    struct call call;
    struct peer *peer;
    struct query *query;
    struct writer body;
};

/* Shared by the caller and the call, because the caller may stop waiting. */
struct awaited {
    struct call call;
    _Atomic unsigned holders;
    struct latch answered;
    struct writer reply;
    uint8_t body[];
};

static int open_embedded(struct peer *peer, const struct peer_config *config, struct error *err)
{
    const struct worker_config worker = {.sources = config->sources,
                                         .cache_bytes = config->cache_bytes,
                                         .reserve_bytes = config->reserve_bytes};

    int rc = worker_start(&worker, &peer->worker, err);
    if (rc == 0)
        peer->service = worker_service(peer->worker);
    return rc;
}

static int open_remote(struct peer *peer, const struct peer_config *config, struct error *err)
{
    peer->address = strdup(config->transport.address);
    peer->shortcut = shortcut_create();
    if (!peer->address || !peer->shortcut)
        return error_no_memory(err);
    int rc = pool_create(config->buffer_bytes, &peer->pool, err);
    if (rc == 0)
        rc = loop_start("warmfs-channel", &peer->loop, err);
    if (rc < 0)
        return rc;

    const struct channel_config channel = {.transport = config->transport,
                                           .loop = peer->loop,
                                           .pool = peer->pool,
                                           .changed = shortcut_follow,
                                           .owner = peer->shortcut};
    rc = channel_open(&channel, &peer->channel, err);
    if (rc == 0)
        peer->service = shortcut_service(peer->shortcut);
    return rc;
}

int peer_open(const struct peer_config *config, struct peer **out, struct error *err)
{
    struct peer *peer = calloc(1, sizeof *peer);

    if (!peer)
        return error_no_memory(err);
    int rc = config->transport.address ? open_remote(peer, config, err)
                                       : open_embedded(peer, config, err);
    if (rc < 0)
        peer_free(peer);
    else
        *out = peer;
    return rc;
}

void peer_stop(struct peer *peer)
{
    worker_stop(peer->worker);
    if (peer->channel)
        channel_stop(peer->channel);
}

void peer_free(struct peer *peer)
{
    worker_free(peer->worker);
    if (peer->channel)
        channel_free(peer->channel);
    if (peer->loop)
        loop_stop(peer->loop);
    shortcut_destroy(peer->shortcut);
    pool_destroy(peer->pool);
    free(peer->address);
    free(peer);
}

bool peer_is_embedded(const struct peer *peer)
{
    return peer->worker;
}

bool peer_is_up(struct peer *peer)
{
    return !peer->channel || channel_state(peer->channel).up;
}

struct peer_route peer_route(struct peer *peer)
{
    struct peer_route route = {"embedded", "embedded", "no --workers were given"};

    if (peer->channel) {
        struct channel_state state = channel_state(peer->channel);
        route.address = peer->address;
        route.transport = transport_names[state.kind];
        (void)snprintf(route.reason, sizeof route.reason, "%s", state.reason);
    }
    return route;
}

struct loop *peer_reply_loop(struct peer *peer)
{
    return peer->channel && channel_state(peer->channel).kind != TRANSPORT_SHM ? peer->loop : NULL;
}

unsigned peer_spare_listings(struct peer *peer)
{
    return peer->pool ? (unsigned)MIN(pool_bytes(peer->pool) / 4 / PAGE_BYTES, UINT_MAX) : UINT_MAX;
}

void peer_submit(struct peer *peer, struct call *call)
{
    service_submit(peer->service, call);
}

int peer_blame(const struct peer *peer, struct error *err)
{
    return peer->address ? error_wrap(err, "worker %s", peer->address) : err->code;
}

int peer_malformed(const struct peer *peer, struct error *err)
{
    error_set(err, -EIO, "its reply is malformed");
    return peer_blame(peer, err);
}

static void query_answered(struct call *call)
{
    struct asking *asking = CONTAINER_OF(call, struct asking, call);
    struct reader reply = reader_over(call->data, call->size);
    struct query *query = asking->query;

    if (call->error.code < 0) {
        query->error = call->error;
        peer_blame(asking->peer, &query->error);
    } else if (!answer_get(&reply, query)) {
        peer_malformed(asking->peer, &query->error);
    }
    lease_release(call->lease);
    writer_free(&asking->body);
    free(asking);
    query->done(query);
}

void peer_query(void *peer, struct query *query)
{
    struct asking *asking = calloc(1, sizeof *asking);

    if (asking)
        query_put(&asking->body, query);
    if (!asking || asking->body.failed) {
        if (asking)
            writer_free(&asking->body);
        free(asking);
        error_no_memory(&query->error);
        query->done(query);
        return;
    }
    /* An embedded worker passes on the under-store's pages, whatever their size. */
    size_t page_bytes = peer_is_embedded(peer) ? SIZE_MAX : PAGE_BYTES;
    bool is_stat = query->kind == QUERY_STAT;
    asking->peer = peer;
    asking->query = query;
    asking->call = (struct call){.op = is_stat ? OP_STAT : OP_LIST,
                                 .class = CALL_SLOW,
                                 .body = asking->body.data,
                                 .body_size = asking->body.size,
                                 .reply_limit = is_stat ? ANSWER_BYTES_MIN : page_bytes,
                                 .done = query_answered};
    peer_submit(peer, &asking->call);
}

static void let_go(struct awaited *awaited)
{
    if (--awaited->holders == 0) {
        writer_free(&awaited->reply);
        free(awaited);
    }
}

static void call_answered(struct call *call)
{
    struct awaited *awaited = CONTAINER_OF(call, struct awaited, call);

    put_bytes(&awaited->reply, call->data, call->size);
    if (awaited->reply.failed)
        error_no_memory(&call->error);
    lease_release(call->lease);
    latch_open(&awaited->answered);
    let_go(awaited);
}

int peer_call(struct peer *peer, enum op op, const struct writer *body, size_t reply_limit,
              int64_t timeout_ms, struct writer *reply, struct error *err)
{
    struct awaited *awaited = body->failed ? NULL : calloc(1, sizeof *awaited + body->size);
    int rc = 0;

    if (!awaited)
        return error_no_memory(err);
    if (body->size > 0)
        memcpy(awaited->body, body->data, body->size);
    awaited->holders = 2;
    awaited->answered = LATCH_INIT;
    awaited->call = (struct call){.op = (uint16_t)op,
                                  .body = awaited->body,
                                  .body_size = body->size,
                                  .reply_limit = reply_limit,
                                  .done = call_answered};
    peer_submit(peer, &awaited->call);
    if (!latch_wait_ms(&awaited->answered, timeout_ms)) {
        rc = error_set(err, -ETIMEDOUT, "no answer in %.1f s", (double)timeout_ms / 1000);
    } else if (awaited->call.error.code < 0) {
        *err = awaited->call.error;
        rc = err->code;
    } else {
        *reply = awaited->reply;
        awaited->reply = (struct writer){0};
    }
    let_go(awaited);
    return rc < 0 ? peer_blame(peer, err) : 0;
}

int peer_info(struct peer *peer, int64_t timeout_ms, struct info *out, struct error *err)
{
    struct writer reply = {0};

    int rc = peer_call(peer, OP_INFO, &(struct writer){0}, INFO_BYTES_MAX, timeout_ms, &reply, err);
    struct reader reader = reader_over(reply.data, reply.size);
    if (rc == 0 && !info_get(&reader, out))
        rc = peer_malformed(peer, err);
    writer_free(&reply);
    return rc;
}
