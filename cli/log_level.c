/* warmfs log-level. */
#include <string.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/remote.h"

#define SCHEMA 1

static const struct option_spec options[] = {
    {"json", OPTION_SWITCH, 0, NULL, NULL, "print one JSON object"},
    {0},
};

/* Joins all that follow the target with commas. */
static int gather_levels(const struct strings *operands, struct writer *levels)
{
    struct error err;

    if (operands->count == 0)
        return misused("give a mount point, or a worker's HOST:PORT");
    for (size_t i = 1; i < operands->count; i++) {
        put_bytes(levels, operands->items[i], strlen(operands->items[i]));
        put_u8(levels, i + 1 < operands->count ? ',' : '\0');
    }
    if (levels->failed) {
        error_no_memory(&err);
        return fail(&err);
    }
    if (levels->size > 0 && log_check_levels((const char *)levels->data, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

static void print_levels(json_t *answer, bool as_json)
{
    json_t *levels = json_object_get(answer, "levels");
    const char *module;
    json_t *level;

    if (as_json) {
        json_t *report = json_pack("{s:i, s:O}", "schema", SCHEMA, "levels", levels);
        (void)json_dumpf(report, stdout, JSON_INDENT(2));
        (void)putchar('\n');
        json_decref(report);
        return;
    }
    json_object_foreach(levels, module, level)
        (void)printf("%s=%s\n", module, json_string_value(level) ?: "");
}

static int ask(const char *target, const struct remote_settings *settings, const char *levels,
               bool as_json)
{
    struct remote *remote = NULL;
    json_t *answer = NULL;
    struct error err;

    daemon_prepare();
    int rc = remote_open(target, settings, &remote, &err);
    if (rc == 0)
        rc = remote_inquire(remote, json_pack("{s:s, s:s*}", "ask", "log-level", "set", levels),
                            &answer, &err);
    if (rc == 0)
        print_levels(answer, as_json);
    json_decref(answer);
    remote_close(remote);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct remote_settings settings = {0};
    bool as_json = false;
    const struct option_group groups[] = {
        {"Options", options, &as_json}, {NULL, remote_options, &settings}, {0}};
    struct strings operands = {0};
    struct writer levels = {0};

    int status = remote_parse(command, groups, args, &operands, &settings);
    if (status == COMMAND_CONTINUE)
        status = gather_levels(&operands, &levels);
    if (status == COMMAND_CONTINUE)
        status = ask(operands.items[0], &settings, (const char *)levels.data, as_json);
    writer_free(&levels);
    strings_free(&operands);
    return status;
}

const struct command log_level_command = {
    .name = "log-level",
    .purpose = "change what a mount or a worker logs",
    .usage = "  warmfs log-level TARGET [[MODULE=]LEVEL...]\n",
    .summary =
        "Changes what a running mount, or the worker at HOST:PORT, logs, and shows the levels.\n"
        "LEVEL is error, warn, info or debug. MODULE is base, ufs, cache, transport, worker,\n"
        "client, fs or cli; without one, all change.",
    .examples = "  warmfs log-level /mnt/data ufs=debug\n"
                "  warmfs log-level /mnt/data info\n",
    .run = run,
};
