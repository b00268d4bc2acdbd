#include "cache/lmdb_env.h"

#include <fcntl.h>

#include "tests/support/support.h"

Test(lmdb_env, other_programs_do_not_inherit_its_file)
{
    MDB_env *env = NULL;
    int fd;

    cr_assert_eq(lmdb_env_open(&(struct lmdb_env_config){temp_folder(), 0, MIB}, &env), 0);
    cr_assert_eq(mdb_env_get_fd(env, &fd), 0);
    cr_assert_eq(fcntl(fd, F_GETFD), FD_CLOEXEC);
    mdb_env_close(env);
}
