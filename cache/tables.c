#include "cache/tables.h"

#include <assert.h>
#include <endian.h>
#include <stdio.h>
#include <xxhash.h>

#include "cache/namespace.h"

#define CHECK_BYTES sizeof(uint64_t)
#define NAME_ROW_BYTES (3 * sizeof(uint64_t) + 1 + CHECK_BYTES)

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

static uint64_t check_of(const MDB_val *key, const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, XXH3_64bits(key->mv_data, key->mv_size));
}

static MDB_val seal(const MDB_val *key, struct writer *row)
{
    put_u64(row, check_of(key, row->data, row->size));
    assert(!row->failed);
    return (MDB_val){row->size, row->data};
}

/* `row` gets the value without its check. */
static int unseal(const MDB_val *key, const MDB_val *value, struct reader *row)
{
    if (key->mv_size < sizeof(uint64_t) || key->mv_size > sizeof(uint64_t) + NAME_LENGTH_MAX ||
        value->mv_size < CHECK_BYTES || value->mv_size > NODE_RECORD_MAX + CHECK_BYTES)
        return MDB_CORRUPTED;
    *row = reader_over(value->mv_data, value->mv_size - CHECK_BYTES);

    struct reader check = reader_over(row->next + row->left, CHECK_BYTES);
    return get_u64(&check) == check_of(key, row->next, row->left) ? 0 : MDB_CORRUPTED;
}

static int put_row(const struct database *database, MDB_txn *txn, enum table table, uint64_t number,
                   const char *name, struct writer *row)
{
    struct key key;
    MDB_val value = seal(make_key(&key, number, name), row);

    return mdb_put(txn, database->now.tables[table], &key.val, &value, 0);
}

static int get_row(const struct database *database, MDB_txn *txn, enum table table, uint64_t number,
                   const char *name, struct reader *row)
{
    struct key key;
    MDB_val value;
    int code = mdb_get(txn, database->now.tables[table], make_key(&key, number, name), &value);

    return code != 0 ? code : unseal(&key.val, &value, row);
}

static int delete_row(const struct database *database, MDB_txn *txn, enum table table,
                      uint64_t number, const char *name)
{
    struct key key;
    int code = mdb_del(txn, database->now.tables[table], make_key(&key, number, name), NULL);

    return code == MDB_NOTFOUND ? 0 : code;
}

/*
 * Moves to a row, and gives its key in `number` and `name`. MDB_SET_RANGE goes to the first row
 * after the one that they name.
 */
static int step(MDB_cursor *cursor, MDB_cursor_op op, uint64_t *number,
                char name[NAME_LENGTH_MAX + 1], struct reader *row)
{
    struct key last;
    MDB_val key = *make_key(&last, *number, op == MDB_SET_RANGE ? name : "");
    MDB_val value;
    int code = mdb_cursor_get(cursor, &key, &value, op);

    if (code == 0 && op == MDB_SET_RANGE && key.mv_size == last.val.mv_size &&
        memcmp(key.mv_data, last.bytes, key.mv_size) == 0)
        code = unseal(&key, &value, row) ?: mdb_cursor_get(cursor, &key, &value, MDB_NEXT);
    if (code == 0)
        code = unseal(&key, &value, row);
    if (code != 0)
        return code;
    *number = be64toh(*(uint64_t *)memcpy(number, key.mv_data, sizeof *number));
    memcpy(name, (const char *)key.mv_data + sizeof *number, key.mv_size - sizeof *number);
    name[key.mv_size - sizeof *number] = '\0';
    return 0;
}

static int seek_node(const struct database *database, MDB_txn *txn, MDB_cursor_op op, uint64_t *ino)
{
    char name[NAME_LENGTH_MAX + 1] = "";
    MDB_cursor *cursor;
    struct reader row;
    int code = mdb_cursor_open(txn, database->now.tables[TABLE_NODES], &cursor);

    if (code != 0)
        return code;
    code = step(cursor, op, ino, name, &row);
    mdb_cursor_close(cursor);
    return code;
}

int tables_get_header(const struct database *database, MDB_txn *txn, struct tables_header *header)
{
    struct reader row;

    if (get_row(database, txn, TABLE_META, 0, "header", &row) != 0)
        return MDB_CORRUPTED;
    header->format = get_u64(&row);
    header->clock = get_u64(&row);
    return header->format < NAMESPACE_FORMAT ? MDB_CORRUPTED : 0;
}

int tables_put_header(const struct database *database, MDB_txn *txn,
                      const struct tables_header *header)
{
    uint8_t memory[sizeof *header + CHECK_BYTES];
    struct writer row = writer_over(memory, sizeof memory);

    put_u64(&row, header->format);
    put_u64(&row, header->clock);
    return put_row(database, txn, TABLE_META, 0, "header", &row);
}

static bool is_sound_row(struct audit *audit, const MDB_val *key, const MDB_val *value)
{
    struct reader row;

    return unseal(key, value, &row) == 0;
}

