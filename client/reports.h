/* Asks workers how they are, all at once. Both block until each has answered or been lost. */
#pragma once

#include "client/cluster.h"

struct worker_report {
    char address[MEMBER_NAME_LENGTH_MAX + 1];
    struct peer_route route; /* if its `trouble` is an error, there is no more */
    uint64_t id;
    struct info info;
};

/* Up to `room` members from the `first`, in order of name. Returns how many, or an error. */
int reports_gather(struct cluster *cluster, size_t first, struct worker_report *out, size_t room,
                   struct error *err);

/* The sum of one counter over the workers that are up. */
uint64_t reports_add_up(struct cluster *cluster, const char *counter);
