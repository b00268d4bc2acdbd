#include "client/traffic.h"

void traffic_end(struct cluster_traffic *cluster, struct peer_traffic *peer,
                 struct request_outcome outcome)
{
    unsigned index = metrics_shard();
    struct peer_shard *shard = &peer->shards[index];

    for (int part = 0; part < TIME_PARTS; part++) {
        int64_t ns = outcome.account->ns[part];

        if (ns > 0) {
            tally(&shard->part_ns[part], (uint64_t)ns);
            timing_add(&cluster->shards[index].parts[part], ns);
        }
    }
    tally(outcome.has_failed ? &shard->errors : &shard->bytes,
          outcome.has_failed ? 1 : outcome.bytes);
    tally(&shard->ended, 1);
}

/* A request may end on another thread than it began on, so shards are added up first. */
static struct peer_shard add_up(const struct peer_traffic *peer)
{
    struct peer_shard sum = {0};

    for (const struct peer_shard *at = peer->shards; at < peer->shards + METRICS_SHARDS; at++) {
        sum.ended += at->ended;
        sum.errors += at->errors;
        sum.bytes += at->bytes;
        for (int part = 0; part < TIME_PARTS; part++)
            sum.part_ns[part] += at->part_ns[part];
    }
    for (const struct peer_shard *at = peer->shards; at < peer->shards + METRICS_SHARDS; at++)
        sum.begun += at->begun;
    return sum;
}

void traffic_put_peer(struct sheet *sheet, const char *name, const struct peer_traffic *peer)
{
    static const struct metric requests = {"warmfs_peer_requests_total", METRIC_COUNTER,
                                           "Reads, stats and lists that have ended at a worker."};
    static const struct metric errors = {"warmfs_peer_errors_total", METRIC_COUNTER,
                                         "Requests that a worker failed, or was lost with."};
    static const struct metric bytes = {"warmfs_peer_bytes_total", METRIC_COUNTER,
                                        "Bytes of files from a worker."};
    static const struct metric seconds = {"warmfs_peer_request_seconds_total", METRIC_COUNTER,
                                          "The time of requests to a worker, split."};
    static const struct metric in_flight = {"warmfs_peer_requests_in_flight", METRIC_GAUGE,
                                            "Requests that a worker has still to answer."};
    static const struct metric losses = {"warmfs_peer_losses_total", METRIC_COUNTER,
                                         "Times that a worker went down."};
    static const struct metric mismatches = {"warmfs_peer_mismatches_total", METRIC_COUNTER,
                                             "Replies that did not match their checksums."};
    const char *const *labels = LABELS("peer", name);
    const struct peer_shard sum = add_up(peer);

    sheet_put_count(sheet, &requests, labels, sum.ended);
    sheet_put_count(sheet, &errors, labels, sum.errors);
    sheet_put_count(sheet, &bytes, labels, sum.bytes);
    sheet_put_count(sheet, &in_flight, labels, sum.begun > sum.ended ? sum.begun - sum.ended : 0);
    sheet_put_count(sheet, &losses, labels, peer->losses);
    sheet_put_count(sheet, &mismatches, labels, peer->mismatches);
    for (int part = 0; part < TIME_PARTS; part++)
        sheet_put_ns(sheet, &seconds, LABELS("peer", name, "part", time_part_names[part]),
                     sum.part_ns[part]);
}

void traffic_put_cluster(struct sheet *sheet, const struct cluster_traffic *cluster)
{
    static const struct metric parts = {"warmfs_peer_part_seconds", METRIC_HISTOGRAM,
                                        "Each part of a request's time, where it has one."};

    for (const struct cluster_shard *at = cluster->shards; at < cluster->shards + METRICS_SHARDS;
         at++) {
        tier_counts_put(sheet, &at->tiers);
        for (int part = 0; part < TIME_PARTS; part++)
            sheet_put_timing(sheet, &parts, LABELS("part", time_part_names[part]),
                             &at->parts[part]);
    }
}
