/*
 * What the desk's own files share. Whatever changes a node, or an open file's second part, does so
 * under a claim on the node's path.
 *
 * Open files, handles and intents each have a record in a logbook. It is written before whatever an
 * heir would have to undo or finish, and erased after. Only a resize shows by the staged length.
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
#include "client/logbook.h"
#include "ufs/upload.h"

#define DESK_BUCKETS 1024
#define DESK_RETRY_SLOTS 256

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
    uint64_t record; /* 0 until it is staged or written */
    unsigned writers;
    bool is_being_written; /* from before the hold on its node until after that */
    bool is_changed;       /* from a change or a publishing, until the workers know */
    struct ufs *outlet;
    int64_t seen_ns;   /* as of when the store had the node */
    bool is_in_store;  /* something may lie under its name */
    bool is_published; /* and that is a version of this very file */
    bool is_mapped;    /* the draft has bytes from a shared mapping */
    bool is_flushed;   /* since it last changed */
    bool is_kept;      /* its staged file, whatever becomes of the draft */
    bool group_yields; /* as ATTRIBUTE_GID_YIELDS; until it is published or given a group */
    struct upload *upload;
    char *journal;               /* the upload's; on the heap */
    const char *upload_path;     /* lies behind that */
    bool has_left_upload;        /* in the store, since it could not be aborted */
    struct error *failure;       /* of the last publishing, if nothing has changed since */
    uint64_t gap_start, gap_end; /* what failed writes have left out, if they differ */
    int gap_code;
};

enum handle_state {
    HANDLE_OFFERED, /* a writer's, whose opener may never have been given it */
    HANDLE_OPEN,
    HANDLE_CLOSING,
};

struct handle {
    struct open_file *file;
    uint64_t id;     /* of its record */
    uint64_t ticket; /* the number of the call that has made it */
    bool writes;
    bool is_lost; /* it wrote, until an heir had to give its draft up */

    /* Under the desk's lock, as its record is. */
    enum handle_state state;
    bool is_inherited;      /* and that call has not come again */
    struct authors authors; /* changes under the claim too */
    LIST_ENTRY(handle) link;
};

struct desk {
    struct desk_config config;
    struct client *client;
    struct names *names;
    struct staging *staging;
    struct herald *herald;
    struct claims claims;
    struct logbook *file_book, *handle_book, *intent_book;
    struct legacy *legacy; /* NULL in a mount's first process */
    bool is_starting;
    bool is_passed_on; /* it has stopped before it could resume */
    _Atomic uint64_t written_files, published_files, published_bytes, failed_publishes;

    /* By the hash of a path: until when an open that came too late for it may come again. */
    _Atomic int64_t retry_due_ms[DESK_RETRY_SLOTS];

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

enum intent_kind { INTENT_CREATE, INTENT_MKDIR, INTENT_REMOVE, INTENT_RENAME, INTENT_ATTRIBUTES };

/* A change of a name or of attributes. It has a claim and a record for as long as it takes. */
struct intent {
    struct desk *desk;
    enum intent_kind kind;
    struct ticket ticket;
    struct site site;
    struct site to; /* of a rename */
    struct attributes attributes;

    /* How far it has got. */
    uint64_t ino; /* of what it makes or changes, or 0 */
    bool holds;   /* that node, which was the store's as of: */
    int64_t seen_ns;
    struct {
        enum move_stage stage;
        bool was_draft;
        bool was_in_store;  /* of a draft: something of its own may lie under the old name */
        uint64_t displaced; /* what had the new name, or 0 */
        char old_version[VERSION_LENGTH_MAX + 1];
        char new_version[VERSION_LENGTH_MAX + 1]; /* "" if it is as before */
    } move;

