/* fsbench agent. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "bench/commands.h"
#include "bench/nodes/agent.h"
#include "bench/nodes/deputy.h"
#include "bench/nodes/protocol.h"
#include "cli/daemon.h"
#include "client/hostlist.h"
#include "transport/server.h"
#include "ufs/source.h"

struct agent_settings {
    const char *listen, *key_file;
    struct strings urls;
};

#define FIELD(member) .offset = offsetof(struct agent_settings, member)

static const struct option_spec agent_options[] = {
    {"key-file", OPTION_TEXT, FIELD(key_file), "FILE", NULL, "the cluster's key; required",
     .is_for_access = true},
    {"listen", OPTION_TEXT, FIELD(listen), "HOST:PORT", "127.0.0.1:" AGENT_DEFAULT_PORT,
     "where --nodes reaches this agent; :PORT is every interface"},
    {"allow", OPTION_LIST, FIELD(urls), "URL", NULL,
     "a SOURCE or an --endpoint that runs may use, with this node's credentials; may repeat"},
    {0},
};

static int check_usage(const struct agent_settings *settings, const struct strings *operands)
{
    if (operands->count != 1)
        return misused("give one DIR, to which the agent is confined");
    if (!settings->key_file)
        return misused("an agent needs the cluster's --key-file; `warmfs keygen FILE` makes one");
    for (size_t i = 0; i < settings->urls.count; i++) {
        const char *url = settings->urls.items[i];
        size_t scheme = source_scheme_length(url);

        if (scheme == 0 || url[scheme] == '\0' || url[scheme] == '/')
            return misused("--allow takes s3://BUCKET/PREFIX, or an http:// or https:// URL");
    }
    return COMMAND_CONTINUE;
}

/* A deputy has another working directory. A link to the key stays one, so that it can be moved. */
static int describe_deputy(const struct agent_settings *settings, const char *folder,
                           struct strings *words, struct error *err)
{
    char real[PATH_MAX];
    char here[PATH_MAX] = "";
    struct stat status;

    if (!realpath(folder, real) || stat(real, &status) < 0)
        return error_sys(err, -errno, "%s", folder);
    if (!S_ISDIR(status.st_mode))
        return error_sys(err, -ENOTDIR, "%s", folder);
    if (*settings->key_file != '/' && !realpath(".", here))
        return error_sys(err, -errno, "the working directory");
    if (strings_add(words, err, "fsbench") < 0 || strings_add(words, err, DEPUTY_WORD) < 0 ||
        strings_add(words, err, "%s", real) < 0 ||
        strings_add(words, err, "%s%s%s", here, *here ? "/" : "", settings->key_file) < 0)
        return err->code;
    for (size_t i = 0; i < settings->urls.count; i++)
        if (strings_add(words, err, "%s", settings->urls.items[i]) < 0)
            return err->code;
    return 0;
}

/* A server's own default is the workers' port. */
static void add_port(const char *listen, char *out, size_t size)
{
    struct host_and_port parts;

    if (address_split(listen, AGENT_DEFAULT_PORT, &parts))
        (void)snprintf(out, size, strchr(parts.host, ':') ? "[%s]:%s" : "%s:%s", parts.host,
                       parts.port);
    else
        (void)snprintf(out, size, "%s", listen);
}

static int serve(const struct agent_settings *settings, const char *folder, struct error *err)
{
    char address[sizeof(struct host_and_port) + 3];
    struct strings deputy = {0};
    struct keyring *keys = NULL;
    struct agent *agent = NULL;
    struct server *server = NULL;

    add_port(settings->listen, address, sizeof address);
    int rc = describe_deputy(settings, folder, &deputy, err);
    if (rc == 0)
        rc = keyring_load(settings->key_file, &keys, err);
    daemon_prepare();
    daemon_hold_signals();
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, no deputy could be waited for */
    if (rc == 0)
        rc = agent_start(deputy.items, &agent, err);
    if (rc == 0)
        rc = server_start(
            &(struct server_config){{address, TRANSPORT_TCP, keys}, agent_service(agent)}, &server,
            err);
    if (rc == 0) {
        log_info("listening on %s for runs in %s", server_address(server), folder);
        daemon_await_stop();
        agent_drain(agent);
    }
    server_stop(server);
    agent_free(agent);
    keyring_free(keys);
    strings_free(&deputy);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    struct agent_settings settings = {0};
    const struct option_group groups[] = {{"Options", agent_options, &settings}, {0}};
    struct strings operands = {0};
    struct error err;

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE)
        status = check_usage(&settings, &operands);
    if (status == COMMAND_CONTINUE)
        status = serve(&settings, operands.items[0], &err) < 0 ? fail(&err) : EXIT_DONE;
    strings_free(&operands);
    strings_free(&settings.urls);
    return status;
}

const struct command agent_command = {
    .name = "agent",
    .purpose = "do a node's part in runs on several",
    .usage = "  fsbench agent DIR --key-file FILE [--listen HOST:PORT]\n",
    .summary = "Does this node's part in runs with --nodes, within DIR. SIGTERM ends it.",
    .examples = "  fsbench agent /mnt/data --key-file cluster.key --listen :7470\n",
    .run = run,
};
