/* The catalog's look-ups of single names. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "cache/errand.h"

/* A listing that is out of date sooner than this saves no look-ups. */
#define USEFUL_TTL_MS 1000

struct lookup {
    struct errand errand;
    struct waiter waiter; /* with no `done` if nobody waits */
    char path[PATH_LENGTH_MAX + 1];
};

static struct lookup *lookup_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct lookup, errand);
}

static void tell_absent(const struct waiter *waiter, int64_t max_age_ms)
{
    static const struct error absent = {-ENOENT, "no such file or directory"};

    waiter->done(waiter->arg, &(struct catalog_answer){
                                  NULL, &absent, MIN(max_age_ms / 4, CATALOG_ABSENCE_MS_MAX)});
}

static int find_name(struct lookup *lookup, struct node_copy *out, struct error *err)
{
    const struct errand *errand = &lookup->errand;

    return namespace_find(errand->catalog->config.names, errand->directory.node.ino,
                          path_name(lookup->path), out, err);
}

/* Tells the waiter what the name last led to, if that is allowed and has not been disproved. */
static void fall_back(struct lookup *lookup)
{
    struct node_copy found;
    struct error ignored; /* the waiter will hear upstream's */

    if (!lookup->waiter.may_fall_back || find_name(lookup, &found, &ignored) <= 0 ||
        found.node.stale)
        return;
    waiter_tell_node(&lookup->waiter, lookup->errand.catalog, &found.node);
    lookup->waiter = (struct waiter){0};
}

static bool watch_lookup(struct errand *errand, int64_t waited_ms)
{
    bool is_overdue = errand_is_overdue(errand, waited_ms);

    if (is_overdue || origin_is_down(errand->catalog, &errand->directory.node))
        fall_back(lookup_of(errand));
    return !is_overdue;
}

/* So that an outage does not bring back what the origin has refused. */
static void note_refusal(struct lookup *lookup)
{
    struct node_copy found;
    struct error ignored; /* the refusal is what matters */

    if (find_name(lookup, &found, &ignored) > 0 && !found.node.stale)
        namespace_set_stale(lookup->errand.catalog->config.names, found.node.ino,
                            lookup->errand.asked_ns, &ignored);
}

/* Whoever allows no age thinks that it has changed, perhaps since a listing has begun. */
static int record_absence(struct lookup *lookup)
{
    struct errand *errand = &lookup->errand;
    uint64_t directory = errand->directory.node.ino;
    bool may_be_brought = errand->max_age_ms == 0 && catalog_is_listing(errand->catalog, directory);

    return (may_be_brought ? namespace_deny : namespace_forget)(
        errand->catalog->config.names, directory, path_name(lookup->path), errand->asked_ns,
        &errand->query.error);
}

static int record(struct lookup *lookup)
{
    struct errand *errand = &lookup->errand;
    struct query *query = &errand->query;

    if (query->error.code == 0)
        return errand_record(errand, &query->entries, errand_as_of_ns(errand), NULL);
    if (query->error.code == -ENOENT)
        return record_absence(lookup);
    if (query->error.code == -EACCES)
        note_refusal(lookup);
    else if (is_outage(query->error.code))
        fall_back(lookup);
    return query->error.code;
}

static int set_path(struct lookup *lookup, const char *name, struct error *err)
{
    if (path_join(lookup->path, lookup->errand.directory.node.path, name) < 0)
        return error_set(err, -ENAMETOOLONG, "a path may have %d bytes", PATH_LENGTH_MAX);
    return 0;
}

/* False if it has failed instead. */
static bool ask_again(struct lookup *lookup)
{
    char name[NAME_LENGTH_MAX + 1];

    (void)snprintf(name, sizeof name, "%s", path_name(lookup->path));
    if (set_path(lookup, name, &lookup->errand.query.error) < 0) {
        lookup->waiter.may_fall_back = false;
        return false;
    }
    errand_send(&lookup->errand);
    return true;
}

