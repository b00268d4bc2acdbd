/* What the ledger's own files share. An int is 0, or a code for mdb_strerror(). */
#pragma once

#include <limits.h>
#include <lmdb.h>
#include <pthread.h>
#include <stdatomic.h>

#include "worker/ledger.h"

#define REMOVALS_PER_COMMIT 8192

/* No row's key is this short. */
static const MDB_val summary_key = {7, "summary"};

struct row {
    uint64_t cost;
    uint64_t ticket; /* 0 once two have named it */
    uint64_t stamp;
    struct range block;
};

struct ledger {
    struct ledger_config config;
    char folder[PATH_MAX];
    char file[PATH_MAX + 16];
    MDB_env *_Atomic env; /* NULL until there is a file */
    MDB_dbi table;
    _Atomic uint64_t bytes, cost, stamp;

    pthread_mutex_t lock; /* from ledger_begin() to ledger_end(); over the rest */
    MDB_txn *txn;
    int fault;
    bool has_changed;
    uint64_t pending_bytes, pending_cost;
    uint64_t put_bytes; /* of keys and rows */
    size_t removed_count;
    struct block_id removed[REMOVALS_PER_COMMIT];
};

/* ledger.c */

MDB_val ledger_make_key(uint8_t room[LEDGER_KEY_MAX], const struct file_ref *file,
                        const struct block_id *block);
int ledger_decode_row(const MDB_val *value, struct row *row);

/* ledger_file.c */

int ledger_create_file(struct ledger *ledger);
int ledger_set_room_aside(const struct ledger *ledger);
