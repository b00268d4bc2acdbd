/*
 * LMDB trusts its file, so one that another process has left is read through before it is used.
 * All of this belongs under guard_run(). An int is 0, or a code for mdb_strerror().
 */
#pragma once

#include <lmdb.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct audit {
    int64_t deadline_ms; /* or 0; rows that are not reached by then are taken on trust */
    MDB_txn *txn;        /* read-only; the caller begins it */
    MDB_dbi table;
    MDB_cursor *cursor;
};

typedef bool audit_row_fn(struct audit *audit, const MDB_val *key, const MDB_val *value);

/* MDB_CORRUPTED unless the table has as many rows as it says, all sound and all to be found. */
int audit_table(struct audit *audit, MDB_dbi table, audit_row_fn *is_sound);

/* Likewise for LMDB's own list of free pages. */
int audit_free_pages(struct audit *audit);

/* After the guard, also where that has cut the work short. */
void audit_end(struct audit *audit);
