/*
 * A namespace's transactions, and what is done when one fails. A full map grows. From a disk that
 * is full or failing the file moves into memory, for good. Damage ends the process.
 */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "cache/names.h"

#define ADDRESS_SPACE_SHARE_MIN 2

int names_begin(struct names *names, MDB_txn **txn)
{
    return database_begin(&names->database, MDB_RDONLY, txn);
}

static int result_of(const struct names *names, int code, struct error *err)
{
    if (code == 0)
        return 0;
    error_set(err, -EIO, "namespace %s: %s", names->file, mdb_strerror(code));
    if (database_is_damage(code)) {
        log_error("%s; this process ends, so that the next rebuilds it", err->text);
        database_condemn(&names->database);
    }
    return -EIO;
}

static int end_transaction(MDB_txn *txn, int code)
{
    if (code == 0)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code;
}

int names_finish(struct names *names, MDB_txn *txn, int code, struct error *err)
{
    int rc = result_of(names, code, err);

    if (txn) {
        mdb_txn_abort(txn);
        database_release(&names->database, false);
    }
    return rc;
}

int names_create_in_memory(void)
{
    int fd = memfd_create("warmfs-namespace", MFD_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

void names_note_in_memory(struct names *names, int cause)
{
    log_warn("cannot write %s (%s), so the namespace is kept in memory from now on", names->file,
             mdb_strerror(cause));
    names->is_in_memory = true;
    (void)unlink(names->file);
}

static int copy_file(int from, int to)
{
    off_t offset = 0;
    ssize_t sent;

    while ((sent = sendfile(to, from, &offset, GIB)) > 0)
        continue;
    return sent < 0 ? errno : 0;
}

/* The estate gets the copy before anything is written to it, so an heir may take either. */
static bool move_into_memory(struct names *names, int cause)
{
    struct database *database = &names->database;
    struct environment other = {0};
    struct error err;

    int fd = names_create_in_memory();
    int code = fd < 0 ? -fd : copy_file(database->now.fd, fd);
    if (code == 0)
        code = environment_open(&other, fd, database_map_bytes(database), names->folder);
    int rc = code == 0 ? estate_put(names->estate, names->item, fd, &err)
                       : error_set(&err, -EIO, "%s", mdb_strerror(code));
    if (rc == 0) {
        database_swap(database, &other);
        names_note_in_memory(names, cause);
    } else {
        log_error("cannot move the namespace into memory: %s", err.text);
    }
    environment_close(&other);
    if (fd >= 0)
        close(fd);
    return rc == 0;
}

/* Nobody knows which inodes the kernel still holds, so old names can only be dropped all at once.
 */
static void grow_map(struct names *names)
{
    size_t map_bytes = 2 * database_map_bytes(&names->database);
    struct rlimit limit;

    bool is_allowed =
        getrlimit(RLIMIT_AS, &limit) < 0 || map_bytes <= limit.rlim_cur / ADDRESS_SPACE_SHARE_MIN;
    if (is_allowed && database_grow(&names->database, map_bytes) == 0) {
        log_info("the namespace's map has grown to %s", units_size(map_bytes).text);
        return;
    }
    log_error("the namespace cannot get %s of address space (raise ulimit -v); this process ends, "
              "so that the next starts it afresh",
              units_size(map_bytes).text);
    database_condemn(&names->database);
}

/* LMDB reports a short write as EIO. */
static bool make_room(struct names *names, int code)
{
    if (code == MDB_MAP_FULL) {
        grow_map(names);
        return true;
    }
    return (code == ENOSPC || code == EDQUOT || code == EIO || code == EROFS) &&
           !names->is_in_memory && move_into_memory(names, code);
}

int names_write(struct names *names, int (*change)(struct names *names, MDB_txn *txn, void *arg),
                void *arg, struct error *err)
{
    for (;;) {
        MDB_envinfo info;
        MDB_txn *txn;
        int code = database_begin(&names->database, 0, &txn);

        if (code != 0)
            return result_of(names, code, err);
        code = end_transaction(txn, change(names, txn, arg));
        if (code == 0 && mdb_env_info(names->database.now.env, &info) == 0)
            names->lineage->commit = info.me_last_txnid;
        bool is_to_repeat = make_room(names, code);
        int rc = is_to_repeat ? 0 : result_of(names, code, err);
        database_release(&names->database, true);
        if (!is_to_repeat)
            return rc;
    }
}
