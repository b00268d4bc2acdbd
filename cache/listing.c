/* The catalog's listings: each directory's pages are fetched once for all who wait. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "cache/errand.h"

/* Look-ups that miss in a directory before it is listed, and how many such listings run at once. */
#define MISSES_BEFORE_LISTING 4
#define UNASKED_LISTINGS_MAX 64

/* A page may be slow only because it is large, so after this long a probe finds out. */
#define SLOW_PAGE_MS 1000
#define PROBED_NAMES 3

SLIST_HEAD(waiters, waiter);

struct listing {
    struct errand errand;
    int64_t began_ns;
    int64_t as_of_ns; /* of the first page, which the whole listing is as old as */
    char *cursor;     /* NULL on the first page */
    struct writer shadowed;
    struct waiters waiters; /* under the catalog's lock */
    LIST_ENTRY(listing) link;
};

static struct listing *listing_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct listing, errand);
}

static void tell_all(struct errand *errand, struct waiters *waiters, const struct error *err)
{
    bool is_heard = false;

    for (struct waiter *waiter = SLIST_FIRST(waiters), *next; waiter; waiter = next) {
        next = SLIST_NEXT(waiter, link);
        bool hears = err && !(waiter->may_fall_back && is_outage(err->code));
        is_heard |= hears;
        if (hears)
            waiter_tell_error(waiter, err);
        else
            waiter_tell_node(waiter, errand->catalog, &errand->directory.node);
        free(waiter);
    }
    if (err && !is_heard)
        errand_note_failure(errand);
}

static void end_listing(struct listing *listing)
{
    struct errand *errand = &listing->errand;
    struct catalog *catalog = errand->catalog;
    const struct error *err = errand->query.error.code < 0 ? &errand->query.error : NULL;

    catalog_lock(catalog);
    LIST_REMOVE(listing, link);
    catalog->listing_count--;
    catalog_unlock(catalog);

    if (err)
        log_debug("list /%s: %s", errand->directory.node.path, err->text);
    else
        errand->directory.node.listed_ns = listing->as_of_ns;
    tell_all(errand, &listing->waiters, err);
    query_clear(&errand->query);
    writer_free(&listing->shadowed);
    free(listing->cursor);
    free(listing);
}

struct pick {
    unsigned to_skip;
    bool found;
    struct node node; /* with no strings but the path */
    char path[PATH_LENGTH_MAX + 1];
};

static bool pick_node(void *arg, const struct node *node)
{
    struct pick *pick = arg;

    if (node->stale || pick->to_skip-- > 0)
        return true;
    (void)snprintf(pick->path, sizeof pick->path, "%s", node->path);
    pick->node =
        (struct node){.source = node->source, .entry.mode = node->entry.mode, .path = pick->path};
    pick->found = true;
    return false;
}

/* Probes the first few names in turn, and the directory itself in place of any that it lacks. */
static void probe_in_turn(struct catalog *catalog, const struct node *directory)
{
    struct pick pick = {.to_skip =
                            (unsigned)(clock_now_ms() / HEALTH_PROBE_PERIOD_MS % PROBED_NAMES)};
    struct error ignored; /* then it is the directory's turn */

    (void)namespace_scan(catalog->config.names, directory->ino, "", pick_node, &pick, &ignored);
    origin_probe(catalog, directory, pick.found ? &pick.node : NULL);
}

static bool cannot_list(struct catalog *catalog, const struct node *directory)
{
    return origin_is_down(catalog, directory) || origin_hangs_on(catalog, directory);
}