    uint64_t record;
    bool is_inherited;
    struct claim claim;
    struct handle *handle; /* that a create has made */
};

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

/* The node is not the store's. One that is held is passed over, unless it is removed. */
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

/* desk_records.c */

int desk_open_books(struct desk *desk, struct error *err);

/* Gives the file a record, unless it has one. */
int open_file_enrol(struct open_file *file, struct error *err);

/* Each brings a record up to date. A file that has none is passed over. */
void open_file_save(const struct open_file *file);
void handle_save(const struct handle *handle);
void intent_save(const struct intent *intent);

/* Each is false if the record is malformed. Strings are left in it. */
bool open_file_load(struct reader *record, struct open_file *out, const char **staged_id,
                    struct error *failure);
bool handle_load(struct reader *record, struct handle *out, uint64_t *ino);
bool intent_load(struct reader *record, struct intent *out);

/* desk_handles.c */

/* With no record yet, unless it is the one that an earlier process has made for this call. */
int handle_make(struct desk *desk, struct ticket ticket, uint64_t ino, struct handle **out,
                struct error *err);

/* That one, or NULL. */
struct handle *handle_reclaim(struct desk *desk, struct ticket ticket, uint64_t ino);

/* Its opening has worked, so an heir is to know of it. */
void handle_offer(struct handle *handle);

void handle_add_author(struct handle *handle, pid_t thread);
void handle_remove(struct handle *handle);

/* desk_intents.c */

/* On success intent_end() is due. */
int intent_claim(struct intent *intent, struct error *err);

/* Makes the change, or what is left of it. Then intent_end() is due. */
int intent_run(struct intent *intent, struct error *err);
void intent_end(struct intent *intent);

/* Of its node, if it holds that. */
void intent_let_go(struct intent *intent);

/* All of that, or else the rest of what an earlier process has begun for the same call. */
int intent_perform(struct intent *intent, struct error *err);

/* What intent_run() runs, from the files below. */
int intent_create(struct intent *intent, struct error *err);
int intent_make_directory(struct intent *intent, struct error *err);
int intent_remove(struct intent *intent, struct error *err);
int intent_rename(struct intent *intent, struct error *err);
int intent_set_attributes(struct intent *intent, struct error *err);

/* desk_legacy.c */

/* Takes over what an earlier process has left. */
int legacy_take(struct desk *desk, struct error *err);

/* Whether the desk has resumed, and so the legacy is spent. NULL is allowed, and has. */
bool legacy_stop(struct legacy *legacy);
void legacy_free(struct legacy *legacy);

/* False unless an earlier process has begun that call. Else it is ended, with its result in `rc`.
 */
bool legacy_finish(struct intent *repeated, int *rc, struct error *err);

/* desk_files.c */

/* Once its last writer has gone, and under the claim. It publishes nothing. */
void open_file_end_writing(struct open_file *file, const struct node *node);

/* Marks a draft as kept, and logs that. */
void open_file_keep(struct open_file *file, const char *url);

/* As desk_release(), for a handle that nobody has been given. */
void handle_revoke(struct handle *handle);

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

/* For a node that has left. A look-up may have taken its name before the change could. */
void departure_record(struct desk *desk, uint64_t ino);

/*
 * An open has come too late for the node. The kernel tries the name again, but only once, so for a
 * moment whatever departs from there is saved as if it were open.
 */
void departure_expect_retry(struct desk *desk, const struct node *node);

/* Holds a node during a change in the store, which a listing could take for somebody else's. */
struct grip {
    struct intent *intent;  /* which holds it, unless the file's writers do */
    struct open_file *file; /* NULL unless it is open */
};

/* `node` is the intent's `ino`. */
int grip_begin(struct grip *grip, struct intent *intent, const struct node *node,
               struct error *err);

/* `outcome` is the store's. */
void grip_end(struct grip *grip, int outcome);

/* draft.c. All under the claim on `node`, which is the file's, and which they keep up to date. */

/* Brings the file's first `size` bytes to staging, unless it is there. */
int draft_stage(struct open_file *file, const struct node *node, uint64_t size, struct error *err);

int draft_write(struct open_file *file, struct node *node, const struct desk_write *write,
                struct error *err);
int draft_resize(struct open_file *file, struct node *node, uint64_t size, struct error *err);

/* Makes the node a draft, of the size that is in staging. */
int draft_match_node(struct open_file *file, struct node *node, struct error *err);

void draft_note_gap(struct open_file *file, uint64_t start, uint64_t end, int code);
bool draft_has_gap(const struct open_file *file);

/* Why the file must not be published, or 0. */
int draft_check_whole(const struct open_file *file, const struct node *node, struct error *err);

/* Puts it in the store as `path`, and leaves the node to draft_adopt(). It logs a failure. */
int draft_send(struct open_file *file, const struct node *node, const char *path,
               struct stored *out, struct error *err);

/* Gives the node what the store has made of it, and tells the workers. */
int draft_adopt(struct open_file *file, const struct node *node, const char *path,
                const struct stored *stored, struct error *err);

/* Publishes the file under its own name, if it is a draft and has a name. It logs a failure. */
int draft_publish(struct open_file *file, struct node *node, struct error *err);

/* Aborts what has been sent ahead. */
void draft_drop_upload(struct open_file *file);

/* And lets go of the staged bytes. */
void draft_drop(struct open_file *file);

/* For bytes that the user has discarded. A publishing that a kill has cut short keeps none. */
void draft_unmark(struct open_file *file);
