/*
 * A worker's sources, and which of them serves a path. A store stands for one folder for the life
 * of the worker. What is opened behind it may be replaced or withdrawn at any time, and is closed
 * once nothing has used it for a while. Any thread, but one change at a time.
 */
#pragma once

#include <stdatomic.h>

#include "cache/catalog.h"
#include "transport/messages.h"
#include "ufs/ufs.h"
#include "worker/turnstile.h"

/* A source with its under-store. */
struct opening {
    const struct source *source;
    struct ufs *ufs;
    _Atomic unsigned holds;
    int64_t retired_ms; /* 0 while it is a store's */
    SLIST_ENTRY(opening) link;
};

struct store {
    struct stores *stores;
    uint32_t index;
    const char *name; /* as a source's `store` */
    const char *prefix;
    const struct source_traits *traits;
    uint64_t first_view; /* names that were kept from another view are not used */
    struct turnstile turnstile;

    struct opening *_Atomic opening; /* NULL while it is not served; changes under the lock */
    _Atomic uint8_t replicas;
    _Atomic uint64_t view;
};

struct stores_config {
    uint64_t fill_bytes_max; /* of each */
    const char *state_dir;   /* outlives them; NULL only if they are not lasting */
    /* Sources that an earlier process has served are opened in the background. */
    bool is_heir;    /* its first ones are such */
    bool is_lasting; /* the state folder says which are */
};

struct stores {
    struct ufs_engine *engine;
    struct stores_config config;
    bool has_served;
    pthread_mutex_t lock;
    SLIST_HEAD(, opening) openings;
    _Atomic size_t count;
    struct store items[SOURCES_MAX];
    struct catalog_source for_catalog[SOURCES_MAX];
};

/* `stores` starts zeroed, and needs stores_stop() and stores_close() after a failure too. */
int stores_start(struct stores *stores, const struct stores_config *config, struct error *err);
void stores_stop(struct stores *stores);
void stores_close(struct stores *stores);

/*
 * Serves `count` sources, and if `drops_others` no more. They outlive the stores. It blocks while
 * it opens those that are new or changed. On failure, what is served stays as it was.
 */
int stores_serve(struct stores *stores, const struct source *sources, size_t count,
                 bool drops_others, struct error *err);

/* The store with the longest prefix above `path`. NULL, with -ENXIO, if there is none. */
struct store *stores_find(struct stores *stores, const char *name, const char *path,
                          struct error *err);

/* As stores_find(), for a store as a mount names it, which may leave out the endpoint. */
struct store *stores_resolve(struct stores *stores, const struct place *place, struct error *err);

/* NULL, with -ENXIO, if it is no longer served. Otherwise opening_let_go() is due. */
struct opening *store_hold(struct store *store, struct error *err);

static inline void opening_let_go(struct opening *opening)
{
    opening->holds--;
}

/* As ufs_query(). */
void store_query(struct store *store, struct query *query);

struct offer store_offer(const struct store *store);
