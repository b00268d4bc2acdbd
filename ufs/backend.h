/* What a kind of under-store provides, and what it is given. */
#pragma once

#include "ufs/fellows.h"
#include "ufs/http.h"
#include "ufs/ufs.h"

/* The first member of each back end's own state. */
struct ufs {
    const struct ufs_ops *ops;
    struct ufs_engine *engine;
    const struct source *source;
    struct fellows fellows;
};

/*
 * Requests arrive checked: the path lies under the prefix, and a read is not empty. A back end ends
 * each with ufs_query_done() or ufs_read_done().
 */
struct ufs_ops {
    size_t state_size;
    /* Fills in the zeroed rest of the state, and proves that the prefix can be listed. */
    int (*open)(struct ufs *ufs, struct error *err);
    /* Also called after a failed open(). Optional. */
    void (*close)(struct ufs *ufs);
    void (*stat)(struct ufs *ufs, struct query *query);
    void (*list)(struct ufs *ufs, struct query *query);
    void (*read)(struct ufs *ufs, struct ufs_read *read);
};

extern const struct ufs_ops s3_ops, web_ops, local_ops;

/* What a store without modes shows. */
struct entry ufs_file_entry(const char *name, const char *version, uint64_t size, int64_t mtime_s);
struct entry ufs_directory_entry(const char *name);

/* Adds an entry to a list's answer, or hides it if no filesystem could show it. */
void ufs_list_add(const struct ufs *ufs, struct query *query, const struct entry *entry);

/* Logs that a list leaves out `name`. */
void ufs_list_hide(const struct ufs *ufs, const struct query *query, const char *name,
                   const char *reason);

/* `outcome` has code 0 on success; an error gains the URL. It may be the request's own `error`. */
void ufs_query_done(const struct ufs *ufs, struct query *query, const struct error *outcome);
void ufs_read_done(const struct ufs *ufs, struct ufs_read *read, const struct error *outcome);

/* Counts the next bytes of a read and reports them. They are already in its buffer, if any. */
void ufs_read_advance(const struct ufs *ufs, struct ufs_read *read, const void *bytes, size_t size);

struct http_pool *ufs_http_pool(const struct ufs *ufs);

/* Runs a task that may block on a thread of its own. False if the engine has stopped. */
bool ufs_post_blocking(const struct ufs *ufs, struct task *task);

bool ufs_is_stopping(const struct ufs *ufs);
int64_t ufs_settle_ms(const struct ufs *ufs);
