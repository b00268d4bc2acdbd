/*
 * Upstream answers on threads that must not wait, so each answer is posted to the catalog's one
 * thread, which writes it to the namespace and then tells those who asked.
 */
#include "cache/catalog.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/log.h"

/* Look-ups that miss in a directory before it is listed, and how many such listings run at once. */
#define MISSES_BEFORE_LISTING 4
#define UNASKED_LISTINGS_MAX 64

/* A listing that is out of date sooner than this saves no look-ups. */
#define USEFUL_TTL_MS 1000

#define ABSENCE_MS_MAX 1000
#define DIRECTORY_SLOTS 4096

/* One query upstream, about one directory. */
struct errand {
    struct catalog *catalog;
    struct query query;
    struct task answered;
    int64_t asked_ns;
    struct node_copy directory;
};

struct waiter {
    catalog_done *done;
    void *arg;
    SLIST_ENTRY(waiter) link;
};

struct lookup {
    struct errand errand;
    struct waiter waiter;
    char path[PATH_LENGTH_MAX + 1];
};

struct listing {
    struct errand errand;
    int64_t as_of_ns; /* of the first page, which the whole listing is as old as */
    char *cursor;     /* NULL on the first page */
    struct writer shadowed;
    SLIST_HEAD(, waiter) waiters; /* under the catalog's lock */
    LIST_ENTRY(listing) link;
};

struct directory_slot {
    LIST_HEAD(, listing) listings;
    uint64_t missed_in; /* the directory that `misses` counts for; another may take the slot */
    unsigned misses;
};

struct catalog {
    struct catalog_config config;
    struct crew *recorder;
    pthread_mutex_t lock; /* guards all below */
    unsigned listing_count;
    struct directory_slot slots[DIRECTORY_SLOTS];
};

int catalog_start(const struct catalog_config *config, struct catalog **out, struct error *err)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);

    if (!catalog)
        return error_no_memory(err);
    catalog->config = *config;
    pthread_mutex_init(&catalog->lock, NULL);

    int rc = crew_start("catalog", 1, &catalog->recorder, err);
    if (rc < 0) {
        free(catalog);
        return rc;
    }
    *out = catalog;
    return 0;
}

void catalog_stop(struct catalog *catalog)
{
    if (catalog)
        crew_stop(catalog->recorder);
    free(catalog);
}

static const struct catalog_source *source_of(const struct catalog *catalog,
                                              const struct node *node)
{
    return &catalog->config.sources[node->source];
}

int64_t catalog_valid_ms(const struct catalog *catalog, const struct node *node)
{
    int64_t left_ms = source_of(catalog, node)->ttl_ms - node_age_ms(node->seen_ns);

    return node->stale ? 0 : MAX(left_ms, 0);
}

/* An absence carries no age, so the worker, the mount and the kernel each get a part of the TTL. */
static int64_t absence_ms(int64_t max_age_ms)
{
    return MIN(max_age_ms / 4, ABSENCE_MS_MAX);
}

static void tell_node(struct catalog *catalog, const struct node *node, const struct waiter *waiter)
{
    waiter->done(waiter->arg,
                 &(struct catalog_answer){node, NULL, catalog_valid_ms(catalog, node)});
}

static void tell_error(const struct error *err, const struct waiter *waiter)
{
    waiter->done(waiter->arg, &(struct catalog_answer){.error = err});
}

static void tell_absent(int64_t max_age_ms, const struct waiter *waiter)
{
    static const struct error absent = {-ENOENT, "no such file or directory"};

    waiter->done(waiter->arg, &(struct catalog_answer){NULL, &absent, absence_ms(max_age_ms)});
}

static int get_directory(struct catalog *catalog, uint64_t ino, struct node_copy *out,
                         struct error *err)
{
    int rc = namespace_get(catalog->config.names, ino, out, err);

    if (rc == 0 && !S_ISDIR(out->node.entry.mode))
        return error_set(err, -ENOTDIR, "/%s is not a directory", out->node.path);
    return rc;
}

static void errand_answered(struct query *query)
{
    struct errand *errand = CONTAINER_OF(query, struct errand, query);

    crew_post(errand->catalog->recorder, &errand->answered);
}

/* The errand starts zeroed. */
static int errand_prepare(struct errand *errand, struct catalog *catalog, uint64_t directory,
                          int64_t max_age_ms, struct error *err)
{
    int rc = get_directory(catalog, directory, &errand->directory, err);

    if (rc < 0)
        return rc;
    errand->catalog = catalog;
    errand->query.store = source_of(catalog, &errand->directory.node)->store;
    errand->query.cursor = "";
    errand->query.max_age_ms = max_age_ms;
    errand->query.done = errand_answered;
    return 0;
}

static void errand_send(struct errand *errand)
{
    const struct catalog_config *config = &errand->catalog->config;

    errand->asked_ns = clock_now_ns();
    config->ask(config->upstream, &errand->query);
}

static int64_t errand_as_of_ns(const struct errand *errand)
{
    return errand->asked_ns - MIN(errand->query.age_ms, INT64_MAX / 2 / NS_PER_MS) * NS_PER_MS;
}

