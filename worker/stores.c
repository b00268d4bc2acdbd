#include "worker/stores.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ufs/keepsake.h"

/* A stream from a server without ranges outlasts its reads, by 30 s at most. */
#define RETIREMENT_MS 120000

struct forwarded {
    struct query query;
    struct query *original;
    struct opening *opening;
};

int stores_start(struct stores *stores, const struct stores_config *config, struct error *err)
{
    stores->config = *config;
    pthread_mutex_init(&stores->lock, NULL);
    if (config->state_dir && !config->is_heir && !config->is_lasting)
        keepsakes_clear(config->state_dir);
    return ufs_engine_start(&(struct ufs_limits){.state_dir = config->state_dir}, &stores->engine,
                            err);
}

void stores_stop(struct stores *stores)
{
    if (stores->engine)
        ufs_engine_stop(stores->engine);
}

static void close_opening(struct stores *stores, struct opening *opening)
{
    SLIST_REMOVE(&stores->openings, opening, opening, link);
    ufs_close(opening->ufs);
    free(opening);
}

void stores_close(struct stores *stores)
{
    while (!SLIST_EMPTY(&stores->openings))
        close_opening(stores, SLIST_FIRST(&stores->openings));
    if (stores->engine)
        ufs_engine_free(stores->engine);
}

/* The clock for a retired one starts again whenever it is found in use. */
static void close_unused(struct stores *stores)
{
    int64_t now_ms = clock_now_ms();

    for (struct opening *at = SLIST_FIRST(&stores->openings), *next; at; at = next) {
        next = SLIST_NEXT(at, link);
        if (at->retired_ms != 0 && at->holds > 0)
            at->retired_ms = now_ms;
        else if (at->retired_ms != 0 && now_ms - at->retired_ms > RETIREMENT_MS)
            close_opening(stores, at);
    }
}

static int open_source(struct stores *stores, const struct source *source, struct ufs **out,
                       struct error *err)
{
    const struct stores_config *config = &stores->config;
    struct keepsake keepsake;

    keepsake_init(&keepsake, config->is_lasting ? config->state_dir : "", source);
    if (!stores->has_served && (config->is_heir || keepsake_exists(&keepsake)))
        return ufs_open_later(stores->engine, source, out, err);
    int rc = ufs_open(stores->engine, source, out, err);
    if (rc == 0 && config->is_lasting)
        keepsake_create(&keepsake);
    return rc;
}

/* One that is new starts out retired, and so goes by itself if it is never served. */
static int find_opening(struct stores *stores, const struct source *source, struct opening **out,
                        struct error *err)
{
    SLIST_FOREACH(*out, &stores->openings, link)
        if (source_opens_alike((*out)->source, source))
            return ufs_reload((*out)->ufs, err);

    struct opening *opening = malloc(sizeof *opening);
    if (!opening)
        return error_no_memory(err);
    *opening = (struct opening){source, .retired_ms = clock_now_ms()};
    if (open_source(stores, source, &opening->ufs, err) < 0) {
        free(opening);
        return err->code;
    }
    SLIST_INSERT_HEAD(&stores->openings, opening, link);
    *out = opening;
    return 0;
}

/* One that is new is not served yet. */
static struct store *store_for(struct stores *stores, const struct source *source)
{
    struct store *store = stores->items;

    for (; store < stores->items + stores->count; store++)
        if (strcmp(store->name, source->store) == 0 && strcmp(store->prefix, source->prefix) == 0)
            return store;
    if (stores->count == SOURCES_MAX)
        return NULL;
    *store =
        (struct store){stores,         (uint32_t)stores->count,     source->store,
                       source->prefix, source_traits(source->kind), source_view_digest(source)};
    turnstile_init(&store->turnstile, stores->config.fill_bytes_max);
    stores->for_catalog[store->index].store = source->store;
    stores->count++;
    return store;
}

static void install(struct store *store, struct opening *opening)
{
    pthread_mutex_lock(&store->stores->lock);
    struct opening *old = atomic_exchange(&store->opening, opening);
    pthread_mutex_unlock(&store->stores->lock);
    if (old)
        old->retired_ms = clock_now_ms();
    if (opening)
        opening->retired_ms = 0;
}

