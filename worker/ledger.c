/*
 * A row's key is a hash of the store, as much of the path as fits, a NUL and the block's id. So all
 * that lies under a path shares a prefix, and the row itself has the whole path to settle the rest.
 */
#include "worker/ledger.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <lmdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/guard.h"

#define MAP_BYTES (64 * GIB) /* address space only */
#define MAP_BYTES_MIN (16 * MIB)
#define READERS_MAX 256
#define LOCK_FILE_BYTES (32 * KIB) /* enough for those */
#define FREE_PAGES_TABLE 0         /* LMDB's own */
#define KEY_PATH_MAX (LEDGER_KEY_MAX - 8 - 1 - 16 - 4)
#define REMOVALS_PER_COMMIT 8192
#define SPARE_BYTES_MIN (128 * KIB)
#define SPARE_BYTES_MAX (32 * MIB)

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

/* LMDB trusts its file, so all of it is read once, under a guard, before it is used. */
struct audit {
    struct ledger *ledger;
    MDB_env *env;
    MDB_txn *txn;
    MDB_cursor *cursor;
    uint32_t format;
    uint64_t bytes, cost; /* of the rows so far */
    int code;
};

static int result(const struct ledger *ledger, int code, struct error *err)
{
    return code == 0 ? 0 : error_set(err, -EIO, "pins in %s: %s", ledger->file, mdb_strerror(code));
}

static struct block_id id_of(const struct range *block)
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

static MDB_val make_key(uint8_t room[LEDGER_KEY_MAX], const struct file_ref *file,
                        const struct block_id *block)
{
    struct writer key = start_key(room, file->store, file->path);
    uint32_t index = htobe32(block->index);

    put_u8(&key, 0);
    put_bytes(&key, block->file.bytes, sizeof block->file.bytes);
    put_bytes(&key, &index, sizeof index);
    return (MDB_val){key.size, key.data};
}

static int decode_row(const MDB_val *value, struct row *row)
{
    struct reader reader = reader_over(value->mv_data, value->mv_size);

    row->cost = get_u64(&reader);
    row->ticket = get_u64(&reader);
    row->stamp = get_u64(&reader);
    return range_get(&reader, &row->block) ? 0 : MDB_CORRUPTED;
}

static void on_broken_invariant(MDB_env *env, const char *message)
{
    guard_escape();
}

/* LMDB maps its lock file, and a page of that for which the disk has no room would be a SIGBUS. */
static int allocate_lock_file(const struct ledger *ledger)
{
    char name[sizeof ledger->file + 8];

    (void)snprintf(name, sizeof name, "%s-lock", ledger->file);
    int fd = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    int code = posix_fallocate(fd, 0, LOCK_FILE_BYTES);
    (void)close(fd);
    return code;
}

/* Whatever the result, the caller closes `*env` unless it is NULL. */
static int open_env(struct ledger *ledger, MDB_env **env)
{
    size_t map_bytes = MAP_BYTES;
    struct rlimit limit;
    MDB_txn *txn;

    while (getrlimit(RLIMIT_AS, &limit) == 0 && map_bytes > MAX(limit.rlim_cur / 16, MAP_BYTES_MIN))
        map_bytes /= 2;
    int code = allocate_lock_file(ledger);
    if (code == 0)
        code = mdb_env_create(env);
    if (code != 0)
        return code;
    (void)mdb_env_set_maxreaders(*env, READERS_MAX);
    (void)mdb_env_set_mapsize(*env, map_bytes);
    (void)mdb_env_set_assert(*env, on_broken_invariant);
    code = mdb_env_open(*env, ledger->file, MDB_NOSUBDIR | MDB_NOTLS, 0600);
    if (code == 0)
        code = mdb_txn_begin(*env, NULL, MDB_RDONLY, &txn);
    if (code != 0)
        return code;
    code = mdb_dbi_open(txn, NULL, 0, &ledger->table);
    mdb_txn_abort(txn);
    return code;
}

