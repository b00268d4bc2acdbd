#include "cache/database.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/guard.h"
#include "base/proc.h"
#include "base/process.h"
#include "base/scarcity.h"
#include "cache/lmdb_env.h"

#define READERS_MAX 4096
#define MAP_BYTES_MIN MIB
#define ADDRESS_SPACE_SHARE_MIN 2 /* beyond which a map does not grow */
#define MEMORY_NAME "warmfs-database"

/* The one in which this thread has a transaction. */
static _Thread_local const struct database *volatile entered;

void database_mark_condemned(int fd)
{
    (void)fchmod(fd, S_IRUSR);
}

bool database_is_condemned(int fd)
{
    struct stat status;

    return fstat(fd, &status) < 0 || !(status.st_mode & S_IWUSR);
}

_Noreturn void database_condemn(const struct database *database)
{
    database_mark_condemned(database->now.fd);
    _exit(EXIT_FAILURE);
}

static void on_fault(void)
{
    if (entered && !process_is_guest())
        database_condemn(entered);
}

static void on_broken_invariant(MDB_env *env, const char *message)
{
    guard_escape();
    on_fault();
}

bool database_is_damage(int code)
{
    return code == MDB_CORRUPTED || code == MDB_PAGE_NOTFOUND || code == MDB_INVALID ||
           code == MDB_VERSION_MISMATCH || code == MDB_CURSOR_FULL || code == MDB_PAGE_FULL ||
           code == MDB_INCOMPATIBLE || code == MDB_KEYEXIST || code == MDB_BAD_VALSIZE ||
           code == MDB_BAD_TXN || code == MDB_MAP_RESIZED;
}

static int link_to(int fd, const char *folder, const char *name)
{
    char link[PATH_MAX + 16];

    (void)snprintf(link, sizeof link, "%s/%s", folder, name);
    return symlink(proc_fd_path(fd).text, link) < 0 ? errno : 0;
}

