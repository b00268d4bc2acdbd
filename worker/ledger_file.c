/* The ledger's file: opening it, checking it, and seeing to its room on the disk. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/guard.h"
#include "worker/ledger_state.h"

#define MAP_BYTES (64 * GIB) /* address space only */
#define MAP_BYTES_MIN (16 * MIB)
#define READERS_MAX 256
#define LOCK_FILE_BYTES (32 * KIB) /* enough for those */
#define FREE_PAGES_TABLE 0         /* LMDB's own */
#define SPARE_BYTES_MIN (128 * KIB)
#define SPARE_BYTES_MAX (32 * MIB)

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
int ledger_create_file(struct ledger *ledger)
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
    if (ledger_decode_row(value, &row) != 0)
        return false;
    const struct block_id id = ledger_id_of(&row.block);
    const MDB_val due = ledger_make_key(room, &row.block.file, &id);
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

/* LMDB copies pages to remove rows too, so none is added unless that room can be set aside. */
int ledger_set_room_aside(const struct ledger *ledger)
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
