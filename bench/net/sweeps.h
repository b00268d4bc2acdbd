/* What `fsbench net` is asked to measure, and the points that follow from it. No I/O. */
#pragma once

#include <jansson.h>

#include "transport/transport.h"

#define NET_VALUES_MAX 32
#define NET_MESSAGE_BYTES_MAX (8 * MIB)
#define NET_QUEUE_PAIRS_MAX 32
#define NET_DEPTH_MAX 1024 /* a stream's credits */
#define NET_THREADS_MAX 64

/* In the order of a run. Links come first, so that a bad one is named before it spoils the rest. */
enum sweep {
    SWEEP_PAIRS,
    SWEEP_MANY,
    SWEEP_TRANSPORT,
    SWEEP_SIZE,
    SWEEP_LATENCY,
    SWEEP_DEPTH,
    SWEEP_QUEUE_PAIRS,
    SWEEP_DELIVERY,
    SWEEP_POLLING,
    SWEEP_REGISTRATION,
    SWEEP_INLINE,
    SWEEP_PAGING,
    SWEEP_TOS,
    SWEEP_LOAD,
    SWEEPS,
};

struct sweep_info {
    const char *name, *x_label, *title;
    bool is_rdma_only;
    bool is_probe; /* small messages, one at a time: it is about latency */
};

extern const struct sweep_info sweep_infos[SWEEPS];

struct values {
    uint64_t items[NET_VALUES_MAX]; /* ascending */
    size_t count;
};

struct net_settings {
    struct {
        const char *sweeps, *transports, *sizes, *depths, *queue_pairs, *inlines, *classes;
    } given;
    uint64_t message_bytes, probe_bytes, depth, threads, buffer_bytes, port;
    int64_t duration_ms, warmup_ms, silence_ms;
    bool verify, background;
    struct rdma_settings rdma;

    /* What net_settings_resolve() makes of `given`. */
    unsigned sweeps, kinds; /* a bit for each; `kinds` is 0 for all that work */
    struct values sizes, depths, queue_pairs, inlines, classes;
};

/* Over struct net_settings, less its `rdma`. */
extern const struct option_spec net_options[];

/* A failure is one of usage. */
int net_settings_resolve(struct net_settings *settings, struct error *err);

json_t *net_settings_describe(const struct net_settings *settings);

struct point {
    enum sweep sweep;
    char label[24];  /* of its value */
    int64_t x;       /* negative if the label is all that there is */
    char flag[40];   /* what makes warmfs do as this point does, if anything */
    bool is_control; /* the one that the sweep's flags must beat */

    enum transport_kind kind;
    uint64_t message_bytes;
    unsigned depth;       /* messages under way from each worker */
    unsigned queue_pairs; /* to each, exactly; 0 for those of one mount */
    bool is_loaded;
    struct rdma_settings rdma;
};

struct points {
    struct point items[NET_VALUES_MAX + 1];
    size_t count;
};

/* The point that a sweep varies. */
struct point sweep_base(const struct net_settings *settings, enum sweep sweep,
                        enum transport_kind kind);

/* `usual_queue_pairs` is how many a mount gets. Pairs and many-to-one have no points here. */
void sweep_points(const struct net_settings *settings, enum sweep sweep, enum transport_kind kind,
                  unsigned usual_queue_pairs, struct points *out);

/* Most sweeps have such a point, and the differences between them are noise. */
bool point_is_unvaried(const struct net_settings *settings, const struct point *point);
