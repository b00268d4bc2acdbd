/* warmfs reload. */
#include "cli/command.h"
#include "cli/daemon.h"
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
    struct remote_settings settings = {0};
    const struct option_group groups[] = {{"Options", remote_options, &settings}, {0}};
    struct strings targets = {0};
    struct error err;

    int status = command_parse(command, groups, args, &targets);
    if (status == COMMAND_CONTINUE && targets.count == 0)
        status = misused("give a mount point, or a worker's HOST:PORT");
    if (status == COMMAND_CONTINUE) {
        status = EXIT_DONE;
        daemon_prepare();
        for (size_t i = 0; i < targets.count; i++)
            if (reload(targets.items[i], &settings, &err) < 0)
                status = fail(&err);
    }
    strings_free(&targets);
    return status;
}

const struct command reload_command = {
    .name = "reload",
    .usage = "  warmfs reload TARGET...\n",
    .summary =
        "Has a mount, or the worker at HOST:PORT, read its sources, keys, tokens and list of\n"
        "workers again, as SIGHUP does. If a file is bad, the old settings stay.",
    .run = run,
};
