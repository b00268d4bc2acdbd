/* Cloud against cache: the four phases, each with the counters that prove or disprove its name. */
#pragma once

#include "bench/cloud/party.h"

enum phase_kind { PHASE_DIRECT, PHASE_COLD, PHASE_WARM, PHASE_HOT, PHASE_COUNT };

extern const char *const phase_names[PHASE_COUNT];

struct phases {
    const struct party *party;
    const struct cloud *cloud;
    struct share share;
    const struct own_mount *mount; /* new, and with none of the files in its workers */
    unsigned threads;
    bool loads;      /* before `warm`, since a full worker does not keep what is read once */
    bool has_cached; /* set once the workers may hold any of the files */
};

/* Adds each to the party's trial. One with errors is the last. */
int phases_run(struct phases *phases, struct error *err);

struct evidence {
    enum phase_kind kind;
    uint64_t bytes, origin_bytes, fuse_bytes;
};

/* Whether the counters show what the phase's name claims. If not, `why` says what they show. */
bool phase_label_holds(const struct evidence *phase, char *why, size_t size);
