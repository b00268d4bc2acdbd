/*
 * A row's key is a hash of the store, as much of the path as fits, a NUL and the block's id. So all
 * that lies under a path shares a prefix, and the row itself has the whole path to settle the rest.
 */
#include "worker/ledger.h"

#include <endian.h>
#include <xxhash.h>

#include "base/scarcity.h"
#include "worker/ledger_state.h"

#define KEY_PATH_MAX (LEDGER_KEY_MAX - 8 - 1 - 16 - 4)
static int result(const struct ledger *ledger, int code, struct error *err)
{
    return code == 0 ? 0 : error_set(err, -EIO, "pins in %s: %s", ledger->file, mdb_strerror(code));
}

struct block_id ledger_id_of(const struct range *block)
{
    return block_id_at(file_key_of(&block->file), block->offset);
}

static struct writer start_key(uint8_t room[LEDGER_KEY_MAX], const char *store, const char *path)
{
    struct writer key = writer_over(room, LEDGER_KEY_MAX);

    put_u64(&key, XXH3_64bits(store, strlen(store)));
    put_bytes(&key, path, MIN(strlen(path), KEY_PATH_MAX));
    return key;
}

MDB_val ledger_make_key(uint8_t room[LEDGER_KEY_MAX], const struct file_ref *file,
                        const struct block_id *block)
{
    struct writer key = start_key(room, file->store, file->path);
    uint32_t index = htobe32(block->index);

    put_u8(&key, 0);
    put_bytes(&key, block->file.bytes, sizeof block->file.bytes);
    put_bytes(&key, &index, sizeof index);
    return (MDB_val){key.size, key.data};
}

int ledger_decode_row(const MDB_val *value, struct row *row)
{
    struct reader reader = reader_over(value->mv_data, value->mv_size);

    row->cost = get_u64(&reader);
    row->ticket = get_u64(&reader);
    row->stamp = get_u64(&reader);
    return range_get(&reader, &row->block) ? 0 : MDB_CORRUPTED;
}

uint64_t ledger_bytes(const struct ledger *ledger)
{
    return ledger->bytes;
}

uint64_t ledger_cost(const struct ledger *ledger)
{
    return ledger->cost;
}

uint64_t ledger_stamp(const struct ledger *ledger)
{
    return ledger->stamp;
}

int ledger_has(struct ledger *ledger, const struct file_ref *file, const struct block_id *block,
               struct error *err)
{
    uint8_t room[LEDGER_KEY_MAX];
    MDB_val value;
    MDB_txn *txn;

    if (ledger->bytes == 0)
        return 0;
    MDB_val key = ledger_make_key(room, file, block);
    int code = mdb_txn_begin(ledger->env, NULL, MDB_RDONLY, &txn);
    if (code != 0)
        return result(ledger, code, err);
    code = mdb_get(txn, ledger->table, &key, &value);
    mdb_txn_abort(txn);
    return code == 0 || code == MDB_NOTFOUND ? code == 0 : result(ledger, code, err);
}

/* Moves both cursors to the first row after `at`, or MDB_NOTFOUND. */
static int seek_after(MDB_cursor *cursor, struct ledger_cursor *at, MDB_val *value)
{
    MDB_val key = {at->key_size, at->key};

    int code = mdb_cursor_get(cursor, &key, value, at->key_size > 0 ? MDB_SET_RANGE : MDB_FIRST);
    while (code == 0 &&
           (key.mv_size == summary_key.mv_size ||
            (key.mv_size == at->key_size && memcmp(key.mv_data, at->key, at->key_size) == 0)))
        code = mdb_cursor_get(cursor, &key, value, MDB_NEXT);
    if (code == 0 && key.mv_size > sizeof at->key)
        code = MDB_CORRUPTED;
    if (code == 0) {
        memcpy(at->key, key.mv_data, key.mv_size);
        at->key_size = key.mv_size;
    }
    return code;
}