static int errand_record(struct errand *errand, const struct writer *entries, int64_t as_of_ns,
                         struct writer *shadowed)
{
    const struct node *directory = &errand->directory.node;
    const struct catalog_source *source = source_of(errand->catalog, directory);
    const struct sighting sighting = {directory, source->store, source->salt, as_of_ns,
                                      reader_over(entries->data, entries->size)};

    return namespace_record(errand->catalog->config.names, &sighting, shadowed,
                            &errand->query.error);
}

static void end_listing(struct listing *listing)
{
    struct errand *errand = &listing->errand;
    struct catalog *catalog = errand->catalog;
    const struct error *err = &errand->query.error;

    pthread_mutex_lock(&catalog->lock);
    LIST_REMOVE(listing, link);
    catalog->listing_count--;
    pthread_mutex_unlock(&catalog->lock);

    if (err->code < 0 && SLIST_EMPTY(&listing->waiters))
        log_debug("list /%s: %s", errand->directory.node.path, err->text);
    errand->directory.node.listed_ns = listing->as_of_ns;
    for (struct waiter *waiter = SLIST_FIRST(&listing->waiters), *next; waiter; waiter = next) {
        next = SLIST_NEXT(waiter, link);
        if (err->code < 0)
            tell_error(err, waiter);
        else
            tell_node(catalog, &errand->directory.node, waiter);
        free(waiter);
    }
    query_clear(&errand->query);
    writer_free(&listing->shadowed);
    free(listing->cursor);
    free(listing);
}

static void complete_listing(struct listing *listing)
{
    struct errand *errand = &listing->errand;
    struct names *names = errand->catalog->config.names;
    uint64_t directory = errand->directory.node.ino;
    struct error *err = &errand->query.error;

    if (namespace_sweep(names, directory, listing->as_of_ns, err) == 0 &&
        errand_record(errand, &listing->shadowed, listing->as_of_ns, NULL) == 0)
        (void)namespace_set_listed(names, directory, listing->as_of_ns, err);
}

static void record_page(struct task *task)
{
    struct listing *listing = CONTAINER_OF(task, struct listing, errand.answered);
    struct errand *errand = &listing->errand;
    struct query *query = &errand->query;

    if (!listing->cursor)
        listing->as_of_ns = errand_as_of_ns(errand);
    if (query->error.code < 0 ||
        errand_record(errand, &query->entries, listing->as_of_ns, &listing->shadowed) < 0) {
        end_listing(listing);
    } else if (!query->next_cursor) {
        complete_listing(listing);
        end_listing(listing);
    } else if (strcmp(query->next_cursor, query->cursor) == 0) {
        error_set(&query->error, -EIO, "the listing makes no progress");
        end_listing(listing);
    } else {
        free(listing->cursor);
        query->cursor = listing->cursor = query->next_cursor;
        query->next_cursor = NULL;
        query_clear(query);
        errand_send(errand);
    }
}

/* Joins the directory's listing, or starts one. `waiter` is on the heap, or NULL. */
static int join_listing(struct catalog *catalog, uint64_t directory, int64_t max_age_ms,
                        struct waiter *waiter, struct error *err)
{
    struct directory_slot *slot = &catalog->slots[directory % DIRECTORY_SLOTS];
    struct listing *fresh = calloc(1, sizeof *fresh);
    struct listing *listing;
    int rc = fresh ? errand_prepare(&fresh->errand, catalog, directory, max_age_ms, err)
                   : error_no_memory(err);

    if (rc < 0) {
        free(fresh);
        return rc;
    }
    fresh->errand.query.kind = QUERY_LIST;
    fresh->errand.query.path = fresh->errand.directory.node.path;
    fresh->errand.answered.run = record_page;

    pthread_mutex_lock(&catalog->lock);
    LIST_FOREACH(listing, &slot->listings, link) {
        if (listing->errand.directory.node.ino == directory &&
            listing->errand.query.max_age_ms <= max_age_ms)
            break;
    }
    if (!listing) {
        listing = fresh;
        LIST_INSERT_HEAD(&slot->listings, listing, link);
        catalog->listing_count++;
    }
    if (waiter)
        SLIST_INSERT_HEAD(&listing->waiters, waiter, link);
    bool is_new = listing == fresh;
    pthread_mutex_unlock(&catalog->lock);

    if (is_new)
        errand_send(&fresh->errand);
    else
        free(fresh);
    return 0;
}

void catalog_list(struct catalog *catalog, uint64_t directory, int64_t max_age_ms,
                  catalog_done *done, void *arg)
{
    const struct waiter asker = {done, arg};
    struct node_copy found;
    struct error err;

    if (get_directory(catalog, directory, &found, &err) < 0) {
        tell_error(&err, &asker);
        return;
    }
    max_age_ms = MIN(max_age_ms, source_of(catalog, &found.node)->ttl_ms);
    if (node_age_ms(found.node.listed_ns) <= max_age_ms) {
        tell_node(catalog, &found.node, &asker);
        return;
    }

    struct waiter *waiter = malloc(sizeof *waiter);
    if (waiter)
        *waiter = asker;
    int rc =
        waiter ? join_listing(catalog, directory, max_age_ms, waiter, &err) : error_no_memory(&err);
    if (rc < 0) {
        free(waiter);
        tell_error(&err, &asker);
    }
}

