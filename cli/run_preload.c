#include "cli/run_preload.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHIM_TAIL "/warmfs/shim.so"
#define SEPARATORS " :" /* the loader has no way to quote them */

static int find_shim(char shim[PATH_MAX], struct error *err)
{
    static const char *const library_folders[] = {WARMFS_LIBDIR_FROM_BINDIR, "../lib"};
    char folder[PATH_MAX];
    char guess[2 * PATH_MAX];

    if (!realpath("/proc/self/exe", folder))
        return error_sys(err, -errno, "cannot find this program's folder");
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(library_folders); i++) {
        (void)snprintf(guess, sizeof guess, "%s/%s" SHIM_TAIL, folder, library_folders[i]);
        if (realpath(guess, shim) && access(shim, R_OK) == 0)
            return 0;
    }
    return error_sys(err, -errno, "cannot use the shim %s/%s" SHIM_TAIL, folder,
                     library_folders[0]);
}

static bool is_a_shim(const char *entry, size_t length, const char *shim)
{
    const size_t tail = strlen(SHIM_TAIL);

    return (length >= tail && memcmp(entry + length - tail, SHIM_TAIL, tail) == 0) ||
           (length == strlen(shim) && memcmp(entry, shim, length) == 0);
}

/* The shim goes last: a sanitizer insists on being first, and a tracer is to see every read. */
int preload_compose(char **out, struct error *err)
{
    const char *rest = getenv("LD_PRELOAD") ?: "";
    char shim[PATH_MAX];

    if (find_shim(shim, err) < 0)
        return err->code;
    if (strpbrk(shim, SEPARATORS))
        return error_set(err, -EINVAL,
                         "LD_PRELOAD cannot name %s; install warmfs at a path that has no space "
                         "and no colon",
                         shim);
    char *end = *out = malloc(strlen(rest) + strlen(shim) + 2);
    if (!end)
        return error_no_memory(err);
    while (*(rest += strspn(rest, SEPARATORS))) {
        size_t length = strcspn(rest, SEPARATORS);

        if (!is_a_shim(rest, length, shim))
            end = stpcpy(mempcpy(end, rest, length), ":");
        rest += length;
    }
    memcpy(end, shim, strlen(shim) + 1);
    return 0;
}
