/* warmfs status: builds the JSON report, and prints either that or a reading of it. */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "fs/control.h"

#define STATUS_SCHEMA 1

struct choices {
    bool json;
    bool no_walk;
};

static const struct option_spec options[] = {
    {"json", OPTION_SWITCH, offsetof(struct choices, json), NULL, NULL, "print a JSON object"},
    {"no-walk", OPTION_SWITCH, offsetof(struct choices, no_walk), NULL, NULL,
     "show only the counters, without listing the files"},
    {0},
};

static uint64_t number(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static void add_numbers(json_t *totals, json_t *more)
{
    const char *key;
    json_t *value;

    json_object_foreach(more, key, value)
        json_object_set_new(
            totals, key, json_integer((json_int_t)number(totals, key) + json_integer_value(value)));
}

static bool holds_equal(const json_t *array, const json_t *object, const char *key)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_object_get(json_array_get(array, i), key),
                       json_object_get(object, key)))
            return true;
    return false;
}

/* Once for each mount, however many of the paths lie in it. */
static int add_mount(json_t *report, const char *path, json_t *description, struct error *err)
{
    json_t *mounts = json_object_get(report, "mounts");
    json_t *workers = json_object_get(report, "workers");
    json_t *counters;

    if (holds_equal(mounts, description, "state_dir"))
        return 0;
    int rc = control_ask(path, CONTROL_COUNTERS, &counters, err);
    if (rc < 0)
        return rc;
    json_array_append_new(mounts,
                          json_pack("{s:O, s:O, s:O}",                          //
                                    "pid", json_object_get(description, "pid"), //
                                    "version", json_object_get(description, "version"), "state_dir",
                                    json_object_get(description, "state_dir")));
    add_numbers(json_object_get(report, "fuse"), json_object_get(counters, "fuse"));
    add_numbers(json_object_get(report, "fallback"), json_object_get(counters, "fallback"));

    const json_t *theirs = json_object_get(counters, "workers");
    for (size_t i = 0; i < json_array_size(theirs); i++) {
        json_t *worker = json_array_get(theirs, i);
        const char *address = json_string_value(json_object_get(worker, "address"));
        if ((address && strcmp(address, "embedded") == 0) ||
            !holds_equal(workers, worker, "address"))
            json_array_append(workers, worker);
    }
    json_decref(counters);
    return 0;
}

static int add_path(json_t *report, const char *path, bool walk, struct error *err)
{
    json_t *description = NULL;
    json_t *usage = NULL;

    int rc = control_ask(path, CONTROL_DESCRIBE, &description, err);
    if (rc == 0 && walk)
        rc = control_ask(path, CONTROL_USAGE, &usage, err);
    if (rc == 0)
        rc = add_mount(report, path, description, err);
    if (rc == 0) {
        json_t *item = json_pack("{s:o, s:O}", "path", control_text(path), "source",
                                 json_object_get(description, "source"));
        add_numbers(item, usage);
        add_numbers(report, usage);
        if (json_array_append_new(json_object_get(report, "paths"), item) < 0)
            rc = error_no_memory(err);
    }
    json_decref(description);
    json_decref(usage);
    return rc;
}

static void print_text(const json_t *object, const char *key, const char *then)
{
    const char *text = json_string_value(json_object_get(object, key));
    char escaped[4 * PATH_MAX];

    text_escape(escaped, sizeof escaped, text ? text : "several sources");
    (void)printf("%s%s", escaped, then);
}

static void print_usage(const json_t *usage)
{
    uint64_t files = number(usage, "files");
    uint64_t bytes = number(usage, "bytes");
    uint64_t cached = number(usage, "cached_bytes");
    /* Rounded down, so that 100% means all of it. */
    unsigned percent =
        cached < bytes ? MIN((unsigned)(100.0 * (double)cached / (double)bytes), 99U) : 100;

    if (json_object_get(usage, "files"))
        (void)printf("  %ju file%s, %s, of which %s cached (%u%%)\n", (uintmax_t)files,
                     files == 1 ? "" : "s", units_size(bytes).text, units_size(cached).text,
                     percent);
}

