/* What the namespace's own files share. Functions with a transaction return an LMDB code. */
#pragma once

#include <limits.h>

#include "cache/lineage.h"
#include "cache/namespace.h"
#include "cache/tables.h"

/* Rows in one write transaction, which bounds the memory of its dirty pages. */
#define BATCH_ROWS 4096

struct names {
    struct database database;
    struct lineage *lineage;
    bool keep_replaced;
    bool is_lasting;
    bool is_nameless;
    struct estate *estate;
    const char *item; /* the file's name in the estate */
    char folder[PATH_MAX];
    char file[PATH_MAX + 32];
    struct collector collector;
};

/* names.c */

/* Begins to read. `txn` is NULL after a failure. */
int names_begin(struct names *names, MDB_txn **txn);

/* Ends that, and turns `code` into 0 or an error; MDB_NOTFOUND is none. Like names_write(), it
 * never returns from damage. */
int names_finish(struct names *names, MDB_txn *txn, int code, struct error *err);

/* Runs `change` in a transaction of its own; again from its start, if that finds no room. */
int names_write(struct names *names, int (*change)(struct names *names, MDB_txn *txn, void *arg),
                void *arg, struct error *err);

/* namespace.c */

/*
 * Changes a directory's rows in several transactions. `batch` goes on from `walk` for BATCH_ROWS
 * changes at most, and returns MDB_NOTFOUND at the directory's end. It may be run twice.
 */
int names_change_in_batches(struct names *names, uint64_t directory,
                            int (*batch)(struct names *names, MDB_txn *txn, struct name_walk *walk,
                                         void *arg),
                            void *arg, struct error *err);

/* Has the node's name lead to it. */
int names_link(struct names *names, MDB_txn *txn, const struct node *node);

/* As tables_get_node(), with the fields of its name: NAME_GONE if that leads elsewhere. */
int names_get_named(struct names *names, MDB_txn *txn, uint64_t ino, struct node_copy *out);

/* amend.c */

/* Ends the renaming that a dead process has left, if any. */
int names_finish_renaming(struct names *names, struct error *err);
