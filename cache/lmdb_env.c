#include "cache/lmdb_env.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "base/guard.h"
#include "base/util.h"

static void on_broken_invariant(MDB_env *env, const char *message)
{
    guard_escape();
}

int lmdb_env_open(const struct lmdb_env_config *config, MDB_env **env)
{
    int code = mdb_env_create(env);
    int fd;

    if (code != 0)
        return code;
    if (config->readers_max > 0)
        (void)mdb_env_set_maxreaders(*env, config->readers_max);
    (void)mdb_env_set_maxdbs(*env, config->tables_max);
    (void)mdb_env_set_mapsize(*env, config->map_bytes);
    (void)mdb_env_set_assert(*env, on_broken_invariant);
    code = mdb_env_open(*env, config->path, config->flags, 0600);
    if (code == 0)
        code = mdb_env_get_fd(*env, &fd);
    if (code != 0)
        return code;
    return fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ? errno : 0; /* LMDB sets that only on its others */
}

size_t lmdb_env_fit_map(size_t map_bytes, size_t bytes_min, unsigned share)
{
    struct rlimit limit = {RLIM_INFINITY};

    (void)getrlimit(RLIMIT_AS, &limit);
    while (map_bytes > MAX(limit.rlim_cur / share, bytes_min))
        map_bytes /= 2;
    return map_bytes;
}