static bool watch_page(struct errand *errand, int64_t waited_ms)
{
    struct listing *listing = listing_of(errand);
    struct catalog *catalog = errand->catalog;
    struct waiters released = SLIST_HEAD_INITIALIZER(released);
    bool is_down = cannot_list(catalog, &errand->directory.node);
    bool any_may = false;

    catalog_lock(catalog);
    for (struct waiter **link = &SLIST_FIRST(&listing->waiters), *waiter; (waiter = *link);) {
        any_may |= waiter->may_fall_back;
        if (is_down && waiter->may_fall_back) {
            *link = SLIST_NEXT(waiter, link);
            SLIST_INSERT_HEAD(&released, waiter, link);
        } else {
            link = &SLIST_NEXT(waiter, link);
        }
    }
    catalog_unlock(catalog);
    tell_all(errand, &released, NULL);
    if (any_may && waited_ms >= SLOW_PAGE_MS)
        probe_in_turn(catalog, &errand->directory.node);
    return true;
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

/* A listing that a later one has overtaken would bring back the names that that one dropped. */
static bool is_overtaken(struct listing *listing)
{
    struct errand *errand = &listing->errand;
    struct node_copy now;
    struct error ignored; /* recording the page will meet it too */

    if (catalog_get_directory(errand->catalog, errand->directory.node.ino, &now, &ignored) < 0 ||
        now.node.listed_ns <= listing->as_of_ns)
        return false;
    listing->as_of_ns = now.node.listed_ns;
    return true;
}

/* So that an outage does not bring back a listing that the origin has denied or refused. */
static void note_refusal(struct listing *listing)
{
    struct errand *errand = &listing->errand;
    struct names *names = errand->catalog->config.names;
    uint64_t directory = errand->directory.node.ino;
    struct error ignored; /* the refusal is what matters */

    if (errand->query.error.code == -ENOENT && !listing->cursor)
        (void)namespace_sweep(names, directory, listing->as_of_ns, &ignored);
    (void)namespace_set_listed(names, directory, NODE_NEVER, &ignored);
}

static void start_over(struct listing *listing)
{
    struct errand *errand = &listing->errand;

    free(listing->cursor);
    listing->cursor = NULL;
    listing->shadowed.size = 0;
    errand->query.path = errand->directory.node.path;
    errand->query.listing_ms = 0;
    errand_send(errand);
}

static void record_page(struct errand *errand)
{
    struct listing *listing = listing_of(errand);
    struct query *query = &errand->query;

    if (errand_follow_rename(errand)) {
        start_over(listing);
        return;
    }
    if (!listing->cursor)
        listing->as_of_ns = errand_as_of_ns(errand);
    if ((query->error.code == -ENOENT || query->error.code == -EACCES) && !is_overtaken(listing))
        note_refusal(listing);
    if (query->error.code < 0 || is_overtaken(listing) ||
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
        query->listing_ms = node_age_ms(listing->began_ns);
        errand_send(errand);
    }
}

/* Under the lock. Any listing will do for nobody, but a waiter needs one that is fresh enough. */
static bool will_do(const struct listing *listing, const struct errand *wanted, bool for_waiter)
{
    const struct node *directory = &wanted->directory.node;

    if (listing->errand.directory.node.ino != directory->ino)
        return false;
    return !for_waiter || (listing->errand.max_age_ms <= wanted->max_age_ms &&
                           node_age_ms(listing->began_ns) <= wanted->query.max_age_ms);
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
    fresh->began_ns = clock_now_ns();
    fresh->errand.query.kind = QUERY_LIST;
    fresh->errand.query.path = fresh->errand.directory.node.path;
    fresh->errand.answered = record_page;
    if (fresh->errand.directory.node.listed_ns != NODE_NEVER)
        fresh->errand.watch = watch_page;

    catalog_lock(catalog);
    LIST_FOREACH(listing, &slot->listings, link)
        if (will_do(listing, &fresh->errand, waiter))
            break;
    if (!listing) {
        listing = fresh;
        LIST_INSERT_HEAD(&slot->listings, listing, link);
        catalog->listing_count++;
    }
    if (waiter)
        SLIST_INSERT_HEAD(&listing->waiters, waiter, link);
    bool is_new = listing == fresh;
    catalog_unlock(catalog);

    if (is_new)
        errand_send(&fresh->errand);
    else
        free(fresh);
    return 0;
}

void catalog_list(struct catalog *catalog, uint64_t directory, int64_t max_age_ms,
                  catalog_done *done, void *arg)
{
    struct waiter asker = {done, arg};
    struct node_copy found;
    struct error err;

    if (catalog_get_directory(catalog, directory, &found, &err) < 0) {
        waiter_tell_error(&asker, &err);
        return;
    }
    asker.may_fall_back = max_age_ms > 0 && found.node.listed_ns != NODE_NEVER;
    max_age_ms = MIN(max_age_ms, source_of(catalog, &found.node)->ttl_ms);
    bool is_fresh = node_age_ms(found.node.listed_ns) <= max_age_ms;
    if (is_fresh || (asker.may_fall_back && cannot_list(catalog, &found.node))) {
        if (!is_fresh)
            probe_in_turn(catalog, &found.node);
        waiter_tell_node(&asker, catalog, &found.node);
        return;
    }

    struct waiter *waiter = malloc(sizeof *waiter);
    if (waiter)
        *waiter = asker;
    int rc =
        waiter ? join_listing(catalog, directory, max_age_ms, waiter, &err) : error_no_memory(&err);
    if (rc < 0) {
        free(waiter);
        waiter_tell_error(&asker, &err);
    }
}

bool catalog_is_listing(struct catalog *catalog, uint64_t directory)
{
    const struct listing *listing;

    catalog_lock(catalog);
    LIST_FOREACH(listing, &catalog->slots[directory % DIRECTORY_SLOTS].listings, link)
        if (listing->errand.directory.node.ino == directory)
            break;
    catalog_unlock(catalog);
    return listing;
}

void listing_note_miss(struct catalog *catalog, uint64_t directory, int64_t max_age_ms)
{
    struct directory_slot *slot = &catalog->slots[directory % DIRECTORY_SLOTS];
    struct error ignored; /* look-ups go on without the listing */

    catalog_lock(catalog);
    slot->misses = slot->missed_in == directory ? slot->misses + 1 : 1;
    slot->missed_in = directory;
    bool due =
        slot->misses >= MISSES_BEFORE_LISTING && catalog->listing_count < UNASKED_LISTINGS_MAX;
    if (due)
        slot->misses = 0;
    catalog_unlock(catalog);
    if (due)
        (void)join_listing(catalog, directory, max_age_ms, NULL, &ignored);
}
