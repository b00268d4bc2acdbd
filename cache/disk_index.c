#include "cache/disk_index.h"

#include <limits.h>
#include <lmdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAP_BYTES_PER_BLOCK 256 /* address space only; a row takes about 100 of the file */
#define MAP_BYTES_MIN (64 * MIB)
#define MAP_BYTES_MAX (1024 * GIB)
#define READERS_MAX 4096

/* The file lasts only as long as the process, so a row is stored as it is: its id, and the rest. */
#define KEY_BYTES sizeof(struct block_id)
#define VALUE_BYTES (sizeof(struct disk_row) - KEY_BYTES)

_Static_assert(offsetof(struct disk_row, entry.id) == 0 && KEY_BYTES == 20, "a key has no padding");

struct disk_index {
    MDB_env *env;
    MDB_dbi table;
    pthread_mutex_t changing; /* LMDB's own lock is one that ThreadSanitizer cannot follow */
};

static int result(int code, struct error *err)
{
    return code == 0 ? 0 : error_set(err, -EIO, "the disk cache's index: %s", mdb_strerror(code));
}

static int open_env(struct disk_index *index, const char *file, size_t map_bytes)
{
    int code = mdb_env_create(&index->env);

    if (code != 0)
        return code;
    (void)mdb_env_set_maxreaders(index->env, READERS_MAX);
    (void)mdb_env_set_mapsize(index->env, map_bytes);
    code = mdb_env_open(index->env, file, MDB_NOSUBDIR | MDB_NOSYNC | MDB_NORDAHEAD, 0600);
    if (code != 0) {
        mdb_env_close(index->env);
        index->env = NULL;
    }
    return code;
}

static int open_largest_env(struct disk_index *index, const char *file, uint64_t blocks_max)
{
    size_t map_bytes = MAP_BYTES_MIN;
    struct rlimit limit = {RLIM_INFINITY};
    int code = ENOMEM;

    (void)getrlimit(RLIMIT_AS, &limit);
    while (map_bytes < MIN(blocks_max * MAP_BYTES_PER_BLOCK, MAP_BYTES_MAX) &&
           map_bytes * 2 <= limit.rlim_cur / 8)
        map_bytes *= 2;
    for (; (code == ENOMEM || code == EINVAL) && map_bytes >= MAP_BYTES_MIN; map_bytes /= 2)
        code = open_env(index, file, map_bytes);
    return code;
}

static int begin(struct disk_index *index, MDB_txn **txn)
{
    pthread_mutex_lock(&index->changing);
    *txn = NULL;
    return mdb_txn_begin(index->env, NULL, 0, txn);
}

static int end(struct disk_index *index, MDB_txn *txn, int code, struct error *err)
{
    if (code == 0)
        code = mdb_txn_commit(txn);
    else if (txn)
        mdb_txn_abort(txn);
    pthread_mutex_unlock(&index->changing);
    return result(code, err);
}

int disk_index_create(const char *folder, uint64_t blocks_max, struct disk_index **out,
                      struct error *err)
{
    char file[PATH_MAX];
    char lock_file[PATH_MAX + 8];
    MDB_txn *txn;

    (void)snprintf(file, sizeof file, "%s/disk-index-XXXXXX", folder);
    int fd = mkstemp(file);
    if (fd < 0)
        return error_sys(err, -errno, "cannot keep the disk cache's index in %s", folder);
    (void)close(fd);
    (void)snprintf(lock_file, sizeof lock_file, "%s-lock", file);

    struct disk_index *index = calloc(1, sizeof *index);
    int rc = index ? result(open_largest_env(index, file, blocks_max), err) : error_no_memory(err);
    (void)unlink(file);
    (void)unlink(lock_file);
    if (rc == 0) {
        pthread_mutex_init(&index->changing, NULL);
        int code = begin(index, &txn);
        rc = end(index, txn, code != 0 ? code : mdb_dbi_open(txn, NULL, 0, &index->table), err);
    }
    if (rc < 0) {
        disk_index_destroy(index);
        return rc;
    }
    *out = index;
    return 0;
}

void disk_index_destroy(struct disk_index *index)
{
    if (index && index->env)
        mdb_env_close(index->env);
    free(index);
}

static int get(const struct disk_index *index, MDB_txn *txn, const struct block_id *id,
               struct disk_row *row)
{
    MDB_val value;
    int code = mdb_get(txn, index->table, &(MDB_val){KEY_BYTES, (void *)id}, &value);

    if (code != 0)
        return code;
    if (value.mv_size != VALUE_BYTES)
        return MDB_CORRUPTED;
    row->entry.id = *id;
    memcpy((char *)row + KEY_BYTES, value.mv_data, VALUE_BYTES);
    return 0;
}

bool disk_index_find(struct disk_index *index, const struct block_id *id, struct disk_row *row)
{
    MDB_txn *txn;

    if (mdb_txn_begin(index->env, NULL, MDB_RDONLY, &txn) != 0)
        return false;
    int code = get(index, txn, id, row);
    mdb_txn_abort(txn);
    return code == 0;
}

static int put(const struct disk_index *index, MDB_txn *txn, const struct disk_row *row,
               struct disk_place *replaced)
{
    MDB_val key = {KEY_BYTES, (void *)row};
    const MDB_val value = {VALUE_BYTES, (char *)row + KEY_BYTES};
    MDB_val copy = value;
    struct disk_row old;
    int code = mdb_put(txn, index->table, &key, &copy, MDB_NOOVERWRITE);

    *replaced = (struct disk_place){DISK_NO_VOLUME};
    if (code != MDB_KEYEXIST)
        return code;
    code = get(index, txn, &row->entry.id, &old);
    if (code != 0)
        return code;
    *replaced = old.place;
    copy = value;
    return mdb_put(txn, index->table, &key, &copy, 0);
}

int disk_index_put(struct disk_index *index, const struct disk_row *rows, size_t count,
                   struct disk_place *replaced, struct error *err)
{
    MDB_txn *txn;
    int code = begin(index, &txn);

    for (size_t i = 0; code == 0 && i < count; i++)
        code = put(index, txn, &rows[i], &replaced[i]);
    return end(index, txn, code, err);
}

int disk_index_remove(struct disk_index *index, const struct disk_row *rows, size_t count,
                      struct error *err)
{
    MDB_txn *txn;
    int code = begin(index, &txn);

    for (size_t i = 0; code == 0 && i < count; i++) {
        struct disk_row found;

        if (get(index, txn, &rows[i].entry.id, &found) == 0 &&
            disk_place_equal(&found.place, &rows[i].place))
            code = mdb_del(txn, index->table, &(MDB_val){KEY_BYTES, (void *)&rows[i]}, NULL);
    }
    return end(index, txn, code, err);
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, KEY_BYTES);
}

void disk_index_sort(struct disk_row *rows, size_t count)
{
    qsort(rows, count, sizeof *rows, compare_keys);
}
