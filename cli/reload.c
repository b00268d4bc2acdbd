/* warmfs reload. */
#include <string.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/state.h"
#include "fs/control.h"
#include "transport/channel.h"
#include "transport/messages.h"

static const struct option_spec options[] = {
    {"key-file", OPTION_TEXT, offsetof(struct settings, key_file), "FILE", NULL,
     "a key that the worker accepts now (default: this user's own)"},
    {"no-auth", OPTION_SWITCH, offsetof(struct settings, no_auth), NULL, NULL,
     "for a worker that uses no key"},
    {0},
};

struct order {
    struct call call;
    struct latch answered;
};

static void on_answer(struct call *call)
{
    lease_release(call->lease);
    latch_open(&CONTAINER_OF(call, struct order, call)->answered);
}

static int order_reload(const struct channel_config *config, struct error *err)
{
    struct order order = {{OP_RELOAD, CALL_SLOW, .done = on_answer}, LATCH_INIT};
    struct channel *channel;

    if (channel_open(config, &channel, err) < 0)
        return err->code;
    service_submit(channel_service(channel), &order.call);
    latch_wait(&order.answered);
    channel_stop(channel);
    channel_free(channel);
    *err = order.call.error;
    return err->code < 0 ? error_wrap(err, "worker %s", config->transport.address) : 0;
}

static int reload_worker(const char *address, const struct settings *settings, struct error *err)
{
    struct channel_config config = {.transport = {address}};
    struct keyring *keys = NULL;

    int rc = state_load_keys(settings, &keys, err);
    config.transport.keys = keys;
    if (rc == 0)
        rc = pool_create(POOL_BYTES_MIN, &config.pool, err);
    if (rc == 0)
        rc = loop_start("warmfs-channel", &config.loop, err);
    if (rc == 0)
        rc = order_reload(&config, err);
    loop_stop(config.loop);
    pool_destroy(config.pool);
    keyring_free(keys);
    return rc;
}

static int reload(const char *target, const struct settings *settings, struct error *err)
{
    json_t *answer = NULL;
    struct stat status;

    if (!strchr(target, '/') && strchr(target, ':') && stat(target, &status) < 0)
        return reload_worker(target, settings, err);
    int rc = control_ask(target, CONTROL_RELOAD, &answer, err);
    json_decref(answer);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    struct settings settings = {0};
    const struct option_group groups[] = {{"For a worker", options, &settings}, {0}};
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
