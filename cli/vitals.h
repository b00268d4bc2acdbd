/* The metrics of a mount's or a worker's process as a whole. */
#pragma once

#include "base/metrics.h"
#include "cli/settings.h"

/* Starts zeroed. */
struct vitals {
    struct collector collector;
    const char *role;
    uint64_t restarts;
    int64_t started_ns;
    _Atomic uint32_t config_hash;
};

/* `role` is a constant. metrics_unregister() ends it. */
void vitals_start(struct vitals *vitals, const char *role, uint64_t restarts);

/* At the start, and after each reload. */
void vitals_note_config(struct vitals *vitals, const struct settings *settings,
                        const struct sources *sources);
