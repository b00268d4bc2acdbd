/* warmfs refresh. */
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "cache/catalog.h"
#include "cli/command.h"
#include "fs/control.h"

static int refresh(const char *path, const struct keyring *keys, struct error *err)
{
    json_t *answer = NULL;

    int fd = control_open(path);
    if (fd == -ENOENT) { /* the kernel may still remember that it was not there */
        clock_sleep_ms(CATALOG_ABSENCE_MS_MAX + CONTROL_KERNEL_TICK_MS);
        fd = control_open(path);
    }
    int rc =
        control_call_with_key(fd, path, keys, CONTROL_REFRESH, &(struct writer){0}, &answer, err);
    if (fd >= 0)
        close(fd);
    json_decref(answer);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    const char *key_file = NULL;
    const struct option_group groups[] = {{"Options", command_key_options, &key_file}, {0}};
    struct keyring *keys = NULL;
    struct strings paths = {0};
    struct error err;

    int status = command_parse(command, groups, args, &paths);
    if (status == COMMAND_CONTINUE && paths.count == 0)
        status = misused("give a PATH in a mount");
    if (status == COMMAND_CONTINUE && key_file && keyring_load(key_file, &keys, &err) < 0)
        status = fail(&err);
    if (status == COMMAND_CONTINUE) {
        status = EXIT_DONE;
        for (size_t i = 0; i < paths.count; i++)
            if (refresh(paths.items[i], keys, &err) < 0)
                status = fail(&err);
    }
    keyring_free(keys);
    strings_free(&paths);
    return status;
}

const struct command refresh_command = {
    .name = "refresh",
    .purpose = "ask the origin again about files",
    .usage = "  warmfs refresh PATH...\n",
    .summary =
        "Asks the origin again about each path and all below it, without waiting for the TTL.\n"
        "Files that have not changed stay cached.",
    .examples = "  warmfs refresh /mnt/data/train\n",
    .run = run,
};
