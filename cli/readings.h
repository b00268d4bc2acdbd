/* What `warmfs top` knows of an interval: the difference between two readings of a process. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define ACTIVITY_NAME_MAX 127

/* Borrows its answers. */
struct reading {
    const json_t *metrics; /* inquiry_metrics()'s */
    /* Of a mount, whose workers keep the counts of the cache and the origin. */
    const json_t *counters; /* CONTROL_COUNTERS's, or NULL */
    double counters_time_s; /* when those came, on any steady clock */
    double counters_late_s; /* how long the question for them has gone unanswered, or 0 */
};

/*
 * Below, a count is for each second of the interval, and a `load` is seconds spent in each second,
 * which is the mean number of requests in that state. The rest is as at the end of the interval.
 * Each kind of row starts with its name, which is escaped.
 */

struct op_activity {
    char name[ACTIVITY_NAME_MAX + 1];
    double requests, errors, bytes, load;
    double p50_s, p95_s, p99_s;
    double errors_ever;
};

struct tier_activity {
    char name[ACTIVITY_NAME_MAX + 1];
    double hits, bytes;
};

struct wait_activity {
    char name[ACTIVITY_NAME_MAX + 1];
    double waits, load;
};

struct pool_activity {
    char name[ACTIVITY_NAME_MAX + 1];
    double used_bytes, limit_bytes;
};

struct port_activity {
    char name[ACTIVITY_NAME_MAX + 1]; /* "mlx5_0/1" */
    double up;
    double link_bytes, sent_bytes, received_bytes, errors, retransmits;
    double celsius; /* 0 if the driver does not show it */
};

/* The loads into which requests to workers divide. */
struct split {
    double network, queue, service, origin;
};

/* A cache, and the origin behind it. */
struct supply {
    double capacity_bytes, used_bytes, evictions, filled_bytes, refilled_bytes;
    double requests, retries, throttled, denied, errors, bytes, sent_bytes, in_flight;
    double first_bytes, first_byte_load;
};

struct worker_activity {
    char name[ACTIVITY_NAME_MAX + 1];
    char transport[16];
    char trouble[256]; /* why it is down, if that is known */
    bool is_silent;    /* it is down for want of an answer, and not for a refusal */
    double up, losses;
    double requests, errors, bytes, in_flight;
    struct split split;
};

#define ROWS(type)    \
    struct {          \
        type *items;  \
        size_t count; \
    }

struct activity {
    bool is_worker;
    char version[ACTIVITY_NAME_MAX + 1];
    double seconds, start_time_s;
    double cpu_load, processors, resident_bytes;
    double in_flight, oldest_s, files_being_read, files_being_written;
    double fallback_reads, fallback_bytes;
    double rdma_connections;
    double counters_late_s;
    double own_origin_in_flight;    /* this process's part of the supply's */
    double former_origin_in_flight; /* the same, at the start of the interval */
    struct split own_split;         /* of a worker: the calls that it serves */
    struct supply supply;           /* of a mount: its own, and its workers' for all their mounts */

    ROWS(struct op_activity) ops; /* the busiest first, less those that commands use to ask */
    ROWS(struct tier_activity) tiers;
    ROWS(struct wait_activity) waits;
    ROWS(struct pool_activity) pools;
    ROWS(struct port_activity) ports;
    ROWS(struct worker_activity) workers; /* those that are down first, and then the busiest */
};

/* False if they are of two processes, one having taken the other's place. */
bool readings_are_of_one_process(const struct reading *before, const struct reading *after);

/* `activity` needs freeing on failure too. */
int activity_between(const struct reading *before, const struct reading *after,
                     struct activity *activity, struct error *err);
void activity_free(struct activity *activity);

static inline double split_total(const struct split *split)
{
    return split->network + split->queue + split->service + split->origin;
}

/* 0 if there is no `whole`. */
static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* Of the link's rate, in its busier direction. */
static inline double port_use(const struct port_activity *port)
{
    return ratio(MAX(port->sent_bytes, port->received_bytes), port->link_bytes);
}
