/*
 * Where a call's time went. The worker tells its own parts as durations, and the channel takes the
 * rest of the round trip for the network's, so no clock is compared with another host's.
 */
#pragma once

#include "base/provenance.h"

enum time_part {
    PART_NETWORK, /* also what was lost on a worker that did not answer */
    PART_QUEUE,   /* in the worker, for a turn, for room or for a transfer */
    PART_SERVICE, /* the worker's own work, and its disk's */
    PART_ORIGIN,  /* for bytes or names from the origin, or from another worker */
    TIME_PARTS,
};

extern const char *const time_part_names[TIME_PARTS];

/* A hit that takes no channel is not timed, and leaves every part 0. */
struct account {
    int64_t ns[TIME_PARTS];
    enum provenance from; /* of a read's bytes */
};

/* For a worker: service is what the other parts leave of `total_ns`. */
void account_close(struct account *account, int64_t total_ns);

/* For a channel: adds a round trip, with as much of what the worker has told as fits in it. */
void account_add_trip(struct account *account, const struct account *told, int64_t trip_ns);

static inline void account_add(struct account *sum, const struct account *more)
{
    for (int part = 0; part < TIME_PARTS; part++)
        sum->ns[part] += more->ns[part];
    sum->from = MAX(sum->from, more->from);
}

static inline int64_t account_total_ns(const struct account *account)
{
    return account->ns[PART_NETWORK] + account->ns[PART_QUEUE] + account->ns[PART_SERVICE] +
           account->ns[PART_ORIGIN];
}
