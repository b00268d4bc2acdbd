/* One reader's channels to the testbeds of one point, set up as a mount's are. */
#pragma once

#include "bench/net/peers.h"

/* The peers that a node reads from: `count` of them from `first`, round the end if need be. */
struct span_of_peers {
    unsigned first, count;
};

struct rig_config {
    const struct net_settings *settings;
    const struct point *point;
    struct peers *peers;
    struct span_of_peers from;
    struct testbed_ticket ticket;
    struct pool *pool; /* another rig's, since an ordinary user's memlock holds only one; or NULL */
};

/* One channel. A peer has several if it is to have more queue pairs than a mount can. */
struct leg {
    struct channel *channel;
    struct rdma_settings rdma;
    _Atomic bool has_broken; /* a channel mends itself, which would only show as a poor figure */
};

struct route {
    const struct peer *peer;
    unsigned thread;
    unsigned queue_pairs;
    unsigned leg_count;
    struct leg *legs[NET_QUEUE_PAIRS_MAX];
};

struct rig {
    struct rig_config config;
    uint8_t *pattern; /* what the testbeds hold */
    struct pool *pool;
    struct rdma_evidence evidence;
    unsigned thread_count;
    struct loop *loops[NET_THREADS_MAX];
    unsigned route_count;
    struct route routes[];
};

/* So far. The far ends' are added up, but `on_demand` is 0 unless all of them page on demand. */
struct rig_usage {
    struct testbed_usage reader, workers;
};

/* What `config` points to outlives the rig. */
int rig_open(const struct rig_config *config, struct rig **out, struct error *err);

/* Fails the calls under way, and all later ones. */
void rig_halt(struct rig *rig);

/* The testbeds stay open, for other nodes may be using them. NULL is allowed. */
void rig_close(struct rig *rig);

/* Fails too if a connection has been lost since the start. */
int rig_read_usage(struct rig *rig, struct rig_usage *out, struct error *err);