bool catalog_is_listing(struct catalog *catalog, uint64_t directory)
{
    const struct listing *listing;

    pthread_mutex_lock(&catalog->lock);
    LIST_FOREACH(listing, &catalog->slots[directory % DIRECTORY_SLOTS].listings, link)
        if (listing->errand.directory.node.ino == directory)
            break;
    pthread_mutex_unlock(&catalog->lock);
    return listing;
}

static void count_miss(struct catalog *catalog, uint64_t directory, int64_t max_age_ms)
{
    struct directory_slot *slot = &catalog->slots[directory % DIRECTORY_SLOTS];
    struct error ignored; /* look-ups go on without the listing */

    pthread_mutex_lock(&catalog->lock);
    slot->misses = slot->missed_in == directory ? slot->misses + 1 : 1;
    slot->missed_in = directory;
    bool due =
        slot->misses >= MISSES_BEFORE_LISTING && catalog->listing_count < UNASKED_LISTINGS_MAX;
    if (due)
        slot->misses = 0;
    pthread_mutex_unlock(&catalog->lock);
    if (due)
        (void)join_listing(catalog, directory, max_age_ms, NULL, &ignored);
}

static void record_lookup(struct task *task)
{
    struct lookup *lookup = CONTAINER_OF(task, struct lookup, errand.answered);
    struct errand *errand = &lookup->errand;
    struct names *names = errand->catalog->config.names;
    struct query *query = &errand->query;
    uint64_t directory = errand->directory.node.ino;
    const char *name = path_name(lookup->path);
    struct node_copy found;
    int rc = query->error.code;

    if (rc == 0)
        rc = errand_record(errand, &query->entries, errand_as_of_ns(errand), NULL);
    else if (rc == -ENOENT)
        rc = namespace_forget(names, directory, name, errand->asked_ns, &query->error);
    int known = rc == 0 ? namespace_find(names, directory, name, &found, &query->error) : -1;

    if (known < 0)
        tell_error(&query->error, &lookup->waiter);
    else if (known == 0)
        tell_absent(query->max_age_ms, &lookup->waiter);
    else
        tell_node(errand->catalog, &found.node, &lookup->waiter);
    query_clear(query);
    free(lookup);
}

static int ask_for_name(struct catalog *catalog, uint64_t directory, const char *name,
                        int64_t max_age_ms, const struct waiter *waiter, struct error *err)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    int rc = lookup ? errand_prepare(&lookup->errand, catalog, directory, max_age_ms, err)
                    : error_no_memory(err);

    if (rc == 0 && path_join(lookup->path, lookup->errand.directory.node.path, name) < 0)
        rc = error_set(err, -ENAMETOOLONG, "a path may have %d bytes", PATH_LENGTH_MAX);
    if (rc < 0) {
        free(lookup);
        return rc;
    }
    lookup->waiter = *waiter;
    lookup->errand.query.kind = QUERY_STAT;
    lookup->errand.query.path = lookup->path;
    lookup->errand.answered.run = record_lookup;
    errand_send(&lookup->errand);
    return 0;
}

/* Tells `waiter`, now or later, unless it returns an error. */
static int look_up(struct catalog *catalog, uint64_t directory, const char *name,
                   int64_t max_age_ms, const struct waiter *waiter, struct error *err)
{
    struct node_copy parent;
    struct node_copy child;

    if (!path_name_is_valid(name))
        return error_set(err, -ENAMETOOLONG, "a name may have 1 to %d bytes", NAME_LENGTH_MAX);
    if (get_directory(catalog, directory, &parent, err) < 0)
        return err->code;
    int known = namespace_find(catalog->config.names, directory, name, &child, err);
    if (known < 0)
        return known;

    int64_t listing_age_ms = node_age_ms(parent.node.listed_ns);
    max_age_ms = MIN(max_age_ms, source_of(catalog, &parent.node)->ttl_ms);
    if (known && child.node.stale)
        return ask_for_name(catalog, directory, name, 0, waiter, err);
    if (known && node_age_ms(child.node.seen_ns) <= max_age_ms) {
        tell_node(catalog, &child.node, waiter);
        return 0;
    }
    /* A store's listing proves no absence: index pages leave out dot files, for one. */
    if (!known && parent.node.listed_ns == NODE_ALWAYS) {
        tell_absent(max_age_ms, waiter);
        return 0;
    }
    if (listing_age_ms > max_age_ms && max_age_ms >= USEFUL_TTL_MS)
        count_miss(catalog, directory, max_age_ms);
    return ask_for_name(catalog, directory, name, max_age_ms, waiter, err);
}

void catalog_lookup(struct catalog *catalog, uint64_t directory, const char *name,
                    int64_t max_age_ms, catalog_done *done, void *arg)
{
    const struct waiter asker = {done, arg};
    struct error err;

    if (look_up(catalog, directory, name, max_age_ms, &asker, &err) < 0)
        tell_error(&err, &asker);
}
