/* Where a read's bytes were found: the `tier` of metrics and traces. */
#pragma once

#include "base/sheet.h"

/* From the nearest to the farthest. The numbers are part of the wire format. */
enum provenance { FROM_NOWHERE, FROM_RAM, FROM_DISK, FROM_PEER, FROM_ORIGIN, PROVENANCES };

/* "", "ram", "disk", "peer" and "origin". */
extern const char *const provenance_names[PROVENANCES];

/* Starts zeroed. Any thread. */
struct tier_counts {
    _Atomic uint64_t hits[PROVENANCES];
    _Atomic uint64_t bytes[PROVENANCES];
};

void tier_counts_put(struct sheet *sheet, const struct tier_counts *counts);
