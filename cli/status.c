/* warmfs status: builds the JSON report, and prints either that or a reading of it. */
#include <string.h>

#include "cli/command.h"
#include "cli/status_text.h"
#include "fs/control.h"

#define STATUS_SCHEMA 1
#define LIMIT_UNSET UINT64_MAX
#define LIMIT_OF_TEXT 40
#define LIMIT_OF_JSON 1000

struct choices {
    bool json;
    bool no_walk;
    uint64_t limit;
};

static const struct option_spec options[] = {
    {"json", OPTION_SWITCH, offsetof(struct choices, json), NULL, NULL, "print a JSON object"},
    {"no-walk", OPTION_SWITCH, offsetof(struct choices, no_walk), NULL, NULL,
     "show only the counters, without listing the files"},
    {"limit", OPTION_COUNT, offsetof(struct choices, limit), "N", NULL,
     "show so many children or blocks of each path (default: 40, or 1000 with --json)",
     .max = CONTROL_USAGE_ITEMS_MAX},
    {0},
};

static void add_number(json_t *totals, const char *key, const json_t *value)
{
    control_set_count(totals, key,
                      control_count(totals, key) + (uint64_t)json_integer_value(value));
}

static void add_numbers(json_t *totals, json_t *more)
{
    const char *key;
    json_t *value;

    json_object_foreach(more, key, value)
        add_number(totals, key, value);
}

static void add_usage(json_t *report, const json_t *usage)
{
    static const char *const keys[] = {"files",     "bytes",      "cached_bytes",
                                       "ram_bytes", "disk_bytes", "pinned_bytes"};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        add_number(report, keys[i], json_object_get(usage, keys[i]));
}

static bool holds_equal(const json_t *array, const json_t *object, const char *key)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_object_get(json_array_get(array, i), key),
                       json_object_get(object, key)))
            return true;
    return false;
}

/* Each mount has its own. The report's are those of the first that has any. */
static void add_writes(json_t *report, json_t *mount, json_t *writes)
{
    if (writes)
        json_object_set(mount, "writes", writes);
    if (writes && !json_object_get(report, "writes"))
        json_object_set(report, "writes", writes);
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
    add_writes(report, json_array_get(mounts, json_array_size(mounts) - 1),
               json_object_get(counters, "writes"));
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

static int add_path(json_t *report, const char *path, const struct choices *choices,
                    struct error *err)
{
    json_t *description = NULL;
    json_t *usage = NULL;

    int rc = control_ask(path, CONTROL_DESCRIBE, &description, err);
    if (rc == 0 && !choices->no_walk)
        rc = control_ask_usage(path, choices->limit, &usage, err);
    if (rc == 0)
        rc = add_mount(report, path, description, err);
    if (rc == 0) {
        json_t *item = json_pack("{s:o, s:O}", "path", control_text(path), "source",
                                 json_object_get(description, "source"));
        if (usage) {
            json_object_update(item, usage);
            add_usage(report, usage);
        }
        if (json_array_append_new(json_object_get(report, "paths"), item) < 0)
            rc = error_no_memory(err);
    }
    json_decref(description);
    json_decref(usage);
    return rc;
}

static int show(const struct strings *paths, const struct choices *choices)
{
    json_t *report = json_pack("{s:i}", "schema", STATUS_SCHEMA);
    json_t *lists = json_pack("{s:[], s:[], s:[], s:{}, s:{}}", "paths", "workers", "mounts",
                              "fuse", "fallback");
    struct error err;
    int rc = 0;

    if (!choices->no_walk)
        add_usage(report, NULL); /* so that the totals come first */
    if (json_object_update(report, lists) < 0)
        rc = error_no_memory(&err);
    for (size_t i = 0; rc == 0 && i < paths->count; i++)
        rc = add_path(report, paths->items[i], choices, &err);
    if (rc == 0 && choices->json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        (void)putchar('\n');
    } else if (rc == 0) {
        status_print(report);
    }
    json_decref(report);
    json_decref(lists);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {.limit = LIMIT_UNSET};
    const struct option_group groups[] = {{"Options", options, &choices}, {0}};
    struct strings paths = {0};

    int status = command_parse(command, groups, args, &paths);
    if (status == COMMAND_CONTINUE && paths.count == 0)
        status = misused("give a PATH in a mount");
    if (choices.limit == LIMIT_UNSET)
        choices.limit = choices.json ? LIMIT_OF_JSON : LIMIT_OF_TEXT;
    if (status == COMMAND_CONTINUE)
        status = show(&paths, &choices);
    strings_free(&paths);
    return status;
}

const struct command status_command = {
    .name = "status",
    .purpose = "show what is cached, and how the workers are",
    .usage = "  warmfs status PATH...\n",
    .summary = "Shows how much of each path is cached and where, and how the workers are.",
    .examples = "  warmfs status /mnt/data/train\n"
                "  # Only the counters, for a script\n"
                "  warmfs status /mnt/data --no-walk --json\n",
    .run = run,
};
