/*
 * What the catalog's own files share. Upstream answers on threads that must not wait, so each
 * answer is posted to the catalog's one thread, which writes it to the namespace and tells those
 * who asked.
 */
#pragma once

#include <stdatomic.h>

#include "base/loop.h"
#include "base/waits.h"
#include "cache/catalog.h"
#include "cache/health.h"

#define DIRECTORY_SLOTS 4096

/* One query upstream, about one directory. */
struct errand {
    struct catalog *catalog;
    struct query query;
    int64_t max_age_ms; /* as it was asked for; the query's may be less */
    int64_t asked_ns;
    struct node_copy directory;

    /* On the catalog's thread. The first is called once for each errand_send(). */
    void (*answered)(struct errand *errand);
    /* While it is under way, a few times a second. False once there is no more need. */
    bool (*watch)(struct errand *errand, int64_t waited_ms);

    struct task task;
    bool overdue, watched; /* under the lock, as are the links */
    LIST_ENTRY(errand) overdue_link;
    TAILQ_ENTRY(errand) watch_link;
};

struct waiter {
    catalog_done *done;
    void *arg;
    bool may_fall_back; /* on an answer that is too old, if the origin is out of reach */
    SLIST_ENTRY(waiter) link;
};

struct directory_slot {
    LIST_HEAD(, listing) listings;
    uint64_t missed_in; /* the directory that `misses` counts for; another may take the slot */
    unsigned misses;
};

struct source_state {
    struct health health;
    LIST_HEAD(, errand) overdue;
    _Atomic int64_t refreshed_ns; /* upstream's answers must be from after this */
};

struct catalog {
    struct catalog_config config;
    struct loop *recorder; /* it may wait for the local disk */
    struct event *ticker;  /* NULL once it is stopping */
    pthread_mutex_t lock;  /* guards all below */
    TAILQ_HEAD(, errand) watched;
    LIST_HEAD(, catalog_move) moves;
    unsigned listing_count;
    struct directory_slot slots[DIRECTORY_SLOTS];
    struct source_state sources[];
};

static inline void catalog_lock(struct catalog *catalog)
{
    waits_lock(&catalog->lock, WAIT_CATALOG_LOCK);
}

static inline void catalog_unlock(struct catalog *catalog)
{
    pthread_mutex_unlock(&catalog->lock);
}

static inline const struct catalog_source *source_of(const struct catalog *catalog,
                                                     const struct node *node)
{
    return &catalog->config.sources[node->source];
}

/* How long before its TTL ends a fact is worth renewing in the background. */
static inline int64_t renewal_lead_ms(int64_t ttl_ms)
{
    return ttl_ms / 4;
}

/* Whether an error says that the origin could not be asked, and not what it answered. */
static inline bool is_outage(int code)
{
    return code < 0 && code != -ENOENT && code != -EACCES && code != -ECANCELED;
}

/* catalog.c */

int catalog_get_directory(struct catalog *catalog, uint64_t ino, struct node_copy *out,
                          struct error *err);
void waiter_tell_node(const struct waiter *waiter, struct catalog *catalog,
                      const struct node *node);
void waiter_tell_error(const struct waiter *waiter, const struct error *err);

/* errand.c */

/* The errand starts zeroed. The caller goes on to set the query's kind and path, and the hooks. */
int errand_prepare(struct errand *errand, struct catalog *catalog, uint64_t directory,
                   int64_t max_age_ms, struct error *err);
void errand_send(struct errand *errand);
int64_t errand_as_of_ns(const struct errand *errand);

/*
 * For an answered(). True if the directory has been renamed meanwhile, which voids the answer. The
 * errand is then as errand_prepare() leaves it, and its query has its kind and path still.
 */
bool errand_follow_rename(struct errand *errand);

/* As namespace_record(). An error goes into the query. */
int errand_record(struct errand *errand, const struct writer *entries, int64_t as_of_ns,
                  struct writer *shadowed);

/* Its query has failed, and nobody who waits will hear of that. */
void errand_note_failure(const struct errand *errand);

/* For a watch(). Once it has waited too long, it counts against the origin's health. */
bool errand_is_overdue(struct errand *errand, int64_t waited_ms);

/* The catalog's ticker. */
void errands_watch(evutil_socket_t none, short what, void *arg);

bool origin_is_down(struct catalog *catalog, const struct node *directory);

/* Whether a query about this name is overdue, so that another would only wait too. */
bool origin_hangs_on(struct catalog *catalog, const struct node *node);

/*
 * Asks about the directory's `child`, or with NULL about itself, only to learn of the origin's
 * health, unless one just did.
 */
void origin_probe(struct catalog *catalog, const struct node *directory, const struct node *child);

/* listing.c */

/* A look-up found a name missing or ageing. After a few, its directory is listed unasked. */
void listing_note_miss(struct catalog *catalog, uint64_t directory, int64_t max_age_ms);
