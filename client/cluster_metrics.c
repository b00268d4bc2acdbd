/* A cluster's collector. A peer's series last as long as it is a member. */
#include <stdlib.h>

#include "client/cluster_state.h"

/* Members beyond these, in order of name, are added up under one label. */
#define PEERS_NAMED_MAX 1024
#define OTHER_PEERS "others"

static void put_state(struct sheet *sheet, const char *name, struct peer *peer)
{
    static const struct metric up = {"warmfs_peer_up", METRIC_GAUGE,
                                     "Whether a worker can be asked."};
    static const struct metric info = {"warmfs_peer_info", METRIC_GAUGE,
                                       "How a worker is reached, or was last."};

    sheet_put_count(sheet, &up, LABELS("peer", name), peer_status(peer).is_up);
    sheet_put_count(sheet, &info, LABELS("peer", name, "transport", peer_route(peer).transport), 1);
}

/* Peers are held, so that no reader waits for the cluster's lock meanwhile. */
void cluster_collect(struct collector *collector, struct sheet *sheet)
{
    struct cluster *cluster = CONTAINER_OF(collector, struct cluster, collector);
    struct peer **peers = calloc(MEMBERS_MAX, sizeof(struct peer *));
    size_t count = peers ? cluster_peers(cluster, 0, peers, MEMBERS_MAX) : 0;

    sheet->failed |= !peers;
    for (size_t i = 0; i < count; i++) {
        const char *name = i < PEERS_NAMED_MAX ? peer_member(peers[i])->name : OTHER_PEERS;

        if (i < PEERS_NAMED_MAX)
            put_state(sheet, name, peers[i]);
        traffic_put_peer(sheet, name, peer_traffic(peers[i]));
        peer_let_go(peers[i]);
    }
    free(peers);
    traffic_put_cluster(sheet, &cluster->traffic);
}

struct cluster_traffic *cluster_traffic(struct cluster *cluster)
{
    return &cluster->traffic;
}
