/* warmfs errors. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/remote.h"
#include "cli/trace_text.h"
#include "fs/control.h"

#define SCHEMA 1
#define DATE_FORMAT "%F %T"

/* What a process tells of a failure. */
struct told {
    const char *op, *path, *process;
    json_t *cause;
    int pid, number;
    json_int_t count, first_ns, last_ns;
};

static const struct option_spec options[] = {
    {"json", OPTION_SWITCH, 0, NULL, NULL, "print one JSON object"},
    {0},
};

static bool get_failure(json_t *item, struct told *out)
{
    return json_unpack(item, "{s:s, s:s, s:i, s:s, s:i, s:o, s:I, s:I, s:I}", //
                       "op", &out->op, "path", &out->path, "pid", &out->pid,  //
                       "process", &out->process, "errno", &out->number,       //
                       "cause", &out->cause, "count", &out->count,            //
                       "first_ns", &out->first_ns, "last_ns", &out->last_ns) == 0 &&
           out->number > 0;
}

static json_t *describe(const struct told *failure)
{
    return json_pack("{s:s, s:s, s:i, s:s, s:s, s:i, s:O, s:I, s:f, s:f}",                       //
                     "op", failure->op, "path", failure->path, "pid", failure->pid,              //
                     "process", failure->process, "result", result_name(-failure->number).text,  //
                     "errno", failure->number, "cause", failure->cause, "count", failure->count, //
                     "first_time", (double)failure->first_ns / NS_PER_S,                         //
                     "last_time", (double)failure->last_ns / NS_PER_S);
}

static void print_failure(const struct told *failure)
{
    (void)printf("%s  ", date_text(failure->last_ns, DATE_FORMAT).text);
    print_escaped(failure->op);
    if (*failure->path)
        (void)putchar(' ');
    print_escaped(failure->path);
    (void)printf(": %s", result_name(-failure->number).text);
    if (*failure->process || failure->pid > 0)
        (void)fputs(", for ", stdout);
    print_escaped(failure->process);
    if (failure->pid > 0)
        (void)printf(*failure->process ? " (%d)" : "process %d", failure->pid);
    if (failure->count > 1)
        (void)printf(", %" JSON_INTEGER_FORMAT " times since %s", failure->count,
                     date_text(failure->first_ns, DATE_FORMAT).text);
    (void)fputs("\n    ", stdout);
    print_escaped(json_string_value(failure->cause)
                      ?: "The cause may name other files, so ask the mount's owner.");
    (void)putchar('\n');
}

static int print_answer(const json_t *answer, bool as_json, struct error *err)
{
    const json_t *failures = json_object_get(answer, "errors");
    const uint64_t dropped = control_count(answer, "dropped");
    json_t *report =
        json_pack("{s:i, s:[], s:I}", "schema", SCHEMA, "errors", "dropped", (json_int_t)dropped);
    struct told failure;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < json_array_size(failures); i++) {
        if (!get_failure(json_array_get(failures, i), &failure))
            rc = error_set(err, -EIO, "the answer is malformed");
        else if (!as_json)
            print_failure(&failure);
        else if (json_array_append_new(json_object_get(report, "errors"), describe(&failure)) < 0)
            rc = error_no_memory(err);
    }
    if (rc == 0 && as_json) {
        (void)json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(16));
        (void)putchar('\n');
    } else if (rc == 0) {
        if (json_array_size(failures) == 0)
            (void)puts("No recent failures.");
        if (dropped > 0)
            (void)printf("Of all paths' failures, %" PRIu64 " older ones have been forgotten.\n",
                         dropped);
    }
    json_decref(report);
    return rc;
}

static int show(const char *target, const struct remote_settings *settings, bool as_json)
{
    struct remote *remote = NULL;
    json_t *answer = NULL;
    struct error err;

    daemon_prepare();
    int rc = remote_open_lightly(target, settings, &remote, &err);
    if (rc == 0)
        rc = remote_inquire(remote, json_pack("{s:s}", "ask", "errors"), &answer, &err);
    remote_close(remote);
    if (rc == 0)
        rc = print_answer(answer, as_json, &err);
    json_decref(answer);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct remote_settings settings = {0};
    bool as_json = false;
    const struct option_group groups[] = {
        {"Options", options, &as_json}, {NULL, remote_options, &settings}, {0}};
    struct strings targets = {0};

    int status = remote_parse(command, groups, args, &targets, &settings);
    if (status == COMMAND_CONTINUE && targets.count != 1)
        status = misused("give one path in a mount, or a worker's HOST:PORT");
    if (status == COMMAND_CONTINUE)
        status = show(targets.items[0], &settings, as_json);
    strings_free(&targets);
    return status;
}

const struct command errors_command = {
    .name = "errors",
    .purpose = "show recent failures with their causes",
    .usage = "  warmfs errors TARGET\n",
    .summary = "Shows the recent failures at or under a path in a mount, or of the worker at\n"
               "HOST:PORT, each with its cause. The latest comes last.",
    .examples = "  warmfs errors /mnt/data\n"
                "  warmfs errors gpu01:7460 --key-file cluster.key\n",
    .run = run,
};
