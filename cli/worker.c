/* warmfs worker. */
#include "cli/command.h"
#include "cli/host.h"

static int check_usage(const struct settings *settings, const struct strings *operands)
{
    struct error err;

    if (operands->count > 0 || (settings->source_urls.count == 0 && !settings->sources_file))
        return misused("say what to serve with --source SOURCE or --sources FILE");
    if (settings_check(settings, false, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

static int serve(const struct settings *settings, struct error *err)
{
    struct state_dir state = {.lock = -1};
    struct host host = {settings};

    daemon_prepare();
    int rc = daemon_start_log(&LAUNCHER_NONE, settings, "", err);
    if (rc == 0)
        rc = host_read(&host, err);
    if (rc == 0)
        rc = state_dir_claim(settings->state_dir, "worker", settings->listen, &state, err);
    if (rc == 0)
        rc = host_start(&host, &state, err);
    if (rc == 0) {
        host_begin(&host, NULL);
        host_run(&host);
    }
    host_close(&host);
    state_dir_release(&state);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct strings operands = {0};
    struct settings settings;
    struct error err;

    settings_for_worker(&settings, groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE)
        status = check_usage(&settings, &operands);
    if (status == COMMAND_CONTINUE)
        status = serve(&settings, &err) < 0 ? fail(&err) : EXIT_DONE;
    strings_free(&operands);
    settings_free(&settings);
    return status;
}

const struct command worker_command = {
    .name = "worker",
    .usage = "  warmfs worker --source SOURCE [--source SOURCE...]\n"
             "  warmfs worker --sources FILE\n",
    .summary =
        "Caches sources for mounts. It stays in front, and SIGHUP reloads it, and SIGTERM ends it.",
    .run = run,
};
