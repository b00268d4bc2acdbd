/* Cloud against cache: the four phases, each with the counters that prove or disprove its name. */
#pragma once

#include "bench/own_mount.h"
#include "bench/pass.h"

enum phase_kind { PHASE_DIRECT, PHASE_COLD, PHASE_WARM, PHASE_HOT, PHASE_COUNT };

extern const char *const phase_names[PHASE_COUNT];

struct phase {
    enum phase_kind kind;
    struct pass_result pass;
    uint64_t origin_bytes;
    uint64_t fuse_bytes;
};

struct phases {
    struct phase items[PHASE_COUNT];
    size_t count; /* fewer than all after an error or an interrupt */
};

/* The mount must be new, with none of the files in its worker. Workers that `outlast` the
 * run may be full, so they are told to keep the files, and to free them at the end. */
int phases_run(const struct cloud *cloud, const struct own_mount *mount, bool outlast,
               unsigned threads, struct phases *out, struct error *err);

/* Whether the counters show what the phase's name claims. If not, `why` says what they show. */
bool phase_label_holds(const struct phase *phase, char *why, size_t size);
