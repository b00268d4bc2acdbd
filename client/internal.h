/* What the client's own files share. */
#pragma once

#include <stdatomic.h>

#include "client/client.h"
#include "client/outlets.h"

/* The `source` of the top of a tree of several. */
#define CLIENT_TOP_SOURCE SOURCES_MAX

/* One source in the tree. It outlasts its removal, as its nodes do. */
struct branch {
    const struct source *_Atomic source;
    _Atomic unsigned replicas;
    _Atomic uint64_t view;      /* source_view_digest() at the workers */
    struct ufs *_Atomic outlet; /* NULL unless it may be written */
    char *top_version;          /* by the workers, when it was added */
    struct entry top;           /* likewise, without its strings */
    uint64_t top_ino;
    uint64_t outdated_ino; /* a top that was made stale at the take-over, or 0 */
    bool is_removed;
};

struct client {
    struct cluster *cluster;
    uint64_t salt;
    struct names *names;
    struct catalog *catalog;
    struct fallback *fallback; /* NULL if there is none */

    /* Only branches*.c change these. `served` has the workers' name for each one's store. */
    _Atomic uint32_t branch_count;
    struct branch branches[SOURCES_MAX];
    struct catalog_source served[SOURCES_MAX + 1];
    bool writes;
    struct outlets outlets;
    struct estate *estate;
    struct sources inherited; /* for the branches that an earlier process has removed */

    /* Guesses at what comes next. The pointers are NULL with prefetch off. */
    struct pull *pull; /* and without members */
    struct readahead *readahead;
    struct neighbours *neighbours;
    _Atomic unsigned loads_in_flight;
    _Atomic int64_t listed_ms;         /* when a reader last asked for a listing */
    _Atomic unsigned listings_awaited; /* by readers, in this walk */
    _Atomic uint64_t listed_in;        /* the parent of the directory last listed */
    _Atomic int64_t guess_again_ms;    /* after a guessed listing has failed */
    _Atomic unsigned listings_ahead;
};

static inline struct file_ref client_file_ref(const struct client *client, const struct node *file)
{
    const struct catalog_source *served = &client->served[file->source];

    return (struct file_ref){served->store, file->path, file->entry.version, file->entry.size,
                             served->salt};
}

static inline unsigned client_replicas(const struct client *client, const struct node *file)
{
    return client->branches[file->source].replicas;
}

/* queries.c */

/* A catalog's upstream. */
void client_query(void *cluster, struct query *query);
uint64_t client_query_key(const struct query *query);

/* How many listings may be under way for nobody, without holding up those who wait. */
unsigned client_spare_listings(struct client *client);

/* branches.c */

int branches_plant(struct client *client, const struct sources *sources, struct error *err);
void branches_clear(struct client *client);

/* Whether it is of that name and place, be it shown or removed. */
bool branch_is_for(const struct branch *branch, const struct source *source);

/* Gives a branch a new top, whose name takes the place of any other. */
int branch_graft(struct client *client, uint32_t index, struct error *err);

/* Whether two versions, each by another host, are of the same directory. */
bool branches_are_one_directory(const char *version, const char *other);

/* Asks `cluster` about a source's top. `version` is the caller's to free; the entry has no strings.
 */
int branches_stat_top(struct cluster *cluster, const char *store, const struct source *source,
                      int64_t max_age_ms, struct entry *out, char **version, struct error *err);

/* branches_kept.c */

/* Leaves the first `count` branches in the estate. */
int branches_keep(struct client *client, uint32_t count, struct error *err);

/* Takes over the estate's, and asks nobody. Returns 1 if they show all of `sources`, and else 0. */
int branches_inherit(struct client *client, const struct sources *sources, struct error *err);
