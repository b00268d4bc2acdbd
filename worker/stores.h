/* A worker's opened sources, and which of them serves a path. Constant once open. */
#pragma once

#include "transport/messages.h"
#include "ufs/ufs.h"

struct store {
    const struct source *source;
    struct ufs *ufs;
    uint32_t index;
};

struct stores {
    struct ufs_engine *engine;
    struct store *items;
    size_t count;
};

/* `stores` starts zeroed, and needs stores_stop() and stores_close() after a failure too. */
int stores_open(struct stores *stores, const struct sources *sources, struct error *err);
void stores_stop(struct stores *stores);
void stores_close(struct stores *stores);

/* The source with the longest prefix above `path`. NULL, with -EACCES, if there is none. */
const struct store *stores_find(const struct stores *stores, const char *store, const char *path,
                                struct error *err);

/* As stores_find(), for a store as a mount names it, which may leave out the endpoint. */
const struct store *stores_resolve(const struct stores *stores, const struct place *place,
                                   struct error *err);

static inline int64_t store_ttl_ms(const struct store *store)
{
    int64_t ttl_ms = store->source->settings.metadata_ttl_ms;

    return ttl_ms == SOURCE_TTL_UNSET ? SOURCE_TTL_DEFAULT_MS : ttl_ms;
}