static void print_worker(const json_t *worker)
{
    (void)fputs("worker ", stdout);
    print_text(worker, "address", "");
    if (json_is_true(json_object_get(worker, "up")) &&
        !json_equal(json_object_get(worker, "address"), json_object_get(worker, "transport"))) {
        (void)fputs(" over ", stdout);
        print_text(worker, "transport", " (");
        print_text(worker, "transport_reason", ")");
    }
    if (!json_is_true(json_object_get(worker, "up"))) {
        (void)fputs("\n  down: ", stdout);
        print_text(worker, "error", "\n");
        return;
    }
    (void)printf("\n  %s of %s used, %ju hits, %ju misses, %s from the origin\n",
                 units_size(number(worker, "used_bytes")).text,
                 units_size(number(worker, "capacity_bytes")).text,
                 (uintmax_t)number(worker, "hits"), (uintmax_t)number(worker, "misses"),
                 units_size(number(worker, "origin_bytes")).text);
}

static void print_report(const json_t *report)
{
    const json_t *paths = json_object_get(report, "paths");
    json_t *item;
    size_t i;

    json_array_foreach(paths, i, item) {
        print_text(item, "path", ": ");
        print_text(item, "source", "\n");
        print_usage(item);
    }
    if (json_array_size(paths) > 1 && json_object_get(report, "files")) {
        (void)puts("in all");
        print_usage(report);
    }
    json_array_foreach(json_object_get(report, "workers"), i, item)
        print_worker(item);
    const json_t *fallback = json_object_get(report, "fallback");
    if (number(fallback, "reads") + number(fallback, "queries") > 0)
        (void)printf(
            "for want of a worker, %s read and %ju names asked about at the origin\n",
            units_size(MAX(number(fallback, "read_bytes"), number(fallback, "origin_bytes"))).text,
            (uintmax_t)number(fallback, "queries"));
    json_array_foreach(json_object_get(report, "mounts"), i, item) {
        (void)printf("daemon %ju, with its state and log in ", (uintmax_t)number(item, "pid"));
        print_text(item, "state_dir", "\n");
    }
}

static int show(const struct strings *paths, const struct choices *choices)
{
    json_t *report = json_pack("{s:i}", "schema", STATUS_SCHEMA);
    json_t *totals = json_pack("{s:i, s:i, s:i}", "files", 0, "bytes", 0, "cached_bytes", 0);
    json_t *lists = json_pack("{s:[], s:[], s:[], s:{}, s:{}}", "paths", "workers", "mounts",
                              "fuse", "fallback");
    struct error err;
    int rc = 0;

    if ((!choices->no_walk && json_object_update(report, totals) < 0) ||
        json_object_update(report, lists) < 0)
        rc = error_no_memory(&err);
    for (size_t i = 0; rc == 0 && i < paths->count; i++)
        rc = add_path(report, paths->items[i], !choices->no_walk, &err);
    if (rc == 0 && choices->json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        (void)putchar('\n');
    } else if (rc == 0) {
        print_report(report);
    }
    json_decref(report);
    json_decref(totals);
    json_decref(lists);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {0};
    const struct option_group groups[] = {{"Options", options, &choices}, {0}};
    struct strings paths = {0};

    int status = command_parse(command, groups, args, &paths);
    if (status == COMMAND_CONTINUE && paths.count == 0)
        status = misused("give a PATH in a mount");
    if (status == COMMAND_CONTINUE)
        status = show(&paths, &choices);
    strings_free(&paths);
    return status;
}

const struct command status_command = {
    .name = "status",
    .usage = "  warmfs status PATH...\n",
    .summary = "Shows how much of each path is cached, and how the workers are.",
    .run = run,
};
