/*
 * What the desk's own files share. Whatever changes a node, or an open file's second part, does so
 * under a claim on the node's path.
 */
#pragma once

#include <stdatomic.h>

#include "base/crew.h"
#include "base/metrics.h"
#include "cache/amend.h"
#include "client/authors.h"
#include "client/claims.h"
#include "client/desk.h"
#include "client/herald.h"
#include "ufs/upload.h"

#define DESK_BUCKETS 1024
#define DESK_MISS_SLOTS 256

struct open_file {
    struct desk *desk;
    uint64_t ino;

    /* Under the desk's lock. */
    unsigned holds; /* its handles', and those of calls that are about it */
    LIST_HEAD(, handle) handles;
    struct staged *_Atomic staged; /* all its bytes, or NULL; changes under the claim too */
    bool is_departing;             /* it is losing its name, and is not being saved */
    LIST_ENTRY(open_file) link;

    /* Under the claim. While it has writers, its node is held. */
    unsigned writers;
    struct ufs *outlet;
    int64_t seen_ns;   /* as of when the store had the node */
    bool is_in_store;  /* something may lie under its name */
    bool is_published; /* and that is a version of this very file */
    bool is_mapped;    /* the draft has bytes from a shared mapping */
    bool is_flushed;   /* since it last changed */
    bool group_yields; /* as ATTRIBUTE_GID_YIELDS; until it is published or given a group */
    struct upload *upload;
    char *journal;               /* the upload's; on the heap */
    const char *upload_path;     /* lies behind that */
    bool has_left_upload;        /* in the store, since it could not be aborted */
    struct error *failure;       /* of the last publishing, if nothing has changed since */
    uint64_t gap_start, gap_end; /* what failed writes have left out, if they differ */
    int gap_code;
};

struct handle {
    struct open_file *file;
    bool writes;
    struct authors authors; /* under the claim */
    LIST_ENTRY(handle) link;
};

struct desk {
    struct desk_config config;
    struct client *client;
    struct names *names;
    struct staging *staging;
    struct herald *herald;
    struct claims claims;
    _Atomic uint64_t written_files, published_files, published_bytes, failed_publishes;

    /* By the hash of a path: until when an open that came too late for it may come again. */
    _Atomic int64_t retry_due_ms[DESK_MISS_SLOTS];

    /* Aborts the uploads that have been left in the store. */
    struct crew *sweeper;
    struct task sweep;
    _Atomic bool may_have_leftovers, is_sweeping, is_stopping;

    struct collector collector;
    struct task recount; /* of kept files, by the sweeper */
    _Atomic bool is_recounting;

    pthread_mutex_t lock;
    LIST_HEAD(open_files, open_file) buckets[DESK_BUCKETS];
};

/* A node, or with a `name` the place of its child. The rest is valid while it is claimed. */
struct site {
    uint64_t ino;
    const char *name;

    struct node_copy copy;
    char path[PATH_LENGTH_MAX + 1];
};

/* An initialiser would zero kilobytes on every write. */
static inline void site_init(struct site *site, uint64_t ino, const char *name)
{
    site->ino = ino;
    site->name = name;
}

/* desk.c */

/*
 * Claims one site, or two in one source (-EXDEV): a node by itself, or a name with all below it. On
 * success claim_end() is due.
 */
int desk_claim(struct desk *desk, struct claim *claim, struct site *one, struct site *other,
               struct error *err);

/* NULL, with -EROFS, if the node's source is not to be written. */
struct ufs *desk_outlet(const struct desk *desk, const struct node *node, struct error *err);

/* Starts an amendment of `node`. */
struct amendment desk_amendment(const struct desk *desk, const struct node *node);

/* Gives the node what a store has made of it. */
int desk_adopt(struct desk *desk, const struct node *node, const struct ufs *outlet,
               const struct stored *stored, struct error *err);

/* The node is not the store's. It must not be held. */
void desk_retire(struct desk *desk, uint64_t ino);

/* A name has come or gone, which programs tell by the directory's time. */
void desk_touch(struct desk *desk, uint64_t directory);

void desk_format_url(const struct desk *desk, const struct node *node, const char *path,
                     char out[SOURCE_URL_MAX]);

/* The store has just answered, so this is a good time to abort what has been left there. */
void desk_sweep(struct desk *desk);

/* With a hold. NULL if it is not open and `creates` is false, or if there is no memory. */
struct open_file *open_file_get(struct desk *desk, uint64_t ino, bool creates);

/* NULL is allowed. */
void open_file_let_go(struct open_file *file);

/* desk_metrics.c */

void desk_register_metrics(struct desk *desk);

/* Logs and records that a file has not been published. A release has nobody to tell. */
void desk_report_failure(const struct desk *desk, const struct node *node, bool is_renaming,
                         const struct error *err);

/* desk_files.c */

/* Ends a file's life on the desk, as desk_stop() says. */
void open_file_abandon(struct open_file *file, bool is_closed);

/* desk_names.c. All under the claim on the site or the node. */

/* The node for a new name, whose strings are the site's. */
struct node desk_new_node(const struct site *site, uint32_t type,
                          const struct attributes *attributes);

/* As desk_outlet(), if the store can also take the site's name. */
struct ufs *desk_check_newcomer(struct desk *desk, const struct site *site, struct error *err);

/* A directory has been removed or renamed. */
void desk_forget_directory(struct desk *desk, uint32_t source);

/* A node that is about to lose its name. */
struct departure {
    struct node_copy copy;
    struct open_file *file; /* NULL for a directory */
};

/*
 * Returns 1 with what has the site's name, or 0 if nothing has; departure_end() is then due. An
 * open file is brought to staging, so that it can still be used. Opens of any other wait.
 */
int departure_prepare(struct departure *departure, struct desk *desk, const struct site *site,
                      struct error *err);
void departure_end(struct departure *departure, bool has_left);

/*
 * An open has come too late for the node. The kernel tries the name again, but only once, so for a
 * moment whatever departs from there is saved as if it were open.
 */
void departure_expect_retry(struct desk *desk, const struct node *node);

/* Holds a node during a change in the store, which a listing could take for somebody else's. */
struct grip {
    struct desk *desk;
    uint64_t ino;
    struct open_file *file; /* NULL unless it is open */
    bool is_own;            /* otherwise the file's writers hold it */
    int64_t seen_ns;
};

int grip_begin(struct grip *grip, struct desk *desk, const struct node *node, struct error *err);

/* `outcome` is the store's. */
void grip_end(struct grip *grip, int outcome);

/* draft.c. All under the claim on `node`, which is the file's, and which they keep up to date. */

/* Brings the file's first `size` bytes to staging, unless it is there. */
int draft_stage(struct open_file *file, const struct node *node, uint64_t size, struct error *err);

int draft_write(struct open_file *file, struct node *node, const struct desk_write *write,
                struct error *err);
int draft_resize(struct open_file *file, struct node *node, uint64_t size, struct error *err);

bool draft_has_gap(const struct open_file *file);

/* Why the file must not be published, or 0. */
int draft_check_whole(const struct open_file *file, const struct node *node, struct error *err);

/* Puts it in the store as `path`, and leaves the node to desk_adopt(). It logs a failure. */
int draft_send(struct open_file *file, const struct node *node, const char *path,
               struct stored *out, struct error *err);

/* Publishes the file under its own name, if it is a draft and has a name. It logs a failure. */
int draft_publish(struct open_file *file, struct node *node, struct error *err);

/* Aborts what has been sent ahead. */
void draft_drop_upload(struct open_file *file);

/* And lets go of the staged bytes. */
void draft_drop(struct open_file *file);
