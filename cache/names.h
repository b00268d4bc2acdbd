/* What the namespace's own files share. Functions with a transaction return an LMDB code. */
#pragma once

#include "cache/namespace.h"
#include "cache/tables.h"

/* Rows in one write transaction, which bounds the memory of its dirty pages. */
#define BATCH_ROWS 4096

struct names {
    struct tables tables;
    bool keep_replaced;
};

/* `txn` is NULL after a failure. */
int names_begin(struct names *names, unsigned flags, MDB_txn **txn);

/* Commits if `code` is 0, and else aborts. Returns 0 or an error. */
int names_finish(struct names *names, MDB_txn *txn, int code, struct error *err);

/*
 * Changes a directory's rows in several transactions. `batch` goes on from `walk` for BATCH_ROWS
 * changes at most, and returns MDB_NOTFOUND at the directory's end.
 */
int names_change_in_batches(struct names *names, uint64_t directory,
                            int (*batch)(struct names *names, MDB_txn *txn, struct name_walk *walk,
                                         void *arg),
                            void *arg, struct error *err);

/* Has the node's name lead to it. */
int names_link(struct names *names, MDB_txn *txn, const struct node *node);

/* As tables_get_node(), with the fields of its name: NAME_GONE if that leads elsewhere. */
int names_get_named(struct names *names, MDB_txn *txn, uint64_t ino, struct node_copy *out);
