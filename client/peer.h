/*
 * One worker as a cluster sees it: in this process, or behind a channel. It is up once it has said
 * who it is. Any thread, unless a function says otherwise.
 */
#pragma once

#include "client/local_arenas.h"
#include "client/members.h"
#include "client/traffic.h"
#include "transport/channel.h"
#include "transport/messages.h"
#include "worker/worker.h"

struct peer;

struct peer_config {
    struct channel_config channel; /* without its address, `changed` and `owner` */
    struct worker *own;            /* this process's, which the member may prove to be; or NULL */
    struct service *own_service;   /* by which that one is called */
    void (*changed)(void *owner);  /* its status has; called with no lock held */
    void *owner;
};

struct peer_status {
    bool is_up;
    bool has_been_tried; /* its first attempt has ended, either way */
    bool refuses_key;    /* it has, and has not been up since */
    bool is_near;        /* in this process or on this host */
    struct identity identity;
};

/* How it is reached, for people. */
struct peer_route {
    const char *transport; /* "embedded", or one of transport_names */
    char reason[512];
    struct error trouble; /* why it is not up */
};

/* Begins to connect. Not on a channel's loop. */
int peer_start(const struct peer_config *config, const struct member *member, struct peer **out,
               struct error *err);

/* For a service in this process, which outlives it. `reason` is a constant. NULL if out of memory.
 */
struct peer *peer_embed(const struct member *member, struct service *service,
                        struct identity identity, const char *reason);

/* Ends what is in flight on its channel. Not on a channel's loop. */
void peer_stop(struct peer *peer);

/* After peer_stop(), once it is not held. Not on a channel's loop. NULL is allowed. */
void peer_free(struct peer *peer);

/* It is held for each call, until the release of that call's lease. Returns `peer`. */
struct peer *peer_hold(struct peer *peer);
void peer_let_go(struct peer *peer); /* NULL is allowed */
bool peer_is_held(const struct peer *peer);

const struct member *peer_member(const struct peer *peer);
bool peer_is_embedded(const struct peer *peer);
struct peer_status peer_status(struct peer *peer);
struct peer_route peer_route(struct peer *peer);
struct peer_traffic *peer_traffic(struct peer *peer);

/* How many it takes at once, as of when it was last up. */
uint32_t peer_background_calls(struct peer *peer);

/* Makes a call that does nothing, if it is up and has none such under way, so that silence shows.
 */
void peer_nudge(struct peer *peer);

/* False unless it shares its memory over shm. */
bool peer_lend_arena(struct peer *peer, struct arena_loan *out);

/* Only if it has been seen to be up. */
void peer_submit(struct peer *peer, struct call *call);

/* Names the worker in an error, unless it is this process's. */
int peer_blame(const struct peer *peer, struct error *err);

/* For a reply that its decoder refused. Returns -EIO. */
int peer_malformed(const struct peer *peer, struct error *err);
