/*
 * A worker: the cache in front of the under-stores, as a service (transport/messages.h has its
 * calls). It serves only what lies under its sources, and never takes data from a caller.
 */
#pragma once

#include "base/region.h"
#include "transport/service.h"
#include "ufs/source.h"

struct worker;

struct worker_config {
    const struct sources *sources; /* outlives the worker */
    uint64_t cache_bytes;
    /*
     * A worker that serves other processes keeps a namespace in this folder, so that it lists once
     * for them all, and has an arena that they can map. NULL for one that serves only its own
     * mount, whose namespace would hold the same names again.
     */
    const char *state_dir;
    uint64_t reserve_bytes; /* of the cache, committed at the start and not as it fills */
};

/* Blocks while it opens each source. */
int worker_start(const struct worker_config *config, struct worker **out, struct error *err);

/*
 * Cancels what is in flight, and from now on fails whatever needs an under-store. Once it returns
 * the arena is never written again. NULL is allowed.
 */
void worker_stop(struct worker *worker);

/* After worker_stop(), once nobody submits and every lease is released. NULL is allowed. */
void worker_free(struct worker *worker);

struct service *worker_service(struct worker *worker);
const struct region *worker_arena(const struct worker *worker);
