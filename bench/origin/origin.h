/* A simulated cloud: serves a dataset over HTTP on loopback, as slowly as an object store would. */
#pragma once

#include "base/options.h"
#include "bench/origin/reply.h"

/* Beyond this many at once, a new connection is closed unanswered. */
#define ORIGIN_CONNECTIONS_MAX 2048

struct origin_pace {
    int64_t delay_ms;  /* from a request to the first byte of its reply */
    uint64_t mb_per_s; /* of each connection; 0 is no limit */
};

/* Over struct origin_pace. */
extern const struct option_spec origin_pace_options[];

/* Each is counted before the client can see its effect. */
struct origin_counters {
    uint64_t connections;
    uint64_t requests[ORIGIN_KINDS];
    uint64_t bytes;  /* of file content */
    uint64_t broken; /* requests that a fault has met */
};

enum origin_fault {
    ORIGIN_WELL,
    ORIGIN_REFUSES,     /* it does not listen, and drops a connection that asks for more */
    ORIGIN_UNAVAILABLE, /* every answer is 503 */
    ORIGIN_CUTS,        /* every body ends half-way, with its connection */
    ORIGIN_STALLS,      /* it sends nothing, even in the middle of a body */
};

struct origin;

/* `dataset` must outlive the origin. */
int origin_start(const struct dataset *dataset, struct origin_pace pace, struct origin **out,
                 struct error *err);

/* Cuts every connection and frees the origin. NULL is allowed. */
void origin_stop(struct origin *origin);

/* "http://127.0.0.1:PORT/" */
const char *origin_url(const struct origin *origin);

/* Holds until the next call. One thread at a time. */
int origin_break(struct origin *origin, enum origin_fault fault, struct error *err);

struct origin_counters origin_counters(const struct origin *origin);
