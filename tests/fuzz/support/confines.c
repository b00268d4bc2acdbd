/* The linker puts these between a parser and the world, which no input may reach. */
#include <netdb.h>
#include <stdio.h>

#include "tests/fuzz/support/fuzz.h"
#include "ufs/local_resolve.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses the names. */
__typeof__(getaddrinfo) __real_getaddrinfo, __wrap_getaddrinfo;
__typeof__(local_resolve) __wrap_local_resolve;
int __wrap_connect(void);
int __wrap_posix_spawnp(void);

int __wrap_connect(void)
{
    fuzz_fail(__FILE__, __LINE__, "no target connects");
}

int __wrap_posix_spawnp(void)
{
    fuzz_fail(__FILE__, __LINE__, "no target runs a command");
}

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **out)
{
    struct addrinfo numeric = *hints;

    numeric.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, port, &numeric, out);
}

/* As on a host that lacks the directory. */
int __wrap_local_resolve(const char *path, char real[PATH_MAX], struct error *err)
{
    return error_sys(err, -ENOENT, "cannot resolve it");
}
/* NOLINTEND(bugprone-reserved-identifier) */
