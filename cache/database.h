/*
 * An LMDB environment for what can be learnt again: the namespace, and the disk tier's index.
 *
 * Its file is a descriptor, on the disk or in memory. LMDB's lock file is always a new one in
 * memory, so a dead process leaves neither readers nor a held lock. Nothing is synced: a commit is
 * whole after a kill, and none is used after a reboot.
 *
 * A full map grows. From a disk that is full or failing, the file moves into memory for good. A
 * fault or a broken invariant within a transaction condemns the file.
 *
 * Any thread, with one transaction at a time. An int is 0 or a code for mdb_strerror().
 */
#pragma once

#include <limits.h>
#include <lmdb.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/metrics.h"

#define DATABASE_TABLES_MAX 3

/* All that it points to outlives the database. */
struct database_config {
    const char *tables[DATABASE_TABLES_MAX]; /* their names, and then NULLs */
    size_t map_bytes;                        /* at first; address space only */
    const char *folder;                      /* the owner's, for brief links; or NULL */
    _Atomic uint64_t *last_commit;           /* optional: gets each transaction's id */
    /* The file is about to be `fd`, because of the errno `cause`. A failure prevents that. */
    int (*moving)(void *owner, int fd, int cause);
    void *owner;
};

struct environment {
    MDB_env *env;
    int fd; /* LMDB's own */
    MDB_dbi tables[DATABASE_TABLES_MAX];
    char links[PATH_MAX]; /* the folder by which it is being opened, or "" */
};

struct database {
    struct database_config config;
    struct environment now; /* changes under `write_lock` and all gates */
    _Atomic bool is_in_memory;
    pthread_mutex_t write_lock;
    struct gate {
        pthread_rwlock_t lock;  /* readers share it */
        MDB_txn *_Atomic spare; /* reset, for the next of them to renew; or NULL */
        char apart[64];
    } gates[METRICS_SHARDS];
};

/* `database` starts zeroed. */
void database_init(struct database *database, const struct database_config *config);

/*
 * Opens the file that `fd` leads to, and makes its tables if it is empty. Whatever the result,
 * database_close() is due, after which another may be opened.
 */
int database_open(struct database *database, int fd);
void database_close(struct database *database);

/* Opens a new file in memory, for want of room on the disk, as if it had moved there. */
int database_open_in_memory(struct database *database, int cause);

/* Reading waits only while the map is being replaced. `txn` is NULL after a failure. */
int database_begin_read(struct database *database, MDB_txn **txn);
void database_end_read(struct database *database, MDB_txn *txn); /* NULL is allowed */

/*
 * Runs `change` in a transaction, and commits if it returns 0. If there was no room, it makes some
 * and runs it again. MDB_MAP_FULL if there is no address space for that.
 */
int database_write(struct database *database, int (*change)(MDB_txn *txn, void *arg), void *arg);

/* Whether a code says that the file cannot be trusted. */
bool database_is_damage(int code);

/* Marks the file, for which it needs no room, and ends the process. */
_Noreturn void database_condemn(const struct database *database);
void database_mark_condemned(int fd);
bool database_is_condemned(int fd);
