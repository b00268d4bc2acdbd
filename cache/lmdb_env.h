/* Opens and sizes an LMDB environment, whatever it is for. */
#pragma once

#include <lmdb.h>

struct lmdb_env_config {
    const char *path;
    unsigned flags;
    size_t map_bytes;
    unsigned readers_max; /* this and the next: 0 leaves LMDB's default */
    unsigned tables_max;
};

/*
 * Returns 0 or a code for mdb_strerror(). Either way the caller closes `*env`, unless it is NULL.
 * An invariant that breaks in it cuts guard_run() short.
 */
int lmdb_env_open(const struct lmdb_env_config *config, MDB_env **env);

/* Halves `map_bytes` until it fits 1/`share` of `ulimit -v`, or is down to `bytes_min`. */
size_t lmdb_env_fit_map(size_t map_bytes, size_t bytes_min, unsigned share);
