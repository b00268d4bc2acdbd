/* warmfs worker. */
#include "cli/command.h"
#include "cli/formats.h"
#include "cli/host.h"
#include "fs/readiness.h"

static int check_usage(const struct settings *settings, const struct strings *operands)
{
    struct error err;

    if (operands->count > 0 || (settings->source_urls.count == 0 && !settings->sources_file))
        return misused("say what to serve with --source SOURCE or --sources FILE");
    if (settings_check(settings, false, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

static int claim_state(const struct host *host, struct state_dir *state, struct error *err)
{
    const struct settings *settings = host->settings;

    int rc = estate_is_inherited(host->estate)
                 ? state_dir_take(host->estate, STATE_IN_ESTATE, state, err)
                 : state_dir_claim(settings->state_dir, "worker", settings->listen, state, err);
    return rc < 0 ? rc : state_dir_keep(state, host->estate, STATE_IN_ESTATE, err);
}

static void reign(struct host *host)
{
    host_begin(host, NULL);
    readiness_tell(host->estate, READINESS_SERVING, "");
    bool is_passing = host_run(host) == DAEMON_MAKE_WAY;
    readiness_tell(host->estate, is_passing ? READINESS_RESTARTING : READINESS_STOPPING, "");
    if (is_passing)
        estate_begin_passing(host->estate);
}

/* Returns the exit status. */
static int serve(struct settings *settings, struct succession *succession, struct error *err)
{
    struct host host = {settings, .succession = succession, .estate = succession->estate};
    struct state_dir state = {.lock = -1};

    daemon_prepare();
    log_set_format(settings->log_format);
    int rc = readiness_adopt(host.estate, err);
    if (rc == 0)
        rc = host_read(&host, err);
    if (rc == 0)
        rc = daemon_start_log(settings, host.working_dir, NULL, err);
    if (rc == 0)
        rc = claim_state(&host, &state, err);
    if (rc == 0)
        rc = formats_check_state(&host, &state, err);
    if (rc == 0)
        rc = host_start(&host, &state, err);
    if (rc == 0)
        reign(&host);
    host_close(&host);
    state_dir_release(&state);
    return rc < 0 ? host_fail(&host, err) : EXIT_DONE;
}

/* The heir has the same process id, so a service manager notices nothing. */
static int pass_on(struct succession *succession, struct error *err)
{
    succession_advance(succession, "");
    int rc = succession_exec(succession, err);
    return succession_fall_back(succession, err->text) ? succession_exec(succession, err) : rc;
}

static int run(const struct command *command, char *const *args)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct succession succession = {0};
    struct strings operands = {0};
    struct settings settings;
    struct error err;

    error_set(&err, -EINVAL, "it does not take the same flags");
    settings_for_worker(&settings, groups);
    int status = command_parse_for_heirs(command, groups, args, &operands, &succession);
    if (status == COMMAND_CONTINUE)
        status = check_usage(&settings, &operands);
    if (status == COMMAND_CONTINUE)
        status = serve(&settings, &succession, &err);
    if (estate_is_passing(succession.estate) ||
        (status != EXIT_DONE && succession_fall_back(&succession, err.text)))
        status = pass_on(&succession, &err) < 0 ? fail(&err) : status;
    succession_end(&succession);
    strings_free(&operands);
    settings_free(&settings);
    return status;
}

const struct command worker_command = {
    .name = "worker",
    .purpose = "cache sources for mounts",
    .usage = "  warmfs worker --source SOURCE [--source SOURCE...]\n"
             "  warmfs worker --sources FILE\n",
    .summary =
        "Caches sources for mounts. It stays in front, and SIGHUP reloads it, and SIGTERM ends it.",
    .examples = "  # For the mounts on this host\n"
                "  warmfs worker --source s3://datasets --cache-size 200G\n"
                "  # For a cluster, with a tier on a local disk\n"
                "  warmfs worker --sources sources.ini --listen :7460 --key-file cluster.key "
                "--disk-cache /nvme\n",
    .run = run,
};
