#include "cache/tables.h"

#include <assert.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cache/namespace.h"

/* Address space only: the file grows as it is used, by about 200 bytes a name. */
#define NAME_ROW_BYTES (3 * sizeof(uint64_t) + 1)
#define MAP_BYTES (256 * GIB)
#define MAP_BYTES_MIN (16 * MIB)
#define READERS_MAX 1024

/* An inode number is an epoch above a counter, and fits a directory offset's 63 bits. */
#define EPOCH_BITS 12

struct key {
    MDB_val val;
    uint8_t bytes[sizeof(uint64_t) + NAME_LENGTH_MAX];
};

/* Big-endian, so that rows sort by number and new nodes append. */
static MDB_val *make_key(struct key *key, uint64_t number, const char *name)
{
    size_t length = strlen(name);

    assert(length <= NAME_LENGTH_MAX);
    number = htobe64(number);
    memcpy(key->bytes, &number, sizeof number);
    memcpy(key->bytes + sizeof number, name, length); // NOLINT(bugprone-not-null-terminated-result)
    key->val = (MDB_val){sizeof number + length, key->bytes};
    return &key->val;
}

static int put_row(MDB_txn *txn, MDB_dbi table, MDB_val *key, const struct writer *row)
{
    assert(!row->failed);
    return mdb_put(txn, table, key, &(MDB_val){row->size, row->data}, 0);
}

static int put_meta(const struct tables *tables, MDB_txn *txn, const char *name, uint64_t value)
{
    uint8_t memory[sizeof value];
    struct writer row = writer_over(memory, sizeof memory);

    put_u64(&row, value);
    return put_row(txn, tables->meta, &(MDB_val){strlen(name), (void *)name}, &row);
}

int tables_result(const struct tables *tables, int code, struct error *err)
{
    if (code == 0)
        return 0;
    return error_set(err, -EIO, "namespace %s: %s", tables->file, mdb_strerror(code));
}

static void remove_files(const struct tables *tables)
{
    char lock_file[PATH_MAX + 8];

    (void)snprintf(lock_file, sizeof lock_file, "%s-lock", tables->file);
    (void)unlink(tables->file);
    (void)unlink(lock_file);
}

/* No syncing: the namespace is a cache, and a process that starts afresh makes a new one. */
static int open_env(struct tables *tables, size_t map_bytes)
{
    int code = mdb_env_create(&tables->env);

    if (code != 0)
        return code;
    (void)mdb_env_set_maxdbs(tables->env, 3);
    (void)mdb_env_set_maxreaders(tables->env, READERS_MAX);
    (void)mdb_env_set_mapsize(tables->env, map_bytes);
    code = mdb_env_open(tables->env, tables->file, MDB_NOSUBDIR | MDB_NOSYNC | MDB_NORDAHEAD, 0600);
    if (code != 0) {
        mdb_env_close(tables->env);
        tables->env = NULL;
    }
    return code;
}

static int open_largest_env(struct tables *tables)
{
    size_t map_bytes = MAP_BYTES;
    struct rlimit limit;
    int code = ENOMEM;

    while (getrlimit(RLIMIT_AS, &limit) == 0 && map_bytes > MAX(limit.rlim_cur / 8, MAP_BYTES_MIN))
        map_bytes /= 2;
    for (; (code == ENOMEM || code == EINVAL) && map_bytes >= MAP_BYTES_MIN; map_bytes /= 2)
        code = open_env(tables, map_bytes);
    return code;
}

