/* A namespace's transactions. One that meets damage ends the process, and the next rebuilds. */
#include "cache/names.h"
#include "base/log.h"
#include "base/process.h"

struct writing {
    struct names *names;
    int (*change)(struct names *names, MDB_txn *txn, void *arg);
    void *arg;
};

/* Nobody knows which inodes the kernel still holds, so old names can only be dropped all at once.
 */
static int result_of(const struct names *names, int code, struct error *err)
{
    if (code == 0)
        return 0;
    error_set(err, -EIO, "namespace %s: %s", names->file,
              code == MDB_MAP_FULL ? "it has outgrown its share of ulimit -v" : mdb_strerror(code));
    if ((database_is_damage(code) || code == MDB_MAP_FULL) && !process_is_guest()) {
        log_error("%s; this process ends, so that the next rebuilds it", err->text);
        database_condemn(&names->database);
    }
    return -EIO;
}

int names_begin(struct names *names, MDB_txn **txn)
{
    return database_begin_read(&names->database, txn);
}

int names_finish(struct names *names, MDB_txn *txn, int code, struct error *err)
{
    int rc = result_of(names, code == MDB_NOTFOUND ? 0 : code, err);

    database_end_read(&names->database, txn);
    return rc;
}

static int run_change(MDB_txn *txn, void *arg)
{
    const struct writing *writing = arg;

    return writing->change(writing->names, txn, writing->arg);
}

int names_write(struct names *names, int (*change)(struct names *names, MDB_txn *txn, void *arg),
                void *arg, struct error *err)
{
    struct writing writing = {names, change, arg};

    return result_of(names, database_write(&names->database, run_change, &writing), err);
}
