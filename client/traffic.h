/*
 * Counts of the requests that go to workers. Every read passes here, so each thread counts in a
 * shard of its own, and nothing reads the clock. All starts zeroed. Any thread.
 */
#pragma once

#include "base/metrics.h"
#include "transport/account.h"

/* So that shards share no cache line, wherever they lie. */
#define SHARD_GAP_BYTES 64

struct peer_traffic {
    struct peer_shard {
        _Atomic uint64_t begun, ended, errors, bytes;
        _Atomic uint64_t part_ns[TIME_PARTS];
        char gap[SHARD_GAP_BYTES];
    } shards[METRICS_SHARDS];
    _Atomic uint64_t losses, mismatches;
};

/* What outlasts any one peer. */
struct cluster_traffic {
    struct cluster_shard {
        struct tier_counts tiers;
        struct timing parts[TIME_PARTS];
        char gap[SHARD_GAP_BYTES];
    } shards[METRICS_SHARDS];
};

struct request_outcome {
    const struct account *account;
    uint64_t bytes;
    bool has_failed;
};

static inline void traffic_begin(struct peer_traffic *peer)
{
    tally(&peer->shards[metrics_shard()].begun, 1);
}

void traffic_end(struct cluster_traffic *cluster, struct peer_traffic *peer,
                 struct request_outcome outcome);

void traffic_put_peer(struct sheet *sheet, const char *name, const struct peer_traffic *peer);
void traffic_put_cluster(struct sheet *sheet, const struct cluster_traffic *cluster);
