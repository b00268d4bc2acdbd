#include "worker/stores.h"

#include <stdlib.h>
#include <string.h>

int stores_open(struct stores *stores, const struct sources *sources, struct error *err)
{
    stores->items = calloc(sources->count, sizeof *stores->items);
    if (!stores->items)
        return error_no_memory(err);

    int rc = ufs_engine_start(&(struct ufs_limits){0}, &stores->engine, err);
    for (uint32_t i = 0; rc == 0 && i < sources->count; i++) {
        struct store *store = &stores->items[i];

        *store = (struct store){.source = &sources->items[i], .index = i};
        rc = ufs_open(stores->engine, store->source, &store->ufs, err);
        if (rc == 0)
            stores->count++;
        else if (store->source->name)
            (void)error_wrap(err, "[%s]", store->source->name);
    }
    return rc;
}

void stores_stop(struct stores *stores)
{
    if (stores->engine)
        ufs_engine_stop(stores->engine);
}

void stores_close(struct stores *stores)
{
    for (size_t i = 0; i < stores->count; i++)
        ufs_close(stores->items[i].ufs);
    if (stores->engine)
        ufs_engine_free(stores->engine);
    free(stores->items);
    *stores = (struct stores){0};
}

const struct store *stores_find(const struct stores *stores, const char *store, const char *path,
                                struct error *err)
{
    const struct store *best = NULL;

    for (size_t i = 0; i < stores->count; i++) {
        const struct source *source = stores->items[i].source;

        if (strcmp(source->store, store) == 0 && path_below(source->prefix, path) &&
            (!best || strlen(source->prefix) > strlen(best->source->prefix)))
            best = &stores->items[i];
    }
    if (!best)
        error_set(err, -EACCES,
                  "'%s' in %s is outside this worker's sources; start the worker with a --source "
                  "that holds it, at the same endpoint",
                  path, store);
    return best;
}

const struct store *stores_resolve(const struct stores *stores, const struct place *place,
                                   struct error *err)
{
    const struct store *exact = stores_find(stores, place->store, place->path, err);
    const char *match = NULL;

    if (exact)
        return exact;
    for (size_t i = 0; i < stores->count; i++) {
        const struct source *source = stores->items[i].source;

        if (!source_store_matches(place->store, source->store) ||
            !path_below(source->prefix, place->path))
            continue;
        if (match && strcmp(match, source->store) != 0) {
            error_set(err, -EINVAL, "this worker has both %s and %s; choose one with --endpoint",
                      match, source->store);
            return NULL;
        }
        match = source->store;
    }
    return match ? stores_find(stores, match, place->path, err) : NULL;
}
