/*
 * Carries one job's orders to a fixed cast of workers: those that were up when it was drawn. Items
 * are packed into calls, and each worker has a bounded number of those under way. Nothing is
 * repeated or sent elsewhere. One thread uses it, and hears every outcome from within its own
 * calls.
 */
#pragma once

#include "client/cluster.h"
#include "client/inbox.h"
#include "client/placement.h"
#include "transport/orders.h"

struct depot {
    struct peer *peer; /* held */
    uint64_t instance;
    uint64_t stamp; /* of its room when the cast was drawn */
    struct room room;

    /* The job's own, and zeroed when the cast is drawn. */
    uint64_t wanted_bytes, resident_bytes, pinned_bytes; /* as its room is counted */
    uint64_t missing_bytes, spare_bytes;                 /* as files are */
    bool lacks[SOURCES_MAX];
    bool has_failed;

    unsigned calls, calls_max;
    struct consignment *open;
};

/* What the job needs to know again when the outcome comes. */
struct docket {
    uint64_t number;
    uint64_t ino;
    uint32_t size;
    uint32_t source;
};

/* An error names its worker. -ENOTCONN means that the worker is lost. */
typedef void courier_heard(void *owner, struct depot *depot, const struct docket *docket,
                           const struct outcome *outcome);

struct courier {
    struct cluster *cluster;
    struct depot *depots;
    struct contender *contenders; /* in the same order */
    size_t count;
    uint64_t generation;
    bool is_outdated;

    enum op op;
    struct order_head head;
    courier_heard *heard;
    void *owner;
    unsigned calls, calls_max;

    struct inbox answered;
};

void courier_init(struct courier *courier, struct cluster *cluster);

/* Lets the workers go. Between passes. */
void courier_clear(struct courier *courier);

/* Draws the cast anew, which may be empty, and asks each worker for its room. Between passes. */
int courier_draw(struct courier *courier, struct error *err);

int courier_ask_rooms(struct courier *courier, struct error *err);

/* Whether a worker has come, gone or restarted since. */
bool courier_is_outdated(struct courier *courier);

/* The first in rank of those that do not lack the source. Returns how many, up to `wanted`. */
size_t courier_rank(const struct courier *courier, const struct block_id *block, uint32_t source,
                    struct depot **out, size_t wanted);

/* Begins a pass. For UNPIN_OLDER, each worker's mark is its `stamp`. */
void courier_begin(struct courier *courier, enum op op, const struct order_head *head,
                   courier_heard *heard, void *owner);

/* Blocks while that worker has all the calls that it may. `item` is a range, a place or empty. */
void courier_add(struct courier *courier, struct depot *depot, const struct docket *docket,
                 const struct writer *item);

/* Sends what has been added, and hears outcomes for up to `ms`. */
void courier_idle(struct courier *courier, int64_t ms);

/* Ends a pass, once every call is answered. Items not yet sent are sent, or else forgotten. */
void courier_end(struct courier *courier, bool sends_rest);
