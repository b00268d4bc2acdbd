/* The workers that are up, in the form that placement takes. Its owner keeps threads apart. */
#pragma once

#include "client/cluster.h"
#include "client/placement.h"

struct lineup {
    struct contender *contenders;
    struct lined_up {
        struct peer *peer;
        struct peer_status status;
    } * workers; /* in the same order */
    struct census census;
    bool has_warned;
};

/* With room for `count` members. */
int lineup_init(struct lineup *lineup, size_t count, struct error *err);
void lineup_free(struct lineup *lineup);

/* A worker that has several names counts once. */
void lineup_draw(struct lineup *lineup, struct peer *const *members, size_t count);

/* As cluster_choose(). `seed` is this process's. */
struct choice lineup_choose(const struct lineup *lineup, uint64_t key, unsigned replicas,
                            double after, uint64_t seed);
