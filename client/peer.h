/* A client's worker: one in this process, or one behind a channel. Any thread. */
#pragma once

#include "transport/channel.h"
#include "transport/messages.h"
#include "ufs/source.h"

struct peer;

struct peer_config {
    struct transport_config transport; /* with a NULL address, the worker is embedded */
    uint64_t buffer_bytes;             /* of a channel */
    const struct sources *sources;     /* of an embedded worker; outlives the peer */
    uint64_t cache_bytes;              /* of an embedded worker */
    uint64_t reserve_bytes;            /* of an embedded worker */
};

/* How the worker is reached just now. */
struct peer_route {
    const char *address;   /* "embedded" if it is; lasts as long as the peer */
    const char *transport; /* "embedded", or one of transport_names */
    char reason[512];
};

int peer_open(const struct peer_config *config, struct peer **out, struct error *err);

/* Ends what is in flight. From now on every call is answered at once, mostly with an error. */
void peer_stop(struct peer *peer);

/* After peer_stop(), once every lease is released. */
void peer_free(struct peer *peer);

bool peer_is_embedded(const struct peer *peer);
bool peer_is_up(struct peer *peer);
struct peer_route peer_route(struct peer *peer);

/* The loop through which every read passes, or NULL if cached ones are answered on the spot. */
struct loop *peer_reply_loop(struct peer *peer);

/* How many listings may be under way for nobody, without holding up those who wait. */
unsigned peer_spare_listings(struct peer *peer);

void peer_submit(struct peer *peer, struct call *call);

/* Names the worker in the error of a call that failed. */
int peer_blame(const struct peer *peer, struct error *err);

/* Asks a query, as a catalog's upstream. Never waits. */
void peer_query(void *peer, struct query *query);

/* Makes a call and waits for it, or for `timeout_ms`. `reply` starts zeroed and needs freeing. */
int peer_call(struct peer *peer, enum op op, const struct writer *body, size_t reply_limit,
              int64_t timeout_ms, struct writer *reply, struct error *err);

int peer_info(struct peer *peer, int64_t timeout_ms, struct info *out, struct error *err);

/* For a reply that its decoder refused. Returns -EIO. */
int peer_malformed(const struct peer *peer, struct error *err);