static void lookup_answered(struct errand *errand)
{
    struct lookup *lookup = lookup_of(errand);
    struct error *err = &errand->query.error;
    struct node_copy found;

    if (errand_follow_rename(errand) && ask_again(lookup))
        return;
    int known = record(lookup) == 0 ? find_name(lookup, &found, err) : -1;
    if (known > 0 && entry_is_bare(&found.node.entry))
        known = error_set(err, -EIO, "/%s has no size or version", lookup->path);
    if (!lookup->waiter.done && known < 0)
        errand_note_failure(errand);
    else if (known < 0)
        waiter_tell_error(&lookup->waiter, err);
    else if (lookup->waiter.done && known == 0)
        tell_absent(&lookup->waiter, errand->max_age_ms);
    else if (lookup->waiter.done)
        waiter_tell_node(&lookup->waiter, errand->catalog, &found.node);
    query_clear(&errand->query);
    free(lookup);
}

static int ask_for_name(struct catalog *catalog, uint64_t directory, const char *name,
                        int64_t max_age_ms, const struct waiter *waiter, struct error *err)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    int rc = lookup ? errand_prepare(&lookup->errand, catalog, directory, max_age_ms, err)
                    : error_no_memory(err);

    if (rc == 0)
        rc = set_path(lookup, name, err);
    if (rc < 0) {
        free(lookup);
        return rc;
    }
    lookup->waiter = *waiter;
    lookup->errand.query.kind = QUERY_STAT;
    lookup->errand.query.path = lookup->path;
    lookup->errand.answered = lookup_answered;
    lookup->errand.watch = waiter->may_fall_back ? watch_lookup : NULL;
    errand_send(&lookup->errand);
    return 0;
}

/* Renews names that are in use before they expire, so that a job never waits for that. */
static void renew_if_ageing(struct catalog *catalog, const struct node *parent,
                            const struct node *child)
{
    int64_t ttl_ms = source_of(catalog, parent)->ttl_ms;
    int64_t ageing_ms = ttl_ms - renewal_lead_ms(ttl_ms);
    struct error ignored; /* it will be asked for when it has expired */

    if (ttl_ms < USEFUL_TTL_MS || node_age_ms(child->seen_ns) <= ageing_ms)
        return;
    if (node_age_ms(parent->listed_ns) > ageing_ms)
        listing_note_miss(catalog, parent->ino, ttl_ms / 2);
    if (!catalog_is_listing(catalog, parent->ino))
        ask_for_name(catalog, parent->ino, child->entry.name, ttl_ms / 2, &(struct waiter){0},
                     &ignored);
}

/* Tells `waiter`, now or later, unless it returns an error. */
static int look_up(struct catalog *catalog, uint64_t directory, const char *name,
                   int64_t max_age_ms, struct waiter *waiter, struct error *err)
{
    struct node_copy parent;
    struct node_copy child;

    if (!path_name_is_valid(name))
        return error_set(err, -ENAMETOOLONG, "a name may have 1 to %d bytes", NAME_LENGTH_MAX);
    if (catalog_get_directory(catalog, directory, &parent, err) < 0)
        return err->code;
    int known = namespace_find(catalog->config.names, directory, name, &child, err);
    if (known < 0)
        return known;
    if (known && child.node.stale)
        return ask_for_name(catalog, directory, name, 0, waiter, err);

    waiter->may_fall_back = known && max_age_ms > 0;
    max_age_ms = MIN(max_age_ms, source_of(catalog, &parent.node)->ttl_ms);
    bool is_fresh = known && node_age_ms(child.node.seen_ns) <= max_age_ms;
    if (is_fresh || (waiter->may_fall_back && (origin_is_down(catalog, &parent.node) ||
                                               origin_hangs_on(catalog, &child.node)))) {
        if (is_fresh)
            renew_if_ageing(catalog, &parent.node, &child.node);
        else
            origin_probe(catalog, &parent.node, &child.node);
        waiter_tell_node(waiter, catalog, &child.node);
        return 0;
    }
    /* A store's listing proves no absence: index pages leave out dot files, for one. */
    if (!known && parent.node.listed_ns == NODE_ALWAYS) {
        tell_absent(waiter, max_age_ms);
        return 0;
    }
    if (node_age_ms(parent.node.listed_ns) > max_age_ms && max_age_ms >= USEFUL_TTL_MS)
        listing_note_miss(catalog, directory, max_age_ms);
    return ask_for_name(catalog, directory, name, max_age_ms, waiter, err);
}

void catalog_lookup(struct catalog *catalog, uint64_t directory, const char *name,
                    int64_t max_age_ms, catalog_done *done, void *arg)
{
    struct waiter asker = {done, arg};
    struct error err;

    if (look_up(catalog, directory, name, max_age_ms, &asker, &err) < 0)
        waiter_tell_error(&asker, &err);
}
