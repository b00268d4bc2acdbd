/* What a server has done for other processes: its metrics, its trace and its failures. */
#pragma once

#include "base/metrics.h"
#include "transport/messages.h"
#include "transport/transport.h"

#define SERVED_OPS (OP_SETTLE + 1)

/* Starts zeroed. The server's loop writes it. */
struct served {
    struct collector collector;
    _Atomic unsigned connections[TRANSPORT_TCP + 1]; /* that have shaken hands */
    struct timing durations[SERVED_OPS];
    _Atomic uint64_t errors[SERVED_OPS];
    _Atomic uint64_t part_ns[TIME_PARTS];
    struct tier_counts tiers;
};

void served_register(struct served *served);

/* For a call that has been answered, and whose account is closed. `caller` is an address. */
void served_note(struct served *served, const struct call *call, const char *caller);
