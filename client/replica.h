/* A worker's relay over a cluster. It asks only workers that rank before its own, so none can wait
 * for another in a circle. */
#pragma once

#include "client/cluster.h"

struct replica_relay {
    struct relay relay;
    struct cluster *cluster;
};

/* Gives it to the cluster's own worker. */
void replica_relay_start(struct replica_relay *relay, struct cluster *cluster);
