/*
 * A worker: the cache in front of the under-stores, as a service (transport/messages.h has its
 * calls). It serves only what lies under its sources, and never takes data from a caller.
 */
#pragma once

#include "base/estate.h"
#include "base/region.h"
#include "cache/disk.h"
#include "cache/roster_view.h"
#include "transport/messages.h"
#include "ufs/source.h"
#include "worker/relay.h"

struct worker;

enum eviction { EVICTION_AUTO, EVICTION_LRU };

struct worker_config {
    const struct sources *sources; /* outlives the worker */
    uint64_t cache_bytes;
    /*
     * A worker among others keeps a namespace in this folder, so that it lists once for all who
     * ask. NULL for a mount's only one, whose namespace would hold the same names again.
     */
    const char *state_dir;
    uint64_t reserve_bytes; /* of the cache, committed at the start and not as it fills */
    bool shares_arena;      /* with other processes */
    uint64_t id;
    enum eviction eviction;
    struct disk_config
        disk;               /* its folders, size and index; with no folders there is no disk tier */
    const char *pins_dir;   /* where users' pins outlast it; NULL if it takes none */
    struct estate *estate;  /* holds the arena for an heir */
    const char *arena_file; /* holds it instead, for any later worker; or NULL */
    bool is_lasting; /* what it knows of names and sources stays, in its folders, for the next */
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

/*
 * From now on it serves these sources, which outlive it, and no others. It blocks while it opens
 * those that are new or changed, and rereads the tokens of the rest. Cached blocks stay. On
 * failure nothing changes. One such call at a time.
 */
int worker_set_sources(struct worker *worker, const struct sources *sources, struct error *err);

/* As worker_set_sources(), but it goes on serving the others. */
int worker_add_source(struct worker *worker, const struct source *source, struct error *err);

/* The relay must have stopped before worker_stop(), and must last until worker_free(). */
void worker_set_relay(struct worker *worker, struct relay *relay);

uint64_t worker_origin_bytes(const struct worker *worker);
struct identity worker_identity(const struct worker *worker);
struct service *worker_service(struct worker *worker);
const struct region *worker_arena(const struct worker *worker);

/* For readers in this process, until worker_free(). NULL if its arena is private. */
const struct roster_view *worker_roster(const struct worker *worker);
