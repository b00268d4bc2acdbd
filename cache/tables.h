/*
 * The format of the namespace's rows; private to the namespace. A key is a big-endian u64 and a
 * name. A value ends in an XXH3 of its key and itself, which every read checks.
 *
 *   meta       0, "header"       -> format, clock (u64); every later format begins alike
 *   meta       0, "renaming"     -> inode, salt (u64), store; while paths below it are changing
 *   names      directory, name   -> inode, seen_ns, named_ns (u64), standing (u8)
 *   nodes      inode, ""         -> node_put()
 *
 * Functions that take a transaction return an LMDB code: 0, MDB_NOTFOUND or a failure.
 */
#pragma once

#include "cache/audit.h"
#include "cache/database.h"
#include "cache/node.h"

enum table { TABLE_META, TABLE_NAMES, TABLE_NODES, TABLE_COUNT };

#define TABLES_NAMES "meta", "names", "nodes"

struct tables_header {
    uint64_t format;
    uint64_t clock; /* which its times are by */
};

/* A directory whose descendants are getting new paths. */
struct renaming_row {
    uint64_t ino;
    uint64_t salt;
    char store[STORE_LENGTH_MAX + 1];
};

#define NAME_ROW_NO_INO 0 /* of a name that the mount has removed, or that has been denied */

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

int tables_get_header(const struct database *database, MDB_txn *txn, struct tables_header *header);
int tables_put_header(const struct database *database, MDB_txn *txn,
                      const struct tables_header *header);

int tables_audit(const struct database *database, struct audit *audit);

int tables_get_renaming(const struct database *database, MDB_txn *txn, struct renaming_row *row);
/* NULL removes it. */
int tables_put_renaming(const struct database *database, MDB_txn *txn,
                        const struct renaming_row *row);

/* The node's strings point into `record` if it is not NULL, and else last until the next write or
 * the transaction's end. */
int tables_get_node(const struct database *database, MDB_txn *txn, uint64_t ino, struct node *node,
                    uint8_t record[NODE_RECORD_MAX]);
/* The lowest inode above `after`. */
int tables_next_ino(const struct database *database, MDB_txn *txn, uint64_t after, uint64_t *ino);
/* The highest, or else the root's. */
int tables_last_ino(const struct database *database, MDB_txn *txn, uint64_t *ino);
int tables_put_node(const struct database *database, MDB_txn *txn, const struct node *node);
int tables_delete_node(const struct database *database, MDB_txn *txn, uint64_t ino);

int tables_get_name(const struct database *database, MDB_txn *txn, uint64_t directory,
                    const char *name, struct name_row *row);
int tables_put_name(const struct database *database, MDB_txn *txn, uint64_t directory,
                    const char *name, struct name_row row);

int name_walk_start(struct name_walk *walk, const struct database *database, MDB_txn *txn,
                    uint64_t directory, const char *after);
int name_walk_next(struct name_walk *walk);
int name_walk_replace(struct name_walk *walk, struct name_row row);
int name_walk_delete(struct name_walk *walk);
void name_walk_end(struct name_walk *walk);
