/*
 * The LMDB environment under a namespace; private to the namespace. It knows nothing of rows.
 *
 * Its file is a descriptor, on the disk or in memory. LMDB's lock file is always a new one in
 * memory, so a dead process leaves neither readers nor a held lock. Nothing is synced: a commit is
 * whole after a kill, and no namespace is used after a reboot.
 *
 * An int is an LMDB code unless there is an `err`.
 */
#pragma once

#include <lmdb.h>
#include <pthread.h>

#include "base/error.h"
#include "base/metrics.h"

enum table { TABLE_META, TABLE_NAMES, TABLE_NODES, TABLE_COUNT };

/* Starts zeroed. */
struct environment {
    MDB_env *env;
    int fd; /* LMDB's own */
    MDB_dbi tables[TABLE_COUNT];
};

struct database {
    struct environment now; /* changes under `write_lock` and all gates */
    pthread_mutex_t write_lock;
    struct gate {
        pthread_rwlock_t lock; /* readers share it */
        char apart[64];
    } gates[METRICS_SHARDS];
};

/*
 * Opens the file that `fd` leads to, and makes its tables if it is empty. `folder` is a last
 * resort for links that last a moment. Whatever the result, environment_close() is due.
 */
int environment_open(struct environment *environment, int fd, size_t map_bytes, const char *folder);
void environment_close(struct environment *environment);

void database_init(struct database *database);

/* `txn` is NULL after a failure. A writer has the database to itself until database_release(). */
int database_begin(struct database *database, unsigned flags, MDB_txn **txn);
void database_release(struct database *database, bool was_writing);

/* For a writer whose transaction has ended. The first leaves the old one in `other`. */
void database_swap(struct database *database, struct environment *other);
int database_grow(struct database *database, size_t map_bytes);

size_t database_map_bytes(const struct database *database);

/* Whether a code says that the file cannot be trusted. */
bool database_is_damage(int code);

/*
 * Marks the file, for which it needs no room, and ends the process. A fault or a broken invariant
 * within a transaction does the same.
 */
_Noreturn void database_condemn(const struct database *database);
void database_mark_condemned(int fd);
bool database_is_condemned(int fd);
