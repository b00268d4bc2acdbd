/* The ledger's file: opening it, checking it, and seeing to its room on the disk. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/formats.h"
#include "base/guard.h"
#include "base/log.h"
#include "cache/audit.h"
#include "cache/lmdb_env.h"
#include "worker/ledger_state.h"

#define MAP_BYTES (64 * GIB) /* address space only */
#define MAP_BYTES_MIN (16 * MIB)
#define ADDRESS_SPACE_SHARE 16
#define READERS_MAX 256
#define LOCK_FILE_BYTES (32 * KIB) /* enough for those */
#define SPARE_BYTES_MIN (128 * KIB)
#define SPARE_BYTES_MAX (32 * MIB)

#define FILE_NAME "pins.mdb"

/* All of the file is read once, before it is used. */
struct inspection {
    struct audit audit;
    struct ledger *ledger;
    MDB_env *env;
    uint32_t format;
    uint64_t bytes, cost; /* of the rows so far */
    int code;
};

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
    const struct lmdb_env_config config = {
        ledger->file, MDB_NOSUBDIR | MDB_NOTLS,
        lmdb_env_fit_map(MAP_BYTES, MAP_BYTES_MIN, ADDRESS_SPACE_SHARE), READERS_MAX};
    MDB_txn *txn;
    int code = allocate_lock_file(ledger) ?: lmdb_env_open(&config, env);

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
static int read_summary(struct inspection *inspection)
{
    struct ledger *ledger = inspection->ledger;
    MDB_val key = summary_key;
    MDB_val value;

    int code = mdb_get(inspection->audit.txn, ledger->table, &key, &value);
    if (code != 0)
        return code == MDB_NOTFOUND ? 0 : code;
    struct reader summary = reader_over(value.mv_data, value.mv_size);
    inspection->format = get_u32(&summary);
    ledger->bytes = get_u64(&summary);
    ledger->cost = get_u64(&summary);
    ledger->stamp = get_u64(&summary);
    return 0;
}

/* The id in the key is a hash of nearly all that the row says. */
static bool is_sound_row(struct audit *audit, const MDB_val *key, const MDB_val *value)
{
    struct inspection *inspection = CONTAINER_OF(audit, struct inspection, audit);
    uint8_t room[LEDGER_KEY_MAX];
    struct row row;

    if (key->mv_size == summary_key.mv_size)
        return true;
    if (ledger_decode_row(value, &row) != 0)
        return false;
    const struct block_id id = ledger_id_of(&row.block);
    const MDB_val due = ledger_make_key(room, &row.block.file, &id);
    inspection->bytes += row.block.length;
    inspection->cost += row.cost;
    return key->mv_size == due.mv_size && memcmp(key->mv_data, due.mv_data, due.mv_size) == 0 &&
           row.block.offset % BLOCK_BYTES == 0;
}

static void open_and_audit(void *arg)
{
    struct inspection *inspection = arg;
    struct ledger *ledger = inspection->ledger;

    inspection->code = open_env(ledger, &inspection->env);
    if (inspection->code == 0)
        inspection->code = mdb_txn_begin(inspection->env, NULL, MDB_RDONLY, &inspection->audit.txn);
    if (inspection->code == 0)
        inspection->code = read_summary(inspection);
    if (inspection->code != 0 || inspection->format != LEDGER_FORMAT)
        return;
    inspection->code = audit_free_pages(&inspection->audit);
    if (inspection->code == 0)
        inspection->code = audit_table(&inspection->audit, ledger->table, is_sound_row);
    if (inspection->code == 0 &&
        (inspection->bytes != ledger->bytes || inspection->cost != ledger->cost))
        inspection->code = MDB_CORRUPTED;
}

static bool set_aside(struct ledger *ledger)
{
    char aside[sizeof ledger->file + 16];

    (void)snprintf(aside, sizeof aside, "%s/pins-damaged.mdb", ledger->folder);
    if (rename(ledger->file, aside) < 0)
        return false;
    log_error("the pins are damaged, and are set aside as %s; pin the files again", aside);
    if (ledger->env)
        mdb_env_close(ledger->env);
    ledger->env = NULL;
    ledger->bytes = ledger->cost = ledger->stamp = 0;
    return true;
}

/* NULL, or why the file is of no use. */
static const char *open_file(struct ledger *ledger)
{
    struct inspection inspection = {.ledger = ledger, .format = LEDGER_FORMAT};

    if (!guard_run(open_and_audit, &inspection))
        inspection.code = MDB_CORRUPTED;
    audit_end(&inspection.audit);
    ledger->env = inspection.env;
    if (inspection.code < 0 && ledger->config.must_open && set_aside(ledger))
        return NULL;
    if (inspection.code != 0)
        return inspection.code > 0 ? mdb_strerror(inspection.code) : "it is damaged";
    return inspection.format == LEDGER_FORMAT ? NULL : "another release has written them";
}

/* Read-only and with no lock file, so nothing is written. */
static void peek_at_format(void *arg)
{
    struct inspection *inspection = arg;
    struct ledger *ledger = inspection->ledger;
    const struct lmdb_env_config config = {ledger->file, MDB_NOSUBDIR | MDB_RDONLY | MDB_NOLOCK,
                                           MAP_BYTES_MIN};
    MDB_txn **txn = &inspection->audit.txn;

    if (lmdb_env_open(&config, &inspection->env) == 0 &&
        mdb_txn_begin(inspection->env, NULL, MDB_RDONLY, txn) == 0 &&
        mdb_dbi_open(*txn, NULL, 0, &ledger->table) == 0)
        (void)read_summary(inspection);
}

int ledger_check_format(const char *folder, struct error *err)
{
    struct inspection inspection = {.ledger = calloc(1, sizeof *inspection.ledger)};
    struct ledger *ledger = inspection.ledger;

    if (!ledger)
        return error_no_memory(err);
    (void)snprintf(ledger->file, sizeof ledger->file, "%s/" FILE_NAME, folder);
    (void)guard_run(peek_at_format, &inspection);
    audit_end(&inspection.audit);
    ledger->env = inspection.env;
    int rc = formats_check(ledger->file, inspection.format, LEDGER_FORMAT, err);
    ledger_close(ledger);
    return rc;
}

int ledger_open(const struct ledger_config *config, struct ledger **out, struct error *err)
{
    struct ledger *ledger = calloc(1, sizeof *ledger);

    if (!ledger)
        return error_no_memory(err);
    ledger->config = *config;
    pthread_mutex_init(&ledger->lock, NULL);
    (void)snprintf(ledger->folder, sizeof ledger->folder, "%s", config->folder);
    (void)snprintf(ledger->file, sizeof ledger->file, "%s/" FILE_NAME, config->folder);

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
