/* warmfs worker. */
#include "worker/worker.h"

#include <string.h>

#include "base/units.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/state.h"
#include "transport/server.h"

static int check_usage(const struct settings *settings, const struct strings *operands)
{
    struct error err;

    if (operands->count > 0 || (settings->source_urls.count == 0 && !settings->sources_file))
        return misused("say what to serve with --source SOURCE or --sources FILE");
    if (settings_check(settings, false, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

static int find_sources(const struct settings *settings, struct sources *sources, struct error *err)
{
    int rc = 0;

    if (settings->sources_file)
        rc = sources_read_file(sources, settings->sources_file, &settings->source_flags, err);
    for (size_t i = 0; rc == 0 && i < settings->source_urls.count; i++)
        rc = sources_add(sources, NULL, settings->source_urls.items[i], &settings->source_flags,
                         err);
    if (rc == 0)
        sources_note_idle_flags(sources, &settings->source_flags);
    return rc;
}

static void announce(const struct settings *settings, const struct server *server)
{
    char offered[32] = "";

    for (enum transport_kind kind = TRANSPORT_RDMA; kind <= TRANSPORT_TCP; kind++) {
        size_t used = strlen(offered);
        if (server_offers(server, kind))
            (void)snprintf(offered + used, sizeof offered - used, "%s%s", used > 0 ? ", " : "",
                           transport_names[kind]);
    }
    if (settings->no_auth)
        log_warn("with --no-auth, whoever can reach this worker can read its sources");
    log_info("listening on %s (%s), with a cache of %s", server_address(server), offered,
             units_size(settings->cache_bytes).text);
}

static int serve(const struct settings *settings, const struct worker_config *config,
                 const struct keyring *keys, struct error *err)
{
    struct server *server = NULL;
    struct worker *worker;

    int rc = worker_start(config, &worker, err);
    if (rc < 0)
        return rc;
    const struct server_config offer = {
        .transport = {settings->listen, settings->transport, keys, &settings->rdma},
        .service = worker_service(worker),
        .arena = worker_arena(worker)};
    daemon_hold_signals();
    rc = server_start(&offer, &server, err);
    if (rc == 0) {
        announce(settings, server);
        daemon_await_stop();
    }
    worker_stop(worker);
    server_stop(server);
    worker_free(worker);
    return rc;
}

static int start(const struct settings *settings, struct error *err)
{
    struct state_dir state = {.lock = -1};
    struct sources sources = {0};
    struct keyring *keys = NULL;

    daemon_prepare();
    log_set_level(settings->log_level);
    int rc = find_sources(settings, &sources, err);
    if (rc == 0)
        rc = state_load_keys(settings, &keys, err);
    if (rc == 0)
        rc = state_dir_claim(settings->state_dir, "worker", settings->listen, &state, err);
    if (rc == 0)
        rc = serve(settings,
                   &(struct worker_config){&sources, settings->cache_bytes, state.path,
                                           settings->reserve_bytes},
                   keys, err);
    state_dir_release(&state);
    keyring_free(keys);
    sources_free(&sources);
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
        status = start(&settings, &err) < 0 ? fail(&err) : EXIT_DONE;
    strings_free(&operands);
    settings_free(&settings);
    return status;
}

const struct command worker_command = {
    .name = "worker",
    .usage = "  warmfs worker --source SOURCE [--source SOURCE...]\n"
             "  warmfs worker --sources FILE\n",
    .summary = "Caches sources for mounts. It stays in front, and SIGTERM ends it.",
    .run = run,
};
