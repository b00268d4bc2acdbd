#include "cache/database.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/guard.h"

#define READERS_MAX 1024
#define MAP_BYTES_MIN MIB

static const char *const table_names[TABLE_COUNT] = {"meta", "names", "nodes"};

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
    if (entered)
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

static int link_to(int fd, const char *folder, const char *name, char link[PATH_MAX])
{
    char target[32];

    (void)snprintf(target, sizeof target, "/proc/self/fd/%d", fd);
    (void)snprintf(link, PATH_MAX, "%s/%s", folder, name);
    return symlink(target, link) < 0 ? errno : 0;
}

/* LMDB takes only a folder's name. False if none could be made in `parent`. */
static bool open_by_links(MDB_env *env, int fd, int lock_fd, const char *parent, int *code)
{
    char folder[PATH_MAX];
    char data[PATH_MAX] = "";
    char lock[PATH_MAX] = "";

    (void)snprintf(folder, sizeof folder, "%s/warmfs-opening-XXXXXX", parent);
    if (!mkdtemp(folder)) {
        *code = errno;
        return false;
    }
    *code = link_to(fd, folder, "data.mdb", data) ?: link_to(lock_fd, folder, "lock.mdb", lock);
    bool is_linked = *code == 0;
    if (is_linked)
        *code = mdb_env_open(env, folder, MDB_NOSYNC | MDB_NORDAHEAD, 0600);
    (void)unlink(data);
    (void)unlink(lock);
    (void)rmdir(folder);
    return is_linked;
}

static int open_env(struct environment *environment, int fd, size_t map_bytes, const char *folder)
{
    const char *const parents[] = {"/dev/shm", "/tmp", folder};
    int code = mdb_env_create(&environment->env);

    if (code != 0)
        return code;
    (void)mdb_env_set_maxdbs(environment->env, TABLE_COUNT);
    (void)mdb_env_set_maxreaders(environment->env, READERS_MAX);
    (void)mdb_env_set_mapsize(environment->env, map_bytes);
    (void)mdb_env_set_assert(environment->env, on_broken_invariant);

    int lock_fd = memfd_create("warmfs-readers", MFD_CLOEXEC);
    if (lock_fd < 0)
        return errno;
    for (size_t i = 0; i < ARRAY_SIZE(parents); i++)
        if (open_by_links(environment->env, fd, lock_fd, parents[i], &code))
            break;
    close(lock_fd); /* which drops LMDB's claim on it, but nobody else can reach it */
    return code;
}

static int open_tables(struct environment *environment, bool is_new)
{
    MDB_txn *txn;
    int code = mdb_txn_begin(environment->env, NULL, is_new ? 0 : MDB_RDONLY, &txn);

    if (code != 0)
        return code;
    for (int i = 0; code == 0 && i < TABLE_COUNT; i++)
        code = mdb_dbi_open(txn, table_names[i], is_new ? MDB_CREATE : 0, &environment->tables[i]);
    if (code == 0)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code == MDB_NOTFOUND ? MDB_CORRUPTED : code;
}

int environment_open(struct environment *environment, int fd, size_t map_bytes, const char *folder)
{
    struct stat status;
    int code = fstat(fd, &status) < 0 ? errno : open_env(environment, fd, map_bytes, folder);

    /* A kernel may have less address space to give. */
    while ((code == ENOMEM || code == EINVAL) && (map_bytes /= 2) >= MAP_BYTES_MIN) {
        environment_close(environment);
        code = open_env(environment, fd, map_bytes, folder);
    }
    if (code == 0)
        code = mdb_env_get_fd(environment->env, &environment->fd);
    if (code == 0 && fcntl(environment->fd, F_SETFD, FD_CLOEXEC) < 0)
        code = errno;
    return code != 0 ? code : open_tables(environment, status.st_size == 0);
}

void environment_close(struct environment *environment)
{
    if (environment->env)
        mdb_env_close(environment->env);
    environment->env = NULL;
}

void database_init(struct database *database)
{
    pthread_rwlockattr_t fair;

    pthread_mutex_init(&database->write_lock, NULL);
    pthread_rwlockattr_init(&fair);
    pthread_rwlockattr_setkind_np(&fair, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    for (int i = 0; i < METRICS_SHARDS; i++)
        pthread_rwlock_init(&database->gates[i].lock, &fair);
    pthread_rwlockattr_destroy(&fair);
    guard_watch(on_fault);
}

static int try_begin(struct database *database, unsigned flags, MDB_txn **txn)
{
    bool writes = !(flags & MDB_RDONLY);

    if (writes)
        pthread_mutex_lock(&database->write_lock);
    else
        pthread_rwlock_rdlock(&database->gates[metrics_shard()].lock);
    entered = database;
    *txn = NULL;
    int code = mdb_txn_begin(database->now.env, NULL, flags, txn);
    if (code != 0)
        database_release(database, writes);
    return code;
}

int database_begin(struct database *database, unsigned flags, MDB_txn **txn)
{
    int code = try_begin(database, flags, txn);

    if (code != MDB_PANIC)
        return code;
    /* A commit has found no room for its last write, and its writer is moving the database. */
    pthread_mutex_lock(&database->write_lock);
    pthread_mutex_unlock(&database->write_lock);
    return try_begin(database, flags, txn);
}

void database_release(struct database *database, bool was_writing)
{
    entered = NULL;
    if (was_writing)
        pthread_mutex_unlock(&database->write_lock);
    else
        pthread_rwlock_unlock(&database->gates[metrics_shard()].lock);
}

static void close_gates(struct database *database)
{
    for (int i = 0; i < METRICS_SHARDS; i++)
        pthread_rwlock_wrlock(&database->gates[i].lock);
}

static void open_gates(struct database *database)
{
    for (int i = 0; i < METRICS_SHARDS; i++)
        pthread_rwlock_unlock(&database->gates[i].lock);
}

void database_swap(struct database *database, struct environment *other)
{
    struct environment old = database->now;

    close_gates(database);
    database->now = *other;
    open_gates(database);
    *other = old;
}

/* After a failure there is no map at all, so the gates stay shut. */
int database_grow(struct database *database, size_t map_bytes)
{
    close_gates(database);
    int code = mdb_env_set_mapsize(database->now.env, map_bytes);
    if (code == 0)
        open_gates(database);
    return code;
}

size_t database_map_bytes(const struct database *database)
{
    MDB_envinfo info = {0};

    (void)mdb_env_info(database->now.env, &info);
    return info.me_mapsize;
}
