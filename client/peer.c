#include "client/peer.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/failures.h"
#include "base/log.h"
#include "client/shortcut.h"

struct peer {
    struct peer_config config;
    struct member member;
    _Atomic unsigned holds;
    struct service *_Atomic embedded; /* once it is known to be in this process */
    const char *embedded_reason;
    struct channel *channel; /* NULL if it was embedded from the start, or has no address */
    struct shortcut *shortcut;
    struct call nudge;
    _Atomic bool is_nudging;

    /* The channel's loop owns these. */
    struct channel *calling; /* `channel`, which is set only once it has started */
    struct call question;
    bool is_asking;
    int logged_code;

    pthread_mutex_t lock; /* over the rest */
    struct peer_status status;
    struct error trouble;

    struct peer_traffic traffic;
};

static void publish(struct peer *peer, struct peer_status status, const struct error *trouble)
{
    pthread_mutex_lock(&peer->lock);
    const struct peer_status old = peer->status;
    peer->status = status;
    if (trouble)
        peer->trouble = *trouble;
    pthread_mutex_unlock(&peer->lock);
    if (status.is_up || old.is_up || status.refuses_key != old.refuses_key || !old.has_been_tried)
        peer->config.changed(peer->config.owner);
}

/* The channel logs a loss. This logs what else keeps a worker out of use, once for each cause. */
static void go_down(struct peer *peer, const struct error *trouble)
{
    struct peer_status status = peer_status(peer);
    bool is_refusal = trouble->code == -EACCES || trouble->code == -ENOSYS;

    if (trouble->code != -ECANCELED && trouble->code != peer->logged_code &&
        (is_refusal || !status.has_been_tried))
        log_write(status.has_been_tried ? LOG_LEVEL_WARN : LOG_LEVEL_DEBUG, "worker %s: %s",
                  peer->member.name, trouble->text);
    if (trouble->code < 0 && trouble->code != -ECANCELED) {
        peer->traffic.losses += status.is_up;
        failures_note(&(struct failure){.op = status.is_up ? "link" : "connect",
                                        .path = peer->member.name,
                                        .code = trouble->code,
                                        .cause = trouble->text});
    }
    peer->logged_code = trouble->code;
    status.is_up = false;
    status.has_been_tried = true;
    status.refuses_key |= trouble->code == -EACCES;
    publish(peer, status, trouble);
}

static void go_up(struct peer *peer, const struct identity *identity, enum transport_kind kind)
{
    struct worker *own = peer->config.own;

    if (own && identity->instance == worker_identity(own).instance)
        peer->embedded = peer->config.own_service;
    peer->logged_code = 0;
    publish(peer,
            (struct peer_status){.is_up = true,
                                 .has_been_tried = true,
                                 .is_near = peer->embedded || kind == TRANSPORT_SHM,
                                 .identity = *identity},
            NULL);
    log_debug("worker %s is in use", peer->member.name);
}

static void ask_who(struct peer *peer);

static void on_identity(struct call *call)
{
    struct peer *peer = CONTAINER_OF(call, struct peer, question);
    struct reader reply = reader_over(call->data, call->size);
    struct channel_state state = channel_state(peer->calling);
    struct identity identity;

    peer->is_asking = false;
    if (call->error.code == 0 && !identity_get(&reply, &identity))
        error_set(&call->error, -EIO, "it does not say who it is");
    lease_release(call->lease);
    if (call->error.code == 0 && state.up)
        go_up(peer, &identity, state.kind);
    else if (call->error.code == -ENOTCONN && state.up)
        ask_who(peer);
    else if (state.up)
        go_down(peer, &call->error);
}

static void ask_who(struct peer *peer)
{
    peer->is_asking = true;
    peer->question =
        (struct call){.op = OP_IDENTIFY, .reply_limit = IDENTITY_BYTES_MAX, .done = on_identity};
    service_submit(channel_service(peer->calling), &peer->question);
}

static void on_change(void *owner, struct channel *channel)
{
    struct peer *peer = owner;
    struct channel_state state = channel_state(channel);

    peer->calling = channel;
    shortcut_follow(peer->shortcut, channel);
    if (peer->embedded)
        return;
    if (!state.up)
        go_down(peer, &state.trouble);
    else if (!peer->is_asking)
        ask_who(peer);
}

static struct peer *create(const struct member *member)
{
    struct peer *peer = calloc(1, sizeof *peer);

    if (peer) {
        peer->member = *member;
        peer->embedded_reason = "it is this process";
        pthread_mutex_init(&peer->lock, NULL);
    }
    return peer;
}

