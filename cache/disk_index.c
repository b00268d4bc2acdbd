#include "cache/disk_index.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/scarcity.h"
#include "cache/database.h"
#include "cache/lmdb_env.h"

#define MAP_BYTES_PER_BLOCK 256 /* address space only; a row takes about 100 of the file */
#define MAP_BYTES_MIN (64 * MIB)
#define MAP_BYTES_MAX (1024 * GIB)
#define ADDRESS_SPACE_SHARE 8

/* The file lasts only as long as the process, so a row is stored as it is: its id, and the rest. */
#define KEY_BYTES sizeof(struct block_id)
#define VALUE_BYTES (sizeof(struct disk_row) - KEY_BYTES)

_Static_assert(offsetof(struct disk_row, entry.id) == 0 && KEY_BYTES == 20, "a key has no padding");

struct disk_index {
    struct database database;
    char folder[PATH_MAX];
};

struct batch {
    const struct disk_index *index;
    const struct disk_row *rows;
    size_t count;
    struct disk_place *replaced;
};

static MDB_dbi table_of(const struct disk_index *index)
{
    return index->database.now.tables[0];
}

static int result(int code, struct error *err)
{
    return code == 0 ? 0 : error_set(err, -EIO, "the disk cache's index: %s", mdb_strerror(code));
}

static size_t choose_map_bytes(uint64_t blocks_max)
{
    size_t map_bytes = MAP_BYTES_MIN;

    while (map_bytes < MIN(blocks_max * MAP_BYTES_PER_BLOCK, MAP_BYTES_MAX))
        map_bytes *= 2;
    return lmdb_env_fit_map(map_bytes, MAP_BYTES_MIN, ADDRESS_SPACE_SHARE);
}

static int on_moving(void *index, int fd, int cause)
{
    scarcity_note(SCARCE_DISK_INDEX, ((struct disk_index *)index)->folder, cause,
                  "the disk cache's index is kept in memory from now on");
    return 0;
}

static int create_file(struct disk_index *index)
{
    char file[PATH_MAX + 32];

    (void)snprintf(file, sizeof file, "%s/disk-index-XXXXXX", index->folder);
    int fd = mkostemp(file, O_CLOEXEC);
    if (fd < 0)
        return errno;
    (void)unlink(file);
    int code = database_open(&index->database, fd);
    (void)close(fd);
    return code;
}

int disk_index_create(const char *folder, uint64_t blocks_max, struct disk_index **out,
                      struct error *err)
{
    struct disk_index *index = calloc(1, sizeof *index);

    if (!index)
        return error_no_memory(err);
    (void)snprintf(index->folder, sizeof index->folder, "%s", folder);
    database_init(&index->database, &(struct database_config){{"blocks"},
                                                              choose_map_bytes(blocks_max),
                                                              index->folder,
                                                              .moving = on_moving,
                                                              .owner = index});
    int code = create_file(index);
    if (scarcity_is_cause(code)) {
        database_close(&index->database);
        code = database_open_in_memory(&index->database, code);
    }
    if (code != 0) {
        disk_index_destroy(index);
        return error_set(err, code > 0 ? -code : -EIO,
                         "cannot keep the disk cache's index in %s: %s", folder,
                         mdb_strerror(code));
    }
    *out = index;
    return 0;
}

void disk_index_destroy(struct disk_index *index)
{
    if (index)
        database_close(&index->database);
    free(index);
}

static int get(const struct disk_index *index, MDB_txn *txn, const struct block_id *id,
               struct disk_row *row)
{
    MDB_val value;
    int code = mdb_get(txn, table_of(index), &(MDB_val){KEY_BYTES, (void *)id}, &value);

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

    if (database_begin_read(&index->database, &txn) != 0)
        return false;
    int code = get(index, txn, id, row);
    database_end_read(&index->database, txn);
    return code == 0;
}

static int put(const struct disk_index *index, MDB_txn *txn, const struct disk_row *row,
               struct disk_place *replaced)
{
    MDB_val key = {KEY_BYTES, (void *)row};
    const MDB_val value = {VALUE_BYTES, (char *)row + KEY_BYTES};
    MDB_val copy = value;
    struct disk_row old;
    int code = mdb_put(txn, table_of(index), &key, &copy, MDB_NOOVERWRITE);

    *replaced = (struct disk_place){DISK_NO_VOLUME};
    if (code != MDB_KEYEXIST)
        return code;
    code = get(index, txn, &row->entry.id, &old);
    if (code != 0)
        return code;
    *replaced = old.place;
    copy = value;
    return mdb_put(txn, table_of(index), &key, &copy, 0);
}

static int put_all(MDB_txn *txn, void *arg)
{
    const struct batch *batch = arg;
    int code = 0;

    for (size_t i = 0; code == 0 && i < batch->count; i++)
        code = put(batch->index, txn, &batch->rows[i], &batch->replaced[i]);
    return code;
}

int disk_index_put(struct disk_index *index, const struct disk_row *rows, size_t count,
                   struct disk_place *replaced, struct error *err)
{
    struct batch batch = {index, rows, count, replaced};

    return result(database_write(&index->database, put_all, &batch), err);
}

static int remove_all(MDB_txn *txn, void *arg)
{
    const struct batch *batch = arg;
    int code = 0;

    for (const struct disk_row *row = batch->rows; code == 0 && row < batch->rows + batch->count;
         row++) {
        struct disk_row found;

        if (get(batch->index, txn, &row->entry.id, &found) == 0 &&
            disk_place_equal(&found.place, &row->place))
            code = mdb_del(txn, table_of(batch->index), &(MDB_val){KEY_BYTES, (void *)row}, NULL);
    }
    return code;
}

int disk_index_remove(struct disk_index *index, const struct disk_row *rows, size_t count,
                      struct error *err)
{
    struct batch batch = {index, rows, count};

    return result(database_write(&index->database, remove_all, &batch), err);
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, KEY_BYTES);
}

void disk_index_sort(struct disk_row *rows, size_t count)
{
    qsort(rows, count, sizeof *rows, compare_keys);
}