static void apply_settings(struct store *store, const struct source *source)
{
    const struct source_settings *settings = &source->settings;
    int64_t ttl_ms = settings->metadata_ttl_ms;

    store->stores->for_catalog[store->index].ttl_ms =
        ttl_ms == SOURCE_TTL_UNSET ? SOURCE_TTL_DEFAULT_MS : ttl_ms;
    store->replicas = (uint8_t)MAX(settings->replicas, 1U);
    store->view = source_view_digest(source);
}

int stores_serve(struct stores *stores, const struct source *sources, size_t count,
                 bool drops_others, struct error *err)
{
    struct plan {
        const struct source *source;
        struct opening *opening;
    } plans[SOURCES_MAX] = {0};

    close_unused(stores);
    for (const struct source *source = sources; source < sources + count; source++) {
        struct opening *opening;

        if (find_opening(stores, source, &opening, err) < 0)
            return source->name ? error_wrap(err, "[%s]", source->name) : err->code;
        const struct store *store = store_for(stores, source);
        if (!store)
            return error_set(err, -EINVAL, "a worker can have had %d sources since its start",
                             SOURCES_MAX);
        if (!plans[store->index].source) /* of two for one folder, the first serves */
            plans[store->index] = (struct plan){source, opening};
    }
    stores->has_served = true;
    for (size_t i = 0; i < stores->count; i++) {
        if (plans[i].source) {
            apply_settings(&stores->items[i], plans[i].source);
            install(&stores->items[i], plans[i].opening);
        }
    }
    /* Last, so that no path is unserved. */
    for (size_t i = 0; drops_others && i < stores->count; i++)
        if (!plans[i].source)
            install(&stores->items[i], NULL);
    return 0;
}

static void refuse(const char *name, const char *path, struct error *err)
{
    error_set(err, -ENXIO,
              "'%s' in %s is outside this worker's sources; start the worker with a --source that "
              "holds it, at the same endpoint",
              path, name);
}

struct store *stores_find(struct stores *stores, const char *name, const char *path,
                          struct error *err)
{
    struct store *best = NULL;

    for (struct store *at = stores->items, *end = at + stores->count; at < end; at++)
        if (at->opening && strcmp(at->name, name) == 0 && path_below(at->prefix, path) &&
            (!best || strlen(at->prefix) > strlen(best->prefix)))
            best = at;
    if (!best)
        refuse(name, path, err);
    return best;
}

struct store *stores_resolve(struct stores *stores, const struct place *place, struct error *err)
{
    struct store *exact = stores_find(stores, place->store, place->path, err);
    const struct store *match = NULL;

    if (exact)
        return exact;
    for (const struct store *at = stores->items, *end = at + stores->count; at < end; at++) {
        if (!at->opening || !source_store_matches(place->store, at->name) ||
            !path_below(at->prefix, place->path))
            continue;
        if (match && strcmp(match->name, at->name) != 0) {
            error_set(err, -EINVAL, "this worker has both %s and %s; choose one with --endpoint",
                      match->name, at->name);
            return NULL;
        }
        match = at;
    }
    return match ? stores_find(stores, match->name, place->path, err) : NULL;
}

struct opening *store_hold(struct store *store, struct error *err)
{
    pthread_mutex_lock(&store->stores->lock);
    struct opening *opening = store->opening;
    if (opening)
        opening->holds++;
    pthread_mutex_unlock(&store->stores->lock);
    if (!opening)
        refuse(store->name, store->prefix, err);
    return opening;
}

static void query_answered(struct query *query)
{
    struct forwarded *forwarded = CONTAINER_OF(query, struct forwarded, query);
    struct query *original = forwarded->original;

    original->entries = query->entries;
    original->next_cursor = query->next_cursor;
    original->age_ms = query->age_ms;
    original->error = query->error;
    opening_let_go(forwarded->opening);
    free(forwarded);
    original->done(original);
}

void store_query(struct store *store, struct query *query)
{
    struct forwarded *forwarded = malloc(sizeof *forwarded);
    struct opening *opening = forwarded ? store_hold(store, &query->error) : NULL;

    if (!forwarded)
        error_no_memory(&query->error);
    if (!opening) {
        free(forwarded);
        query->done(query);
        return;
    }
    *forwarded = (struct forwarded){*query, query, opening};
    forwarded->query.done = query_answered;
    ufs_query(opening->ufs, &forwarded->query);
}

struct offer store_offer(const struct store *store)
{
    return (struct offer){store->name, store->stores->for_catalog[store->index].ttl_ms,
                          store->replicas, store->view};
}
