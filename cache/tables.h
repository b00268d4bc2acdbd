/*
 * The namespace's LMDB file and the format of its rows; private to the namespace.
 *
 *   meta    "format", "epoch", "next_ino"         -> u64
 *   names   directory (big-endian u64), name      -> inode, seen_ns, named_ns (u64), standing (u8)
 *   nodes   inode (big-endian u64)                -> node_put()
 *
 * Functions that take a transaction return an LMDB code: 0, MDB_NOTFOUND or a failure.
 */
#pragma once

#include <limits.h>
#include <lmdb.h>

#include "cache/node.h"

struct tables {
    MDB_env *env;
    MDB_dbi meta, names, nodes;
    char file[PATH_MAX];
};

#define NAME_ROW_NO_INO 0 /* of a name that the mount itself has removed */

struct name_row {
    uint64_t ino;
    int64_t seen_ns;
    int64_t named_ns;
    enum name_standing standing;
};

/* Walks one directory's names in order. */
struct name_walk {
    MDB_cursor *cursor;
    uint64_t directory;
    char name[NAME_LENGTH_MAX + 1]; /* the current one; at the start, the one to begin after */
    bool started;
    struct name_row row;
};

/* Replaces whatever an earlier process left. A failure leaves nothing to destroy. */
int tables_create(struct tables *tables, const char *dir, uint64_t format, struct error *err);
void tables_destroy(struct tables *tables);

/* Turns an LMDB code into 0 or an error. */
int tables_result(const struct tables *tables, int code, struct error *err);

int tables_new_ino(const struct tables *tables, MDB_txn *txn, uint64_t *ino);

/* The node's strings point into `record` if it is not NULL, and else last until the next write or
 * the transaction's end. */
int tables_get_node(const struct tables *tables, MDB_txn *txn, uint64_t ino, struct node *node,
                    uint8_t record[NODE_RECORD_MAX]);
/* The lowest inode above `after`. */
int tables_next_ino(const struct tables *tables, MDB_txn *txn, uint64_t after, uint64_t *ino);
int tables_put_node(const struct tables *tables, MDB_txn *txn, const struct node *node);
int tables_delete_node(const struct tables *tables, MDB_txn *txn, uint64_t ino);

int tables_get_name(const struct tables *tables, MDB_txn *txn, uint64_t directory, const char *name,
                    struct name_row *row);
int tables_put_name(const struct tables *tables, MDB_txn *txn, uint64_t directory, const char *name,
                    struct name_row row);

int name_walk_start(struct name_walk *walk, const struct tables *tables, MDB_txn *txn,
                    uint64_t directory, const char *after);
int name_walk_next(struct name_walk *walk);
int name_walk_replace(struct name_walk *walk, struct name_row row);
int name_walk_delete(struct name_walk *walk);
void name_walk_end(struct name_walk *walk);
