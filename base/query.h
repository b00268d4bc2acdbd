/*
 * Questions about names. The same query travels from a mount's namespace to a worker's and on to
 * the under-store, and entries have one encoding on the wire, in LMDB and in between.
 */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/path.h"

/* Stores without owners give this uid and gid; a mount shows its own user instead. */
#define OWNER_UNKNOWN UINT32_MAX

/* A file or a directory. The strings are borrowed. */
struct entry {
    const char *name;
    const char *version; /* opaque, and different whenever the bytes are; see entry_is_bare() */
    uint64_t size;
    int64_t mtime_ns; /* since 1970; 0 if unknown */
    uint32_t mode;    /* S_IFREG or S_IFDIR, and the permissions */
    uint32_t uid;
    uint32_t gid;
};

/* A file with no version is a name alone: a list may give it, and a stat must tell the rest. */
bool entry_is_bare(const struct entry *entry);

void entry_put(struct writer *writer, const struct entry *entry);

/* False at the end of the input, and on a malformed entry, which sets `failed`. */
bool entry_get(struct reader *reader, struct entry *entry);

enum query_kind {
    /* One entry, named as the last part of the path. If a file and a directory share the name,
     * it is the directory. */
    QUERY_STAT,
    /* One page of a directory's entries, in any order. A page may be empty, and a name may come
     * more than once. */
    QUERY_LIST,
};

/* The asker fills in the first part, zeroes the rest, and keeps it all alive until `done`. */
struct query {
    enum query_kind kind;
    const char *store;
    const char *path;
    const char *cursor; /* of a list: "" at first, then the last page's `next_cursor` */
    int64_t max_age_ms; /* how old an answer from a cache may be */
    /* Called exactly once, on any thread, perhaps before the query's submission returns. */
    void (*done)(struct query *query);
    int64_t listing_ms; /* of a later page: how long ago the first was asked for */
    bool is_hurried;    /* of a stat in an under-store: a listing waits for it */

    struct writer entries;
    char *next_cursor; /* on the heap; NULL on the last page */
    int64_t age_ms;    /* how long before the query began the under-store gave this answer */
    /* -ENOENT means that the under-store said so, and never that it could not be asked. */
    struct error error;
};

/* Frees the answer, so that the query can be dropped or asked again. */
void query_clear(struct query *query);
