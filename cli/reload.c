/* warmfs reload. */
#include "cli/command.h"
#include "cli/remote.h"

static int reload(const char *target, const struct remote_settings *settings, struct error *err)
{
    struct remote *remote = NULL;

    int rc = remote_open(target, settings, &remote, err);
    if (rc == 0)
        rc = remote_reload(remote, err);
    remote_close(remote);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    return remote_run_for_each(command, args, reload);
}

const struct command reload_command = {
    .name = "reload",
    .purpose = "have a mount or a worker read its sources and keys again",
    .usage = "  warmfs reload TARGET...\n",
    .summary =
        "Has a mount, or the worker at HOST:PORT, read its sources, keys, tokens and list of\n"
        "workers again, as SIGHUP does. If a file is bad, the old settings stay.",
    .examples = "  warmfs reload /mnt/data\n"
                "  warmfs reload gpu01:7460 gpu02:7460 --key-file cluster.key\n",
    .run = run,
};
