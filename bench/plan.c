#include "bench/plan.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "bench/team.h"
#include "fs/control.h"

#define RESERVE_UNSET UINT64_MAX
#define FIELD(member) .offset = offsetof(struct plan, member)

static const struct command fsbench = {
    .name = "fsbench",
    .usage = "  fsbench [SOURCE]\n"
             "  fsbench read|layers|passthrough|origin|placement ...   (each has its own --help)\n",
    .summary =
        "Reads the same files from the origin, and through a new warmfs mount when cold, warm\n"
        "and hot. SOURCE is s3://BUCKET/PREFIX, http(s)://HOST/FOLDER/, a directory, or a\n"
        "folder in a warmfs mount. With no SOURCE it uses a simulated cloud.",
};

static const struct option_spec run_options[] = {
    {"threads", OPTION_COUNT, FIELD(threads), "N", "8", "how many files are read at once", .min = 1,
     .max = TEAM_THREADS_MAX},
    {"limit", OPTION_SIZE, FIELD(limit_bytes), "SIZE", NULL,
     "read no more than this (default: 2G, or half the cache if that is less)", .min = 1},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL, "print a JSON object"},
    {0},
};

/* The plan's strings borrow from its `words`. */
static int parse(struct plan *plan)
{
    struct option_group groups[SETTINGS_GROUPS_MAX + 2] = {
        {"Benchmark", run_options, plan},
        {"Simulated cloud", origin_pace_options, &plan->pace, &plan->pace_flags},
    };
    char *const nothing[] = {NULL};
    struct error err;

    options_preset(&groups[0]);
    options_preset(&groups[1]);
    settings_for_mount(&plan->settings, groups + 2);
    plan->settings.reserve_bytes = RESERVE_UNSET;
    int status = command_parse(&fsbench, groups, plan->words.count ? plan->words.items : nothing,
                               &plan->operands);
    if (status != COMMAND_CONTINUE)
        return status;

    size_t source_count = plan->operands.count + (plan->settings.sources_file ? 1 : 0);
    if (source_count > 1)
        return misused("give one SOURCE, or --sources FILE, or neither for a simulated cloud");
    if (source_count > 0 && plan->pace_flags.count > 0)
        return misused("%s is for the simulated cloud; give it without a SOURCE",
                       plan->pace_flags.items[0]);
    if (source_count == 0 && plan->settings.members.workers)
        return misused("--workers needs a SOURCE that the worker serves");
    if (settings_check(&plan->settings, true, &err) < 0)
        return misused("%s", err.text);
    plan->source = plan->operands.count > 0 ? plan->operands.items[0] : NULL;
    return COMMAND_CONTINUE;
}

static int add_all(struct strings *to, char *const *words, struct error *err)
{
    int rc = 0;

    for (; rc == 0 && words && *words; words++)
        rc = strings_add(to, err, "%s", *words);
    return rc;
}

static int add_flags(struct strings *to, const json_t *array, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < json_array_size(array); i++)
        rc = strings_add(to, err, "%s", json_string_value(json_array_get(array, i)));
    return rc;
}

static int adopt_mount(struct plan *plan, const json_t *description, char *const *args)
{
    const char *source = json_string_value(json_object_get(description, "source"));
    struct error err;

    if (!source) {
        error_set(&err, -EINVAL, "%s holds several sources; name one of its folders", plan->source);
        return fail(&err);
    }
    say("%s is in a warmfs mount, so its source %s is measured", plan->source, source);
    const json_t *withheld = json_object_get(description, "withheld_flags");
    for (size_t i = 0; i < json_array_size(withheld); i++)
        say("the mount tells its %s only to its own user and root; give your own",
            json_string_value(json_array_get(withheld, i)));
    plan_free(plan);
    if (add_flags(&plan->words, json_object_get(description, "source_flags"), &err) < 0 ||
        add_flags(&plan->words, json_object_get(description, "mount_flags"), &err) < 0 ||
        add_all(&plan->words, args, &err) < 0)
        return fail(&err);
    int status = parse(plan);
    if (status != COMMAND_CONTINUE)
        return status;
    if (strings_add(&plan->operands, &err, "%s", source) < 0)
        return fail(&err);
    plan->source = plan->operands.items[1];
    return COMMAND_CONTINUE;
}

int plan_read(struct plan *plan, char *const *args)
{
    json_t *description;
    struct error err;

    *plan = (struct plan){0};
    int status = add_all(&plan->words, args, &err) < 0 ? fail(&err) : parse(plan);
    if (status != COMMAND_CONTINUE || !plan->source)
        return status;

    int rc = control_ask(plan->source, CONTROL_DESCRIBE, &description, &err);
    if (rc == -ENOTCONN)
        return fail(&err);
    if (rc < 0) /* whatever else it is, opening it as a source will tell */
        return COMMAND_CONTINUE;
    status = adopt_mount(plan, description, args);
    json_decref(description);
    return status;
}

void plan_free(struct plan *plan)
{
    settings_free(&plan->settings);
    strings_free(&plan->words);
    strings_free(&plan->operands);
    strings_free(&plan->pace_flags);
    *plan = (struct plan){0};
}

uint64_t plan_reserve_bytes(const struct plan *plan, uint64_t data_bytes)
{
    const struct settings *settings = &plan->settings;
    uint64_t bytes =
        settings->reserve_bytes == RESERVE_UNSET ? data_bytes : settings->reserve_bytes;

    return settings->members.workers ? 0 : MIN(bytes, settings->cache_bytes);
}

int plan_mount_args(const struct plan *plan, const char *source, uint64_t data_bytes,
                    struct strings *out, struct error *err)
{
    const struct settings *settings = &plan->settings;
    uint64_t salt;
    int rc = 0;

    /* A worker or a disk cache that was there before us may hold these files, under no salt. */
    if (settings->members.workers || settings->disk_folders.count > 0)
        rc = getrandom(&salt, sizeof salt, 0) == sizeof salt
                 ? strings_add(out, err, "--cache-salt=%ju", (uintmax_t)(salt >> 1 | 1))
                 : error_sys(err, -errno, "cannot get random bytes");
    if (rc == 0 && !settings->members.workers)
        rc = strings_add(out, err, "--cache-reserve=%ju",
                         (uintmax_t)plan_reserve_bytes(plan, data_bytes));
    const struct strings *given[] = {&settings->source_flags, &settings->mount_flags,
                                     &settings->process_flags};
    for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(given); i++)
        rc = add_all(out, given[i]->items, err);
    if (rc == 0 && source)
        rc = add_all(out, (char *[]){"--", (char *)source, NULL}, err);
    return rc;
}