static int connect_to(struct peer *peer, struct error *err)
{
    struct channel_config channel = peer->config.channel;

    if (peer->member.addresses.count == 0) {
        error_set(&peer->trouble, -EHOSTUNREACH, "cannot find the host; check its name");
        peer->status.has_been_tried = true;
        return 0;
    }
    error_set(&peer->trouble, -ENOTCONN, "it has not answered yet");
    peer->shortcut = shortcut_create();
    if (!peer->shortcut)
        return error_no_memory(err);
    channel.transport.address = peer->member.name;
    channel.changed = on_change;
    channel.owner = peer;
    return channel_start(&channel, &peer->member.addresses, &peer->channel, err);
}

int peer_start(const struct peer_config *config, const struct member *member, struct peer **out,
               struct error *err)
{
    struct peer *peer = create(member);

    if (!peer)
        return error_no_memory(err);
    peer->config = *config;
    int rc = connect_to(peer, err);
    if (rc < 0)
        peer_free(peer);
    else
        *out = peer;
    return rc;
}

struct peer *peer_embed(const struct member *member, struct service *service,
                        struct identity identity, const char *reason)
{
    struct peer *peer = create(member);

    if (peer) {
        peer->embedded = service;
        peer->embedded_reason = reason;
        peer->status = (struct peer_status){
            .is_up = true, .has_been_tried = true, .is_near = true, .identity = identity};
    }
    return peer;
}

void peer_stop(struct peer *peer)
{
    if (peer->channel)
        channel_stop(peer->channel);
}

void peer_free(struct peer *peer)
{
    if (!peer)
        return;
    if (peer->channel)
        channel_free(peer->channel);
    shortcut_destroy(peer->shortcut);
    pthread_mutex_destroy(&peer->lock);
    free(peer);
}

struct peer *peer_hold(struct peer *peer)
{
    peer->holds++;
    return peer;
}

void peer_let_go(struct peer *peer)
{
    if (peer)
        peer->holds--;
}

bool peer_is_held(const struct peer *peer)
{
    return peer->holds > 0;
}

const struct member *peer_member(const struct peer *peer)
{
    return &peer->member;
}

bool peer_is_embedded(const struct peer *peer)
{
    return peer->embedded;
}

struct peer_status peer_status(struct peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    struct peer_status status = peer->status;
    pthread_mutex_unlock(&peer->lock);
    return status;
}

struct peer_route peer_route(struct peer *peer)
{
    struct peer_route route = {transport_names[TRANSPORT_TCP]};

    if (peer->embedded) {
        route.transport = "embedded";
        (void)snprintf(route.reason, sizeof route.reason, "%s", peer->embedded_reason);
    } else if (peer->channel) {
        struct channel_state state = channel_state(peer->channel);
        route.transport = transport_names[state.kind];
        (void)snprintf(route.reason, sizeof route.reason, "%s", state.reason);
    }
    pthread_mutex_lock(&peer->lock);
    if (!peer->status.is_up)
        route.trouble = peer->trouble;
    pthread_mutex_unlock(&peer->lock);
    return route;
}

uint32_t peer_background_calls(struct peer *peer)
{
    return peer->embedded || !peer->channel ? UINT32_MAX
                                            : channel_state(peer->channel).background_calls;
}

struct peer_traffic *peer_traffic(struct peer *peer)
{
    return &peer->traffic;
}

static void on_nudged(struct call *call)
{
    lease_release(call->lease);
    CONTAINER_OF(call, struct peer, nudge)->is_nudging = false;
}

void peer_nudge(struct peer *peer)
{
    if (peer->embedded || !peer_status(peer).is_up || atomic_exchange(&peer->is_nudging, true))
        return;
    peer->nudge =
        (struct call){.op = OP_IDENTIFY, .reply_limit = IDENTITY_BYTES_MAX, .done = on_nudged};
    peer_submit(peer, &peer->nudge);
}

bool peer_lend_arena(struct peer *peer, struct arena_loan *out)
{
    return peer->shortcut && shortcut_lend_arena(peer->shortcut, out);
}

void peer_submit(struct peer *peer, struct call *call)
{
    struct service *embedded = peer->embedded;

    service_submit(embedded ? embedded : shortcut_service(peer->shortcut), call);
}

int peer_blame(const struct peer *peer, struct error *err)
{
    return peer->embedded ? err->code : error_wrap(err, "worker %s", peer->member.name);
}

int peer_malformed(const struct peer *peer, struct error *err)
{
    error_set(err, -EIO, "its reply is malformed");
    return peer_blame(peer, err);
}
