#include "bench/soak/cast.h"

enum { STEADY_WORKER = 1 << 0, HIT_WORKER = 1 << 1, BOTH_WORKERS = STEADY_WORKER | HIT_WORKER };

/* A mount that writes uses real opens, and the others none. */
const struct role cast_own[CAST_ROLES] = {
    {"worker-steady", .is_worker = true},
    {"worker-hit", .is_worker = true, .is_hit = true},
    {"embedded-steady", .writes = true},
    {"embedded-hit", .is_hit = true, .writes = true},
    {"pair-steady", .workers = BOTH_WORKERS, .transport = "tcp"},
    {"pair-hit", .is_hit = true, .workers = BOTH_WORKERS, .transport = "shm"},
    {"lone-steady", .workers = HIT_WORKER, .transport = "shm"},
    {"lone-hit", .is_hit = true, .writes = true, .falls_back = true, .workers = HIT_WORKER,
     .transport = "tcp"},
};

const struct role cast_guest = {"mount", .writes = true};

const struct origin_pace cast_origin_pace = {.delay_ms = 5, .mb_per_s = 200};