static void remove_links(struct environment *environment)
{
    int folder = open(environment->links, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (folder >= 0) {
        (void)unlinkat(folder, "data.mdb", 0);
        (void)unlinkat(folder, "lock.mdb", 0);
        (void)rmdir(environment->links);
        close(folder);
    }
    *environment->links = '\0';
}

static int put_links(struct environment *environment, int fd, int lock_fd)
{
    const char *folder = environment->links;
    int code = link_to(fd, folder, "data.mdb") ?: link_to(lock_fd, folder, "lock.mdb");

    if (code != 0)
        remove_links(environment);
    return code;
}

/* LMDB opens only by name. In the database's own folder, what a kill leaves goes the next time. */
static int make_links(struct environment *environment, int fd, int lock_fd,
                      const struct database_config *config)
{
    static const char *const elsewhere[] = {"/dev/shm", "/tmp"};
    char *folder = environment->links;
    int code = ENOENT;

    if (config->folder) {
        (void)snprintf(folder, PATH_MAX, "%s/opening-%s", config->folder, config->tables[0]);
        remove_links(environment);
        (void)snprintf(folder, PATH_MAX, "%s/opening-%s", config->folder, config->tables[0]);
        code = mkdir(folder, 0700) < 0 ? errno : put_links(environment, fd, lock_fd);
    }
    for (size_t i = 0; code != 0 && i < ARRAY_SIZE(elsewhere); i++) {
        (void)snprintf(folder, PATH_MAX, "%s/warmfs-opening-XXXXXX", elsewhere[i]);
        code = mkdtemp(folder) ? put_links(environment, fd, lock_fd) : errno;
    }
    if (code != 0)
        *folder = '\0';
    return code;
}

static int open_env(struct environment *environment, int fd, size_t map_bytes,
                    const struct database_config *config)
{
    const struct lmdb_env_config env = {environment->links, MDB_NOSYNC | MDB_NORDAHEAD | MDB_NOTLS,
                                        map_bytes, READERS_MAX, DATABASE_TABLES_MAX};
    int lock_fd = memfd_create("warmfs-readers", MFD_CLOEXEC);

    if (lock_fd < 0)
        return errno;
    int code =
        make_links(environment, fd, lock_fd, config) ?: lmdb_env_open(&env, &environment->env);
    if (code == 0)
        (void)mdb_env_set_assert(environment->env, on_broken_invariant);
    remove_links(environment);
    close(lock_fd); /* which drops LMDB's claim on it, but nobody else can reach it */
    return code;
}

static int open_tables(struct environment *environment, const char *const *names, bool is_new)
{
    MDB_txn *txn;
    int code = mdb_txn_begin(environment->env, NULL, is_new ? 0 : MDB_RDONLY, &txn);

    if (code != 0)
        return code;
    for (int i = 0; code == 0 && i < DATABASE_TABLES_MAX && names[i]; i++)
        code = mdb_dbi_open(txn, names[i], is_new ? MDB_CREATE : 0, &environment->tables[i]);
    if (code == 0)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code == MDB_NOTFOUND ? MDB_CORRUPTED : code;
}

static void close_environment(struct environment *environment)
{
    remove_links(environment); /* if a fault has cut the opening short */
    if (environment->env)
        mdb_env_close(environment->env);
    environment->env = NULL;
}

static int open_environment(struct environment *environment, int fd,
                            const struct database_config *config)
{
    size_t map_bytes = config->map_bytes;
    struct stat status;

    if (fstat(fd, &status) < 0)
        return errno;
    int code = open_env(environment, fd, map_bytes, config);
    /* A kernel may have less address space to give. */
    while ((code == ENOMEM || code == EINVAL) && (map_bytes /= 2) >= MAP_BYTES_MIN) {
        close_environment(environment);
        code = open_env(environment, fd, map_bytes, config);
    }
    if (code == 0)
        code = mdb_env_get_fd(environment->env, &environment->fd);
    return code != 0 ? code : open_tables(environment, config->tables, status.st_size == 0);
}

void database_init(struct database *database, const struct database_config *config)
{
    pthread_rwlockattr_t fair;

    database->config = *config;
    pthread_mutex_init(&database->write_lock, NULL);
    pthread_rwlockattr_init(&fair);
    pthread_rwlockattr_setkind_np(&fair, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    for (int i = 0; i < METRICS_SHARDS; i++)
        pthread_rwlock_init(&database->gates[i].lock, &fair);
    pthread_rwlockattr_destroy(&fair);
    guard_watch(on_fault);
}

/* Seals and links do not tell it from a file that was removed from a tmpfs, which may fill up. */
static bool has_moved(int fd)
{
    char target[sizeof "/memfd:" MEMORY_NAME] = "";

    return readlink(proc_fd_path(fd).text, target, sizeof target - 1) > 0 &&
           strcmp(target, "/memfd:" MEMORY_NAME) == 0;
}

int database_open(struct database *database, int fd)
{
    database->is_in_memory = has_moved(fd);
    return open_environment(&database->now, fd, &database->config);
}

/* While nobody reads. */
static void drop_spares(struct database *database)
{
    for (int i = 0; i < METRICS_SHARDS; i++) {
        MDB_txn *spare = atomic_exchange(&database->gates[i].spare, NULL);

        if (spare)
            mdb_txn_abort(spare);
    }
}

void database_close(struct database *database)
{
    drop_spares(database);
    close_environment(&database->now);
}

static int try_reading(struct database *database, MDB_txn **txn)
{
    struct gate *gate = &database->gates[metrics_shard()];

    pthread_rwlock_rdlock(&gate->lock);
    entered = database;
    *txn = atomic_exchange(&gate->spare, NULL);
    int code = *txn ? mdb_txn_renew(*txn) : mdb_txn_begin(database->now.env, NULL, MDB_RDONLY, txn);
    if (code == 0)
        return 0;
    if (*txn)
        mdb_txn_abort(*txn);
    *txn = NULL;
    entered = NULL;
    pthread_rwlock_unlock(&gate->lock);
    return code;
}

int database_begin_read(struct database *database, MDB_txn **txn)
{
    int code = try_reading(database, txn);

    if (code != MDB_PANIC)
        return code;
    /* A commit has found no room for its last write, and its writer is moving the file. */
    pthread_mutex_lock(&database->write_lock);
    pthread_mutex_unlock(&database->write_lock);
    return try_reading(database, txn);
}

void database_end_read(struct database *database, MDB_txn *txn)
{
    struct gate *gate = &database->gates[metrics_shard()];

    if (!txn)
        return;
    mdb_txn_reset(txn);
    if (!atomic_compare_exchange_strong(&gate->spare, &(MDB_txn *){NULL}, txn))
        mdb_txn_abort(txn);
    entered = NULL;
    pthread_rwlock_unlock(&gate->lock);
}

static void close_gates(struct database *database)
{
    for (int i = 0; i < METRICS_SHARDS; i++)
        pthread_rwlock_wrlock(&database->gates[i].lock);
    drop_spares(database);
}

static void open_gates(struct database *database)
{
    for (int i = 0; i < METRICS_SHARDS; i++)
        pthread_rwlock_unlock(&database->gates[i].lock);
}

/* Takes `fd`, which may be a negative errno. The owner hears of it before anything is added. */
static int move_to(struct database *database, int fd, int cause)
{
    struct environment fresh = {0};
    struct environment old = database->now;

    if (fd < 0)
        return -fd;
    int code = open_environment(&fresh, fd, &database->config);
    if (code == 0)
        code = database->config.moving(database->config.owner, fd, cause);
    close(fd);
    if (code == 0) {
        close_gates(database);
        database->now = fresh;
        open_gates(database);
        database->is_in_memory = true;
    }
    close_environment(code == 0 ? &old : &fresh);
    return code;
}

int database_open_in_memory(struct database *database, int cause)
{
    int fd = memfd_create(MEMORY_NAME, MFD_CLOEXEC);

    return move_to(database, fd < 0 ? -errno : fd, cause);
}

static bool grow_map(struct database *database)
{
    MDB_envinfo info = {0};
    struct rlimit limit;

    (void)mdb_env_info(database->now.env, &info);
    size_t map_bytes = 2 * info.me_mapsize;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && map_bytes > limit.rlim_cur / ADDRESS_SPACE_SHARE_MIN)
        return false;
    close_gates(database);
    if (mdb_env_set_mapsize(database->now.env, map_bytes) != 0) /* and now there is no map at all */
        database_condemn(database);
    open_gates(database);
    return true;
}

static bool make_room(struct database *database, int code)
{
    if (code == MDB_MAP_FULL)
        return !process_is_guest() && grow_map(database); /* which ends the process if it fails */
    return (scarcity_is_cause(code) || code == EROFS) && !database->is_in_memory &&
           move_to(database, scarcity_copy_into_memory(database->now.fd, MEMORY_NAME), code) == 0;
}

static int try_writing(struct database *database, int (*change)(MDB_txn *txn, void *arg), void *arg)
{
    MDB_envinfo info;
    MDB_txn *txn;
    int code = mdb_txn_begin(database->now.env, NULL, 0, &txn);

    if (code != 0)
        return code;
    code = change(txn, arg);
    if (code != 0) {
        mdb_txn_abort(txn);
        return code;
    }
    code = mdb_txn_commit(txn);
    if (code == 0 && database->config.last_commit && mdb_env_info(database->now.env, &info) == 0)
        *database->config.last_commit = info.me_last_txnid;
    return code;
}

int database_write(struct database *database, int (*change)(MDB_txn *txn, void *arg), void *arg)
{
    int code;

    pthread_mutex_lock(&database->write_lock);
    entered = database;
    do
        code = try_writing(database, change, arg);
    while (make_room(database, code));
    entered = NULL;
    pthread_mutex_unlock(&database->write_lock);
    return code;
}
