/* warmfs refresh. */
#include <errno.h>

#include "base/clock.h"
#include "cache/catalog.h"
#include "cli/command.h"
#include "fs/control.h"

static int refresh(const char *path, struct error *err)
{
    json_t *answer = NULL;

    int rc = control_ask(path, CONTROL_REFRESH, &answer, err);
    if (rc == -ENOENT) { /* the kernel may still remember that it was not there */
        clock_sleep_ms(CATALOG_ABSENCE_MS_MAX + CONTROL_KERNEL_TICK_MS);
        rc = control_ask(path, CONTROL_REFRESH, &answer, err);
    }
    json_decref(answer);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    struct strings paths = {0};
    struct error err;

    int status = command_parse(command, (struct option_group[]){{0}}, args, &paths);
    if (status == COMMAND_CONTINUE && paths.count == 0)
        status = misused("give a PATH in a mount");
    if (status == COMMAND_CONTINUE) {
        status = EXIT_DONE;
        for (size_t i = 0; i < paths.count; i++)
            if (refresh(paths.items[i], &err) < 0)
                status = fail(&err);
    }
    strings_free(&paths);
    return status;
}

const struct command refresh_command = {
    .name = "refresh",
    .usage = "  warmfs refresh PATH...\n",
    .summary =
        "Asks the origin again about each path and all below it, without waiting for the TTL.\n"
        "Files that have not changed stay cached.",
    .run = run,
};