static int create_tables(struct tables *tables, uint64_t format)
{
    uint64_t epoch;
    MDB_txn *txn;

    if (getrandom(&epoch, sizeof epoch, 0) != sizeof epoch)
        return EIO;
    epoch = epoch % ((1U << EPOCH_BITS) - 1) + 1;

    int code = mdb_txn_begin(tables->env, NULL, 0, &txn);
    if (code != 0)
        return code;
    code = mdb_dbi_open(txn, "meta", MDB_CREATE, &tables->meta);
    if (code == 0)
        code = mdb_dbi_open(txn, "names", MDB_CREATE, &tables->names);
    if (code == 0)
        code = mdb_dbi_open(txn, "nodes", MDB_CREATE, &tables->nodes);
    if (code == 0)
        code = put_meta(tables, txn, "format", format);
    if (code == 0)
        code = put_meta(tables, txn, "epoch", epoch);
    if (code == 0)
        code = put_meta(tables, txn, "next_ino", epoch << NAMESPACE_SERIAL_BITS);
    if (code == 0)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code;
}

int tables_create(struct tables *tables, const char *dir, uint64_t format, struct error *err)
{
    *tables = (struct tables){0};
    if (snprintf(tables->file, sizeof tables->file, "%s/namespace-%" PRIu64 ".mdb", dir, format) >=
        (int)sizeof tables->file)
        return error_sys(err, -ENAMETOOLONG, "cannot keep a namespace in %s", dir);
    remove_files(tables);

    int code = open_largest_env(tables);
    if (code == 0)
        code = create_tables(tables, format);
    if (code != 0)
        tables_destroy(tables);
    return tables_result(tables, code, err);
}

void tables_destroy(struct tables *tables)
{
    if (tables->env)
        mdb_env_close(tables->env);
    tables->env = NULL;
    remove_files(tables);
}

int tables_new_ino(const struct tables *tables, MDB_txn *txn, uint64_t *ino)
{
    static const char name[] = "next_ino";
    MDB_val value;
    int code = mdb_get(txn, tables->meta, &(MDB_val){strlen(name), (void *)name}, &value);

    if (code != 0)
        return code == MDB_NOTFOUND ? MDB_CORRUPTED : code;

    struct reader row = reader_over(value.mv_data, value.mv_size);
    *ino = get_u64(&row);
    return row.failed ? MDB_CORRUPTED : put_meta(tables, txn, name, *ino + 1);
}

int tables_get_node(const struct tables *tables, MDB_txn *txn, uint64_t ino, struct node *node,
                    uint8_t record[NODE_RECORD_MAX])
{
    struct key key;
    MDB_val value;
    int code = mdb_get(txn, tables->nodes, make_key(&key, ino, ""), &value);

    if (code != 0)
        return code;
    if (value.mv_size > NODE_RECORD_MAX)
        return MDB_CORRUPTED;
    if (record)
        value.mv_data = memcpy(record, value.mv_data, value.mv_size);

    struct reader row = reader_over(value.mv_data, value.mv_size);
    node->ino = ino;
    node->seen_ns = node->named_ns = NODE_NEVER;
    node->standing = NAME_LISTED;
    return node_get(&row, node) ? 0 : MDB_CORRUPTED;
}

int tables_next_ino(const struct tables *tables, MDB_txn *txn, uint64_t after, uint64_t *ino)
{
    struct key first;
    MDB_val key = *make_key(&first, after + 1, "");
    MDB_cursor *cursor;
    MDB_val value;

    int code = mdb_cursor_open(txn, tables->nodes, &cursor);
    if (code != 0)
        return code;
    code = mdb_cursor_get(cursor, &key, &value, MDB_SET_RANGE);
    if (code == 0 && key.mv_size != sizeof *ino)
        code = MDB_CORRUPTED;
    if (code == 0)
        *ino = be64toh(*(uint64_t *)memcpy(ino, key.mv_data, sizeof *ino));
    mdb_cursor_close(cursor);
    return code;
}

int tables_put_node(const struct tables *tables, MDB_txn *txn, const struct node *node)
{
    uint8_t memory[NODE_RECORD_MAX];
    struct writer row = writer_over(memory, sizeof memory);
    struct key key;

    node_put(&row, node);
    return put_row(txn, tables->nodes, make_key(&key, node->ino, ""), &row);
}

