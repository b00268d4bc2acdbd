#include "bench/cloud/plan.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "bench/nodes/deputy.h"
#include "bench/run/result_json.h"
#include "bench/team.h"
#include "fs/control.h"
#include "ufs/source_flags.h"

#define RESERVE_UNSET UINT64_MAX
#define FIELD(member) .offset = offsetof(struct plan, member)

static const struct option_spec run_options[] = {
    {"threads", OPTION_COUNT, FIELD(threads), "N", "8", "how many files are read at once", .min = 1,
     .max = TEAM_THREADS_MAX},
    {"limit", OPTION_SIZE, FIELD(limit_bytes), "SIZE", NULL,
     "read no more than this (default: 2G, or half the cache if that is less)", .min = 1},
    {"evict", OPTION_SWITCH, FIELD(evicts), NULL, NULL,
     "with --workers that are full: displace up to --limit of their idlest data"},
    {0},
};

/* The plan's strings borrow from its `words`. */
static int parse(struct plan *plan, const struct command *command)
{
    struct option_group groups[SETTINGS_GROUPS_MAX + 3] = {
        {"Benchmark", run_options, plan, &plan->own_flags},
        {NULL, job_options, &plan->common},
        {"Simulated cloud", origin_pace_options, &plan->pace, &plan->pace_flags},
    };
    char *const nothing[] = {NULL};

    options_preset(&groups[0]);
    options_preset(&groups[1]);
    options_preset(&groups[2]);
    settings_for_mount(&plan->settings, groups + 3);
    plan->settings.reserve_bytes = RESERVE_UNSET;
    int status = command_parse(command, groups, plan->words.count ? plan->words.items : nothing,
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

/*
 * The mount's worker holds its disk cache. And the mount's sign-in is for its own etcd alone, not
 * for one that a coordinator names. `workers` is what the user has given, or NULL.
 */
static int add_mount_flags(struct strings *to, const json_t *array, const char *workers,
                           struct error *err)
{
    static const char workers_flag[] = "--workers=";
    const char *own_workers = "";
    const json_t *item;
    size_t i;
    int rc = 0;

    json_array_foreach(array, i, item)
        if (text_starts_with(json_string_value(item) ?: "", workers_flag))
            own_workers = json_string_value(item) + strlen(workers_flag);
    bool keeps_etcd = !workers || strcmp(workers, own_workers) == 0;
    for (i = 0; rc == 0 && i < json_array_size(array); i++) {
        const char *flag = json_string_value(json_array_get(array, i)) ?: "";

        if (text_starts_with(flag, "--disk-cache=") || text_starts_with(flag, "--arena-file="))
            say("its %s is in use, so the run does without", flag);
        else if (!text_starts_with(flag, "--disk-cache-size=") &&
                 (keeps_etcd || !text_starts_with(flag, "--etcd-")))
            rc = strings_add(to, err, "%s", flag);
    }
    return rc;
}

/* An agent adds its own key, but the mount's workers know the mount's. */
static int add_users_words(struct strings *to, char *const *words, struct error *err)
{
    int rc = 0;

    for (; rc == 0 && *words; words++)
        if (!deputy_trial() || !text_starts_with(*words, "--key-file="))
            rc = strings_add(to, err, "%s", *words);
    return rc;
}

static int adopt_mount(struct plan *plan, const struct command *command, const json_t *description,
                       char *const *args)
{
    const char *source = json_string_value(json_object_get(description, "source"));
    struct strings words = {0};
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
    int rc = add_flags(&words, json_object_get(description, "source_flags"), &err)
                 ?: add_mount_flags(&words, json_object_get(description, "mount_flags"),
                                    plan->settings.members.workers, &err)
                 ?: add_users_words(&words, args, &err);
    plan_free(plan);
    plan->words = words;
    if (rc < 0)
        return fail(&err);
    int status = parse(plan, command);
    if (status != COMMAND_CONTINUE)
        return status;
    if (strings_add(&plan->operands, &err, "%s", source) < 0)
        return fail(&err);
    plan->source = plan->operands.items[1];
    return COMMAND_CONTINUE;
}

static int see_through_mount(struct plan *plan, const struct command *command, char *const *args)
{
    json_t *description;
    struct error err;

    int rc = control_ask(plan->source, CONTROL_DESCRIBE, &description, &err);
    if (rc == -ENOTCONN)
        return fail(&err);
    if (rc < 0) /* whatever else it is, opening it as a source will tell */
        return COMMAND_CONTINUE;
    int status = adopt_mount(plan, command, description, args);
    json_decref(description);
    return status;
}

int plan_read_sources(const char *source, const struct settings *settings, struct sources *out,
                      struct error *err)
{
    return source ? sources_add(out, NULL, source, &settings->source_flags, err)
                  : sources_read_file(out, settings->sources_file, &settings->source_flags, err);
}

int plan_check_source(const char *source, const struct settings *settings)
{
    struct sources scratch = {0};
    struct error err;

    int rc = plan_read_sources(source, settings, &scratch, &err);
    sources_free(&scratch);
    return settings_is_mistake(rc) ? misused("%s", err.text) : COMMAND_CONTINUE;
}

/* The file of --source-flags may be a pipe, so it is read once, after the last parse. */
int plan_read(struct plan *plan, const struct command *command, char *const *args)
{
    struct error err;

    *plan = (struct plan){0};
    int status = add_all(&plan->words, args, &err) < 0 ? fail(&err) : parse(plan, command);
    if (status == COMMAND_CONTINUE && plan->source && !plan->common.nodes)
        status = see_through_mount(plan, command, args);
    if (status == COMMAND_CONTINUE && (settings_read_source_flags(&plan->settings, &err) < 0 ||
                                       settings_check(&plan->settings, true, &err) < 0))
        return misused("%s", err.text);
    /* A node reads the source in its own environment, and reports a fault through its trial. */
    bool has_source = plan->source || plan->settings.sources_file;
    if (status == COMMAND_CONTINUE && has_source && !plan->common.nodes && !deputy_trial())
        status = plan_check_source(plan->source, &plan->settings);
    return status;
}

void plan_free(struct plan *plan)
{
    settings_free(&plan->settings);
    strings_free(&plan->words);
    strings_free(&plan->operands);
    strings_free(&plan->own_flags);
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

bool plan_is_guest(const struct plan *plan)
{
    return plan->settings.members.workers || plan->settings.disk_folders.count > 0;
}

int plan_mount_flags(const struct settings *settings, struct strings *out, struct error *err)
{
    if (add_all(out, settings->source_flags.items, err) < 0 ||
        add_all(out, settings->mount_flags.items, err) < 0)
        return err->code;
    return add_all(out, settings->process_flags.items, err);
}

int plan_flags(const struct plan *plan, struct strings *out, struct error *err)
{
    if (add_all(out, plan->own_flags.items, err) < 0 ||
        add_all(out, plan->pace_flags.items, err) < 0)
        return err->code;
    return plan_mount_flags(&plan->settings, out, err);
}

json_t *plan_describe_pace(const struct plan *plan)
{
    if (plan->source || plan->settings.sources_file)
        return json_null();
    return json_pack("{s:I, s:o}", "delay_ms", (json_int_t)plan->pace.delay_ms, "mb_per_s",
                     result_count(plan->pace.mb_per_s));
}

json_t *plan_describe_flags(const struct settings *settings)
{
    struct strings flags = {0};
    struct error ignored;

    json_t *shown = plan_mount_flags(settings, &flags, &ignored) < 0 ? NULL : json_array();
    for (size_t i = 0; i < flags.count; i++)
        if (!text_starts_with(flags.items[i], "--key-file="))
            json_array_append_new(shown, result_text(source_flag_shown(flags.items[i]).text));
    strings_free(&flags);
    return shown;
}

json_t *plan_describe(const struct plan *plan)
{
    const char *source = plan->source ?: plan->settings.sources_file;

    return json_pack(
        "{s:o, s:o, s:o, s:o, s:b, s:o}", "source", source ? result_text(source) : json_null(),
        "simulated", plan_describe_pace(plan), "threads", result_count(plan->threads),
        "limit_bytes", plan->limit_bytes ? result_count(plan->limit_bytes) : json_null(), "evict",
        plan->evicts, "mount_flags", plan_describe_flags(&plan->settings));
}