/* The value lasts until the transaction's next change. */
static int find_after(const struct ledger *ledger, MDB_txn *txn, struct ledger_cursor *at,
                      MDB_val *value)
{
    MDB_cursor *cursor;

    int code = mdb_cursor_open(txn, ledger->table, &cursor);
    if (code != 0)
        return code;
    code = seek_after(cursor, at, value);
    mdb_cursor_close(cursor);
    return code;
}

int ledger_next(struct ledger *ledger, struct ledger_cursor *cursor, struct range *out,
                uint8_t room[CALL_BODY_MAX], struct error *err)
{
    struct row row;
    MDB_val value;
    MDB_txn *txn;

    if (ledger->bytes == 0)
        return 0;
    int code = mdb_txn_begin(ledger->env, NULL, MDB_RDONLY, &txn);
    if (code != 0)
        return result(ledger, code, err);
    code = find_after(ledger, txn, cursor, &value);
    if (code == 0)
        code = ledger_decode_row(&value, &row);
    if (code == 0) {
        *out = row.block;
        out->file = file_ref_copy(&row.block.file, (char *)room);
    }
    mdb_txn_abort(txn);
    return code == 0 || code == MDB_NOTFOUND ? code == 0 : result(ledger, code, err);
}

void ledger_begin(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->lock);
    ledger->fault = 0;
}

/* Whether there is a transaction to go on with. */
static bool is_writing(struct ledger *ledger)
{
    if (ledger->fault == 0 && !ledger->env)
        ledger->fault = ledger_create_file(ledger);
    if (ledger->fault == 0 && !ledger->txn) {
        ledger->fault = mdb_txn_begin(ledger->env, NULL, 0, &ledger->txn);
        ledger->pending_bytes = ledger->bytes;
        ledger->pending_cost = ledger->cost;
        ledger->has_changed = false;
        ledger->put_bytes = 0;
    }
    return ledger->fault == 0;
}

static int put_summary(struct ledger *ledger)
{
    uint8_t memory[sizeof(uint32_t) + 3 * sizeof(uint64_t)];
    struct writer summary = writer_over(memory, sizeof memory);
    MDB_val key = summary_key;

    put_u32(&summary, LEDGER_FORMAT);
    put_u64(&summary, ledger->pending_bytes);
    put_u64(&summary, ledger->pending_cost);
    put_u64(&summary, ledger->stamp + 1);
    return mdb_put(ledger->txn, ledger->table, &key, &(MDB_val){summary.size, summary.data}, 0);
}

static void commit(struct ledger *ledger)
{
    if (!ledger->txn)
        return;
    if (ledger->fault == 0 && ledger->put_bytes > 0)
        ledger->fault = ledger_set_room_aside(ledger);
    if (ledger->fault == 0 && ledger->has_changed)
        ledger->fault = put_summary(ledger);
    if (ledger->fault == 0)
        ledger->fault = mdb_txn_commit(ledger->txn);
    else
        mdb_txn_abort(ledger->txn);
    ledger->txn = NULL;
    if (ledger->fault == 0) {
        ledger->bytes = ledger->pending_bytes;
        ledger->cost = ledger->pending_cost;
        ledger->stamp += ledger->has_changed;
    }
    for (size_t i = 0; ledger->fault == 0 && i < ledger->removed_count; i++)
        ledger->config.released(ledger->config.owner, &ledger->removed[i]);
    ledger->removed_count = 0;
}

int ledger_end(struct ledger *ledger, struct error *err)
{
    commit(ledger);
    if (scarcity_is_cause(ledger->fault))
        scarcity_note(SCARCE_PINS, ledger->file, ledger->fault, "the pins stay as they were");
    int rc = result(ledger, ledger->fault, err);
    pthread_mutex_unlock(&ledger->lock);
    return rc;
}