int tables_delete_node(const struct tables *tables, MDB_txn *txn, uint64_t ino)
{
    struct key key;

    return mdb_del(txn, tables->nodes, make_key(&key, ino, ""), NULL);
}

static int decode_name_row(const MDB_val *value, struct name_row *out)
{
    struct reader row = reader_over(value->mv_data, value->mv_size);

    out->ino = get_u64(&row);
    out->seen_ns = (int64_t)get_u64(&row);
    out->named_ns = (int64_t)get_u64(&row);
    out->standing = get_u8(&row);
    return row.failed ? MDB_CORRUPTED : 0;
}

int tables_get_name(const struct tables *tables, MDB_txn *txn, uint64_t directory, const char *name,
                    struct name_row *row)
{
    struct key key;
    MDB_val value;
    int code = mdb_get(txn, tables->names, make_key(&key, directory, name), &value);

    return code != 0 ? code : decode_name_row(&value, row);
}

static struct writer encode_name_row(uint8_t memory[NAME_ROW_BYTES], struct name_row row)
{
    struct writer encoded = writer_over(memory, NAME_ROW_BYTES);

    put_u64(&encoded, row.ino);
    put_u64(&encoded, (uint64_t)row.seen_ns);
    put_u64(&encoded, (uint64_t)row.named_ns);
    put_u8(&encoded, (uint8_t)row.standing);
    return encoded;
}

int tables_put_name(const struct tables *tables, MDB_txn *txn, uint64_t directory, const char *name,
                    struct name_row row)
{
    uint8_t memory[NAME_ROW_BYTES];
    struct writer encoded = encode_name_row(memory, row);
    struct key key;

    return put_row(txn, tables->names, make_key(&key, directory, name), &encoded);
}

int name_walk_start(struct name_walk *walk, const struct tables *tables, MDB_txn *txn,
                    uint64_t directory, const char *after)
{
    walk->cursor = NULL;
    walk->directory = directory;
    walk->started = false;
    (void)snprintf(walk->name, sizeof walk->name, "%s", after);
    return mdb_cursor_open(txn, tables->names, &walk->cursor);
}

int name_walk_next(struct name_walk *walk)
{
    const size_t prefix = sizeof walk->directory;
    struct key last;
    MDB_val key = *make_key(&last, walk->directory, walk->started ? "" : walk->name);
    MDB_val value;
    int code = mdb_cursor_get(walk->cursor, &key, &value, walk->started ? MDB_NEXT : MDB_SET_RANGE);

    if (code == 0 && !walk->started && key.mv_size == last.val.mv_size &&
        memcmp(key.mv_data, last.bytes, key.mv_size) == 0)
        code = mdb_cursor_get(walk->cursor, &key, &value, MDB_NEXT);
    walk->started = true;
    if (code != 0)
        return code;
    if (key.mv_size <= prefix || key.mv_size > sizeof last.bytes)
        return MDB_CORRUPTED;
    if (memcmp(key.mv_data, last.bytes, prefix) != 0)
        return MDB_NOTFOUND;
    memcpy(walk->name, (const char *)key.mv_data + prefix, key.mv_size - prefix);
    walk->name[key.mv_size - prefix] = '\0';
    return decode_name_row(&value, &walk->row);
}

int name_walk_replace(struct name_walk *walk, struct name_row row)
{
    uint8_t memory[NAME_ROW_BYTES];
    MDB_val value = {encode_name_row(memory, row).size, memory};
    struct key key;

    return mdb_cursor_put(walk->cursor, make_key(&key, walk->directory, walk->name), &value,
                          MDB_CURRENT);
}

int name_walk_delete(struct name_walk *walk)
{
    return mdb_cursor_del(walk->cursor, 0);
}

void name_walk_end(struct name_walk *walk)
{
    if (walk->cursor)
        mdb_cursor_close(walk->cursor);
}
