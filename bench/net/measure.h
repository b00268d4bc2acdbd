/* Measures one point on one node. */
#pragma once

#include "bench/net/rig.h"

struct measurement {
    struct rig_config rig;
    const char *name;
    json_t *keys; /* further ones for its phase; borrowed */

    bool has_failed;
    struct error unsupported; /* why it has no phase, if the devices cannot do as it asks */
};

/* Meets the other nodes once. A link that fails is an error of the phase, and not of this. */
int measure_point(struct measurement *measurement, struct trial *trial, struct error *err);

/* Of a phase: its keys that add up across nodes, and those that follow from them. */
extern const char *const measure_sums[];
void measure_derive(json_t *phase);