/* False if there is none, or after a fault. */
static bool get_row(struct ledger *ledger, MDB_val *key, struct row *row)
{
    MDB_val value;

    if (!is_writing(ledger))
        return false;
    int code = mdb_get(ledger->txn, ledger->table, key, &value);
    if (code == MDB_NOTFOUND)
        return false;
    ledger->fault = code != 0 ? code : ledger_decode_row(&value, row);
    return ledger->fault == 0;
}

bool ledger_add(struct ledger *ledger, const struct range *block, uint64_t cost, uint64_t ticket,
                uint64_t cost_max)
{
    const struct block_id id = ledger_id_of(block);
    uint8_t key_room[LEDGER_KEY_MAX];
    uint8_t memory[CALL_BODY_MAX + 3 * sizeof(uint64_t)];
    struct writer value = writer_over(memory, sizeof memory);
    MDB_val key = ledger_make_key(key_room, &block->file, &id);
    struct row old = {.ticket = ticket};

    if (ledger->removed_count > 0) /* or a row that goes and comes back would be released */
        commit(ledger);
    bool is_known = get_row(ledger, &key, &old);
    if (ledger->fault != 0 || (!is_known && ledger->pending_cost + cost > cost_max))
        return false;
    put_u64(&value, cost);
    put_u64(&value, old.ticket == ticket ? ticket : 0);
    put_u64(&value, ledger->stamp + 1);
    range_put(&value, block);
    ledger->fault =
        mdb_put(ledger->txn, ledger->table, &key, &(MDB_val){value.size, value.data}, 0);
    ledger->pending_bytes += is_known ? 0 : block->length;
    ledger->pending_cost += cost - old.cost;
    ledger->put_bytes += key.mv_size + value.size;
    ledger->has_changed = true;
    return true;
}

static void remove_row(struct ledger *ledger, MDB_val *key, const struct row *row)
{
    ledger->removed[ledger->removed_count++] = ledger_id_of(&row->block);
    ledger->pending_bytes -= row->block.length;
    ledger->pending_cost -= row->cost;
    ledger->has_changed = true;
    ledger->fault = mdb_del(ledger->txn, ledger->table, key, NULL);
    if (ledger->removed_count == REMOVALS_PER_COMMIT)
        commit(ledger);
}

void ledger_remove(struct ledger *ledger, const struct range *block)
{
    const struct block_id id = ledger_id_of(block);
    uint8_t room[LEDGER_KEY_MAX];
    MDB_val key = ledger_make_key(room, &block->file, &id);
    struct row row;

    if (get_row(ledger, &key, &row))
        remove_row(ledger, &key, &row);
}

static bool is_in_scope(const struct row *row, const struct place *place,
                        const struct order_head *scope)
{
    const struct file_ref *file = &row->block.file;

    if (place && (strcmp(place->store, file->store) != 0 || !path_below(place->path, file->path)))
        return false;
    if (scope->scope == UNPIN_OLDER)
        return file->salt == scope->salt && row->stamp <= scope->mark;
    return scope->scope == UNPIN_ALL || row->ticket == scope->mark;
}

uint64_t ledger_remove_under(struct ledger *ledger, const struct place *place,
                             const struct order_head *scope)
{
    uint8_t prefix[LEDGER_KEY_MAX];
    size_t prefix_size = place ? start_key(prefix, place->store, place->path).size : 0;
    struct ledger_cursor at = {prefix_size};
    uint64_t bytes = 0;

    memcpy(at.key, prefix, prefix_size);
    while (ledger->env && is_writing(ledger)) {
        struct row row;
        MDB_val value;

        int code = find_after(ledger, ledger->txn, &at, &value);
        if (code == MDB_NOTFOUND ||
            (code == 0 && (at.key_size < prefix_size || memcmp(at.key, prefix, prefix_size) != 0)))
            break;
        ledger->fault = code != 0 ? code : ledger_decode_row(&value, &row);
        if (ledger->fault == 0 && is_in_scope(&row, place, scope)) {
            bytes += row.block.length;
            remove_row(ledger, &(MDB_val){at.key_size, at.key}, &row);
        }
    }
    return bytes;
}
