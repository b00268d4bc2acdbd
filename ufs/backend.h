/* What a kind of under-store provides, and what it is given. */
#pragma once

#include "ufs/convoy.h"
#include "ufs/fellows.h"
#include "ufs/http.h"
#include "ufs/memo.h"
#include "ufs/ufs.h"

struct change_ops;

/* The first member of each back end's own state. */
struct ufs {
    const struct ufs_ops *ops;
    struct ufs_engine *engine;
    const struct source *source;
    struct manifest *manifest; /* NULL unless one stands in for the listings */
    struct opener *opener;     /* NULL unless it was left to open in the background */
    bool is_resumed;           /* then its source has been open in an earlier process */
    struct memo memo;

    /* Of a back end that speaks HTTP. Its open() may change the site before the first request. */
    struct http_site site;
    struct fellows fellows;
    struct convoys convoys;
};

/*
 * Requests arrive checked: the path lies under the prefix, and a read is not empty. A back end ends
 * each with ufs_query_done() or ufs_read_done().
 */
struct ufs_ops {
    size_t state_size;
    /* Fills in the zeroed rest of the state. May block for a few seconds. Optional. */
    int (*open)(struct ufs *ufs, struct error *err);
    /* Proves that the prefix can be listed, as briefly. Not called if there is a manifest. */
    int (*probe)(struct ufs *ufs, struct error *err);
    /* Reads its tokens again. Optional. */
    int (*reload)(struct ufs *ufs, struct error *err);
    /* Also called after a failed open(). Optional. */
    void (*close)(struct ufs *ufs);
    void (*stat)(struct ufs *ufs, struct query *query);
    /* As stat(), for what is thought to be a file. It need not look for a directory. */
    void (*stat_file)(struct ufs *ufs, struct query *query);
    void (*list)(struct ufs *ufs, struct query *query);
    void (*read)(struct ufs *ufs, struct ufs_read *read);
    const struct change_ops *change; /* NULL if it can only be read */
};

extern const struct ufs_ops s3_ops, web_ops, local_ops;

/* What a store without modes shows. */
struct entry ufs_file_entry(const char *name, const char *version, uint64_t size, int64_t mtime_s);
struct entry ufs_directory_entry(const char *name);

/* Whether a filesystem could show `name` in the listed directory. If not, it is logged. */
bool ufs_list_admits(const struct ufs *ufs, const struct query *query, const char *name);

/* Adds an entry to a list's answer, or hides it if no filesystem could show it. */
void ufs_list_add(const struct ufs *ufs, struct query *query, const struct entry *entry);

/* Logs that a list leaves out `name`. */
void ufs_list_hide(const struct ufs *ufs, const struct query *query, const char *name,
                   const char *reason);

/* `outcome` has code 0 on success; an error gains the URL. It may be the request's own `error`. */
void ufs_query_done(const struct ufs *ufs, struct query *query, const struct error *outcome);
void ufs_read_done(const struct ufs *ufs, struct ufs_read *read, const struct error *outcome);

/* Counts the next bytes of a read and gives them to its reader. */
void ufs_read_advance(const struct ufs *ufs, struct ufs_read *read, const void *bytes, size_t size);

/*
 * A version for a file whose validators are not known: it stands for the bytes as they are now, by
 * the store's clock. A read fails if the file is dated later, or differs from the first reply.
 */
void ufs_issue_version(const struct ufs *ufs, char out[VERSION_LENGTH_MAX + 1]);

/* Starts an exchange with the source's site, unless it has one of its own. */
void ufs_http_start(const struct ufs *ufs, struct http_exchange *exchange);

/* Each starts the threads that it takes, the first time. */
int ufs_engine_allow_changes(struct ufs_engine *engine, struct error *err);
int ufs_engine_allow_late_opens(struct ufs_engine *engine, struct error *err);

/* For a source with `rw`. Changes have threads and connections of their own, so no read waits. */
void ufs_http_start_change(const struct ufs *ufs, struct http_exchange *exchange);

/* Likewise: runs a task on one of `in_flight` threads, in turn. False if the engine has stopped. */
bool ufs_post_change(const struct ufs *ufs, struct task *task);

/* After ufs_engine_allow_late_opens(): likewise, on a thread for opening under-stores. */
bool ufs_post_opening(const struct ufs *ufs, struct task *task);

const struct part_limits *ufs_part_limits(const struct ufs *ufs);

/* For an error that is final: counts it, puts the URL of `path` in front, and returns its code. */
int ufs_blame(const struct ufs *ufs, const char *path, struct error *err);

/* Runs a task that may block on a thread of its own. False if the engine has stopped. */
bool ufs_post_blocking(const struct ufs *ufs, struct task *task);

/* For a back end with threads of its own, whose requests the engine cannot cancel itself. */
struct ufs_stopper {
    void (*stop)(struct ufs_stopper *stopper); /* as ufs_engine_stop() */
    LIST_ENTRY(ufs_stopper) link;
};

/* It is called when the engine stops, or at once if it has. */
void ufs_add_stopper(const struct ufs *ufs, struct ufs_stopper *stopper);
void ufs_remove_stopper(const struct ufs *ufs, struct ufs_stopper *stopper);

/* Counts a request that is neither an HTTP exchange nor a blocking task. */
void ufs_count_request(const struct ufs *ufs);

struct origin_meter *ufs_meter(const struct ufs *ufs);

void ufs_count_race(const struct ufs *ufs, uint64_t bytes);

/* How many blocking calls may be in flight for one under-store. */
unsigned ufs_blocking_threads(const struct ufs *ufs);

/* For keepsake_init(). */
const char *ufs_state_dir(const struct ufs *ufs);

int64_t ufs_deadline_ms(const struct ufs *ufs);
bool ufs_is_stopping(const struct ufs *ufs);
int64_t ufs_settle_ms(const struct ufs *ufs);