int tables_audit(const struct database *database, struct audit *audit)
{
    int code = audit_free_pages(audit);

    for (int i = 0; code == 0 && i < TABLE_COUNT; i++)
        code = audit_table(audit, database->now.tables[i], is_sound_row);
    return code;
}

int tables_get_renaming(const struct database *database, MDB_txn *txn, struct renaming_row *row)
{
    struct reader stored;
    int code = get_row(database, txn, TABLE_META, 0, "renaming", &stored);

    if (code != 0)
        return code;
    row->ino = get_u64(&stored);
    row->salt = get_u64(&stored);
    (void)snprintf(row->store, sizeof row->store, "%s", get_string(&stored, STORE_LENGTH_MAX));
    return stored.failed ? MDB_CORRUPTED : 0;
}

int tables_put_renaming(const struct database *database, MDB_txn *txn,
                        const struct renaming_row *row)
{
    uint8_t memory[sizeof *row + sizeof(uint16_t) + CHECK_BYTES];
    struct writer stored = writer_over(memory, sizeof memory);

    if (!row)
        return delete_row(database, txn, TABLE_META, 0, "renaming");
    put_u64(&stored, row->ino);
    put_u64(&stored, row->salt);
    put_string(&stored, row->store);
    return put_row(database, txn, TABLE_META, 0, "renaming", &stored);
}

int tables_get_node(const struct database *database, MDB_txn *txn, uint64_t ino, struct node *node,
                    uint8_t record[NODE_RECORD_MAX])
{
    struct reader row;
    int code = get_row(database, txn, TABLE_NODES, ino, "", &row);

    if (code != 0)
        return code;
    if (record)
        row.next = memcpy(record, row.next, row.left);
    node->ino = ino;
    node->seen_ns = node->named_ns = NODE_NEVER;
    node->standing = NAME_LISTED;
    return node_get(&row, node) ? 0 : MDB_CORRUPTED;
}

int tables_next_ino(const struct database *database, MDB_txn *txn, uint64_t after, uint64_t *ino)
{
    *ino = after;
    return seek_node(database, txn, MDB_SET_RANGE, ino);
}

int tables_last_ino(const struct database *database, MDB_txn *txn, uint64_t *ino)
{
    *ino = NAMESPACE_ROOT;
    int code = seek_node(database, txn, MDB_LAST, ino);
    return code == MDB_NOTFOUND ? 0 : code;
}

int tables_put_node(const struct database *database, MDB_txn *txn, const struct node *node)
{
    uint8_t memory[NODE_RECORD_MAX + CHECK_BYTES];
    struct writer row = writer_over(memory, sizeof memory);

    node_put(&row, node);
    return put_row(database, txn, TABLE_NODES, node->ino, "", &row);
}

int tables_delete_node(const struct database *database, MDB_txn *txn, uint64_t ino)
{
    return delete_row(database, txn, TABLE_NODES, ino, "");
}

static int decode_name_row(struct reader row, struct name_row *out)
{
    out->ino = get_u64(&row);
    out->seen_ns = (int64_t)get_u64(&row);
    out->named_ns = (int64_t)get_u64(&row);
    out->standing = get_u8(&row);
    return row.failed ? MDB_CORRUPTED : 0;
}

int tables_get_name(const struct database *database, MDB_txn *txn, uint64_t directory,
                    const char *name, struct name_row *row)
{
    struct reader stored;
    int code = get_row(database, txn, TABLE_NAMES, directory, name, &stored);

    return code != 0 ? code : decode_name_row(stored, row);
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

int tables_put_name(const struct database *database, MDB_txn *txn, uint64_t directory,
                    const char *name, struct name_row row)
{
    uint8_t memory[NAME_ROW_BYTES];
    struct writer encoded = encode_name_row(memory, row);

    return put_row(database, txn, TABLE_NAMES, directory, name, &encoded);
}

int name_walk_start(struct name_walk *walk, const struct database *database, MDB_txn *txn,
                    uint64_t directory, const char *after)
{
    walk->cursor = NULL;
    walk->directory = directory;
    walk->started = false;
    (void)snprintf(walk->name, sizeof walk->name, "%s", after);
    return mdb_cursor_open(txn, database->now.tables[TABLE_NAMES], &walk->cursor);
}

int name_walk_next(struct name_walk *walk)
{
    uint64_t directory = walk->directory;
    struct reader row;
    int code =
        step(walk->cursor, walk->started ? MDB_NEXT : MDB_SET_RANGE, &directory, walk->name, &row);

    walk->started = true;
    if (code != 0)
        return code;
    return directory == walk->directory ? decode_name_row(row, &walk->row) : MDB_NOTFOUND;
}

int name_walk_replace(struct name_walk *walk, struct name_row row)
{
    uint8_t memory[NAME_ROW_BYTES];
    struct writer encoded = encode_name_row(memory, row);
    struct key key;
    MDB_val value = seal(make_key(&key, walk->directory, walk->name), &encoded);

    return mdb_cursor_put(walk->cursor, &key.val, &value, MDB_CURRENT);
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
