/* What an engine has asked of its origins, and how they answered. Starts zeroed. Any thread. */
#pragma once

#include "base/metrics.h"

enum origin_fault { ORIGIN_DENIED, ORIGIN_STALE, ORIGIN_OTHER, ORIGIN_FAULTS };

struct origin_meter {
    struct collector collector;
    _Atomic uint64_t requests; /* every attempt */
    _Atomic uint64_t retries;
    _Atomic uint64_t throttled;
    _Atomic uint64_t bytes, sent_bytes;
    _Atomic uint64_t in_flight;
    _Atomic uint64_t faults[ORIGIN_FAULTS];
    struct timing first_byte;
};

void origin_meter_register(struct origin_meter *meter);

/* For what has ended for good. An answer such as -ENOENT is no fault. */
void origin_meter_note_error(struct origin_meter *meter, int code);