/* The file's name must be as durable as its content. Half a file would stop the next start. */
static int create_env(struct ledger *ledger)
{
    MDB_env *env = NULL;
    int folder = open(ledger->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int code = folder < 0 ? errno : open_env(ledger, &env);

    if (code == 0 && fsync(folder) < 0)
        code = errno;
    if (folder >= 0)
        (void)close(folder);
    if (code == 0) {
        ledger->env = env;
    } else if (env) {
        mdb_env_close(env);
        (void)unlink(ledger->file);
    }
    return code;
}

/* A file without a summary has had no commit. */
static int read_summary(struct audit *audit)
{
    struct ledger *ledger = audit->ledger;
    MDB_val key = summary_key;
    MDB_val value;

    int code = mdb_get(audit->txn, ledger->table, &key, &value);
    if (code != 0)
        return code == MDB_NOTFOUND ? 0 : code;
    struct reader summary = reader_over(value.mv_data, value.mv_size);
    audit->format = get_u32(&summary);
    ledger->bytes = get_u64(&summary);
    ledger->cost = get_u64(&summary);
    ledger->stamp = get_u64(&summary);
    return 0;
}

/* The id in the key is a hash of nearly all that the row says. */
static bool is_sound_row(struct audit *audit, const MDB_val *key, const MDB_val *value)
{
    uint8_t room[LEDGER_KEY_MAX];
    struct row row;

    if (key->mv_size == summary_key.mv_size)
        return true;
    if (decode_row(value, &row) != 0)
        return false;
    const struct block_id id = id_of(&row.block);
    const MDB_val due = make_key(room, &row.block.file, &id);
    audit->bytes += row.block.length;
    audit->cost += row.cost;
    return key->mv_size == due.mv_size && memcmp(key->mv_data, due.mv_data, due.mv_size) == 0 &&
           row.block.offset % BLOCK_BYTES == 0;
}

/* A count, and that many numbers of pages. */
static bool is_sound_free_list(struct audit *audit, const MDB_val *key, const MDB_val *value)
{
    MDB_envinfo info;
    size_t count;
    size_t page;

    if (value->mv_size < sizeof count || mdb_env_info(mdb_txn_env(audit->txn), &info) != 0)
        return false;
    memcpy(&count, value->mv_data, sizeof count);
    bool is_sound = key->mv_size == sizeof count && count < value->mv_size / sizeof count;
    for (size_t i = 1; is_sound && i <= count; i++) {
        memcpy(&page, (const uint8_t *)value->mv_data + i * sizeof page, sizeof page);
        is_sound = page >= 2 && page <= info.me_last_pgno; /* the first two are its heads */
    }
    return is_sound;
}

static int audit_table(struct audit *audit, MDB_dbi table,
                       bool (*is_sound)(struct audit *, const MDB_val *, const MDB_val *))
{
    MDB_stat stat = {0};
    MDB_val key;
    MDB_val value;

    int code = mdb_stat(audit->txn, table, &stat);
    if (code == 0)
        code = mdb_cursor_open(audit->txn, table, &audit->cursor);
    if (code != 0)
        return code;
    size_t left = stat.ms_entries;
    while ((code = mdb_cursor_get(audit->cursor, &key, &value, MDB_NEXT)) == 0 && left > 0 &&
           is_sound(audit, &key, &value))
        left--;
    mdb_cursor_close(audit->cursor);
    audit->cursor = NULL;
    return code == MDB_NOTFOUND && left == 0 ? 0 : MDB_CORRUPTED;
}

static void open_and_audit(void *arg)
{
    struct audit *audit = arg;
    struct ledger *ledger = audit->ledger;

    audit->code = open_env(ledger, &audit->env);
    if (audit->code == 0)
        audit->code = mdb_txn_begin(audit->env, NULL, MDB_RDONLY, &audit->txn);
    if (audit->code == 0)
        audit->code = read_summary(audit);
    if (audit->code != 0 || audit->format != LEDGER_FORMAT)
        return;
    audit->code = audit_table(audit, FREE_PAGES_TABLE, is_sound_free_list);
    if (audit->code == 0)
        audit->code = audit_table(audit, ledger->table, is_sound_row);
    if (audit->code == 0 && (audit->bytes != ledger->bytes || audit->cost != ledger->cost))
        audit->code = MDB_CORRUPTED;
}

/* NULL, or why the file is of no use. */
static const char *open_file(struct ledger *ledger)
{
    struct audit audit = {ledger, .format = LEDGER_FORMAT};

    if (!guard_run(open_and_audit, &audit))
        audit.code = MDB_CORRUPTED;
    if (audit.cursor)
        mdb_cursor_close(audit.cursor);
    if (audit.txn)
        mdb_txn_abort(audit.txn);
    ledger->env = audit.env;
    if (audit.code != 0)
        return audit.code > 0 ? mdb_strerror(audit.code) : "it is damaged";
    return audit.format == LEDGER_FORMAT ? NULL : "another release has written them";
}

int ledger_open(const struct ledger_config *config, struct ledger **out, struct error *err)
{
    struct ledger *ledger = calloc(1, sizeof *ledger);

    if (!ledger)
        return error_no_memory(err);
    ledger->config = *config;
    pthread_mutex_init(&ledger->lock, NULL);
    (void)snprintf(ledger->folder, sizeof ledger->folder, "%s", config->folder);
    (void)snprintf(ledger->file, sizeof ledger->file, "%s/pins.mdb", config->folder);

    const char *fault =
        access(ledger->file, F_OK) < 0 && errno == ENOENT ? NULL : open_file(ledger);
    if (!fault) {
        *out = ledger;
        return 0;
    }
    error_set(err, -EIO, "cannot read the pins in %s: %s; remove that file to start without them",
              ledger->file, fault);
    ledger_close(ledger);
    return -EIO;
}

void ledger_close(struct ledger *ledger)
{
    if (ledger && ledger->env)
        mdb_env_close(ledger->env);
    free(ledger);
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
    MDB_val key = make_key(room, file, block);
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
        code = decode_row(&value, &row);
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
        ledger->fault = create_env(ledger);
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

/* LMDB copies pages to remove rows too, so none is added unless that room can be set aside. */
static int set_room_aside(const struct ledger *ledger)
{
    struct stat status;
    int fd;

    if (mdb_env_get_fd(ledger->env, &fd) != 0 || fstat(fd, &status) < 0)
        return EIO;
    uint64_t spare = SPARE_BYTES_MIN + MIN(2 * (uint64_t)status.st_size, SPARE_BYTES_MAX);
    if (fallocate(fd, FALLOC_FL_KEEP_SIZE, status.st_size, (off_t)(spare + 3 * ledger->put_bytes)) <
        0)
        return errno == EOPNOTSUPP ? 0 : errno;
    return 0;
}

static void commit(struct ledger *ledger)
{
    if (!ledger->txn)
        return;
    if (ledger->fault == 0 && ledger->put_bytes > 0)
        ledger->fault = set_room_aside(ledger);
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
    ledger->fault = code != 0 ? code : decode_row(&value, row);
    return ledger->fault == 0;
}

bool ledger_add(struct ledger *ledger, const struct range *block, uint64_t cost, uint64_t ticket,
                uint64_t cost_max)
{
    const struct block_id id = id_of(block);
    uint8_t key_room[LEDGER_KEY_MAX];
    uint8_t memory[CALL_BODY_MAX + 3 * sizeof(uint64_t)];
    struct writer value = writer_over(memory, sizeof memory);
    MDB_val key = make_key(key_room, &block->file, &id);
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
    ledger->removed[ledger->removed_count++] = id_of(&row->block);
    ledger->pending_bytes -= row->block.length;
    ledger->pending_cost -= row->cost;
    ledger->has_changed = true;
    ledger->fault = mdb_del(ledger->txn, ledger->table, key, NULL);
    if (ledger->removed_count == REMOVALS_PER_COMMIT)
        commit(ledger);
}

void ledger_remove(struct ledger *ledger, const struct range *block)
{
    const struct block_id id = id_of(block);
    uint8_t room[LEDGER_KEY_MAX];
    MDB_val key = make_key(room, &block->file, &id);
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
        ledger->fault = code != 0 ? code : decode_row(&value, &row);
        if (ledger->fault == 0 && is_in_scope(&row, place, scope)) {
            bytes += row.block.length;
            remove_row(ledger, &(MDB_val){at.key_size, at.key}, &row);
        }
    }
    return bytes;
}
