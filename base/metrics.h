/*
 * The process's metrics. A module counts in its own fields, and registers a collector that copies
 * them to a sheet when somebody asks. docs/metrics.md lists every name, and names are a promise.
 */
#pragma once

#include <sys/queue.h>

#include "base/sheet.h"

/* Lives inside the object that it describes. Starts zeroed. */
struct collector {
    /* On any thread, one collection at a time. It may take locks and read sysfs, but never waits
     * for a peer, a disk or an origin, and never registers or unregisters. */
    void (*collect)(struct collector *collector, struct sheet *sheet);

    LIST_ENTRY(collector) link;
    bool is_registered;
};

/* Both wait for a collection under way, so hold no lock that any collector takes. */
void metrics_register(struct collector *collector,
                      void (*collect)(struct collector *collector, struct sheet *sheet));
void metrics_unregister(struct collector *collector); /* one that is not registered is allowed */

/* Runs every collector. `sheet` starts zeroed, and needs freeing on failure too. */
int metrics_collect(struct sheet *sheet, struct error *err);

/* Of a pool of memory, whose name is a constant. */
void metrics_put_memory(struct sheet *sheet, const char *pool, uint64_t used_bytes,
                        uint64_t limit_bytes);

#define METRICS_SHARDS 8

/* The calling thread's index into an array of METRICS_SHARDS, for counts that many threads make. */
unsigned metrics_shard(void);
