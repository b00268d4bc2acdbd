/* warmfs run. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/text.h"
#include "cli/config.h"
#include "cli/run_janitor.h"
#include "cli/run_notice.h"
#include "cli/run_preload.h"
#include "cli/run_program.h"
#include "cli/settings.h"

#define MOUNTS_MAX 64

struct running {
    struct strings own_words; /* those before the program, from which the settings borrow */
    struct settings settings;
    struct strings mounts;       /* as given */
    struct strings flags;        /* for each of them */
    struct strings sources;      /* of each, or "" with --sources */
    struct strings mount_points; /* of each */
    struct janitor janitors[MOUNTS_MAX];
    size_t janitor_count;
    struct program program;
};

static const struct option_spec options[] = {
    {"mount", OPTION_LIST, offsetof(struct running, mounts), "SOURCE=DIR", NULL,
     "mount this until the program ends, with the flags below; may repeat", .is_flag_only = true},
    {0},
};

/* The program's own words must not be taken for flags, so it begins after "--", or at once. */
static int parse(const struct command *command, char *const *args, struct running *running)
{
    struct option_group groups[1 + SETTINGS_GROUPS_MAX] = {{"Job", options, running}};
    const bool has_flags = *args && **args == '-';
    struct strings *own = &running->own_words;
    struct strings operands = {0};
    struct error err;
    int rc = 0;

    settings_for_mount(&running->settings, groups + 1);
    for (; rc == 0 && has_flags && *args && strcmp(*args, "--") != 0; args++)
        rc = strings_add(own, &err, "%s", *args);
    running->program.words = args + (has_flags && *args);
    int status = rc < 0 ? fail(&err)
                        : command_parse(command, groups, own->items ?: (char *[]){NULL}, &operands);
    if (status == COMMAND_CONTINUE && (operands.count > 0 || !*running->program.words))
        status = misused("give the flags, then --, and then a PROGRAM");
    strings_free(&operands);
    return status;
}

static int pass_file(struct running *running, const char *flag, const char *file, struct error *err)
{
    return file ? strings_add(&running->flags, err, "%s=%s", flag, file) : 0;
}

static bool is_pipe(const char *file)
{
    struct stat status;

    return file && stat(file, &status) == 0 && !S_ISREG(status.st_mode) &&
           strcmp(file, "/dev/null") != 0;
}

/* Each mount reads the variables and the config file for itself, which keeps secrets from ps. */
static int gather_flags(struct running *running, struct error *err)
{
    const struct settings *settings = &running->settings;
    const struct strings *lists[] = {&settings->source_flags, &settings->mount_flags,
                                     &settings->process_flags};

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        for (size_t k = 0; k < lists[i]->count; k++)
            if (!command_flag_is_configured(lists[i]->items[k]) &&
                strings_add(&running->flags, err, "%s", lists[i]->items[k]) < 0)
                return err->code;
    if (running->mounts.count > 1 && is_pipe(settings->source_flags_file))
        return error_set(err, -EINVAL, "each --mount reads --source-flags, so it must be a file");
    if (pass_file(running, "--source-flags", settings->source_flags_file, err) < 0)
        return err->code;
    if (running->mounts.count == 0)
        return 0;
    if (is_pipe(command_config_file() ?: getenv(CONFIG_VARIABLE)))
        return error_set(err, -EINVAL,
                         "each --mount reads the config file, so it cannot be a pipe");
    return pass_file(running, "--config", command_config_file(), err);
}

/* Configured sources give way to a SOURCE, as they do in a mount. */
static bool names_no_source(const struct running *running, const char *given)
{
    const char *file = running->settings.sources_file;

    for (size_t i = 0; i < running->flags.count; i++)
        if (text_starts_with(running->flags.items[i], "--sources="))
            return true;
    return file && !strchr(given, '=');
}

/* A URL may hold "=", as in s3://bucket/date=2031, so the last one counts. It may hold a secret. */
static int split_mount(struct running *running, const char *given, struct error *err)
{
    const char *equals = names_no_source(running, given) ? NULL : strrchr(given, '=');

    if (!names_no_source(running, given) && (!equals || equals == given || !equals[1]))
        return error_set(err, -EINVAL, "--mount takes SOURCE=DIR, or with --sources only DIR");
    if (strings_add(&running->sources, err, "%.*s", equals ? (int)(equals - given) : 0, given) < 0)
        return err->code;
    return strings_add(&running->mount_points, err, "%s", equals ? equals + 1 : given);
}

static int plan_mounts(struct running *running, struct error *err)
{
    if (gather_flags(running, err) < 0)
        return err->code;
    if (running->mounts.count == 0 && running->flags.count > 0)
        return error_set(err, -EINVAL, "%.*s is for a mount; give --mount too",
                         (int)strcspn(running->flags.items[0], "="), running->flags.items[0]);
    if (running->settings.foreground)
        return error_set(err, -EINVAL, "leave out --foreground; it is the program that runs there");
    if (running->mounts.count > MOUNTS_MAX)
        return error_set(err, -EINVAL, "give at most %d of --mount", MOUNTS_MAX);
    for (size_t i = 0; i < running->mounts.count; i++)
        if (split_mount(running, running->mounts.items[i], err) < 0)
            return err->code;
    return 0;
}

static void give_notice(const struct running *running)
{
    if (!notice_program(running->program.words[0]))
        notice_mounts(&running->mount_points);
}

/* EXIT_DONE, the status of a mount that has failed, or COMMAND_CONTINUE if a signal has come. */
static int start_mounts(struct running *running)
{
    int status = EXIT_DONE;
    struct error err;

    while (status == EXIT_DONE && running->janitor_count < running->mounts.count) {
        const size_t i = running->janitor_count++;
        const char *source = *running->sources.items[i] ? running->sources.items[i] : NULL;

        if (janitor_start(&running->janitors[i], &running->flags, source,
                          running->mount_points.items[i], &err) < 0)
            return fail(&err);
        status = janitor_await_mount(&running->janitors[i], running->program.signals);
    }
    return status;
}

/* The last goes first, since it may lie in an earlier one. */
static void stop_mounts(struct running *running)
{
    while (program_take_signal(&running->program) != 0)
        continue; /* it was meant for the job */
    for (size_t i = running->janitor_count; i-- > 0;)
        janitor_stop(&running->janitors[i], running->mount_points.items[i],
                     running->program.signals);
}

static int run_with_mounts(struct running *running)
{
    struct error err;

    if (program_hold_signals(&running->program, &err) < 0)
        return fail(&err);
    const int status = start_mounts(running);
    if (status == EXIT_DONE)
        give_notice(running);

    const int interruption = program_take_signal(&running->program);
    int ending = W_EXITCODE(interruption ? 0 : status, interruption);
    if (ending == 0)
        ending = program_follow(&running->program);
    stop_mounts(running);
    return program_end_likewise(ending);
}

static int start(struct running *running)
{
    struct error err;
    char *preload;
    int status;

    if (plan_mounts(running, &err) < 0)
        return misused("%s", err.text);
    if (preload_compose(&preload, &err) < 0)
        return fail(&err);
    running->program.preload = preload;
    if (running->mounts.count > 0) {
        status = run_with_mounts(running);
    } else {
        give_notice(running);
        status = program_exec(&running->program);
    }
    free(preload);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct running running = {0};

    int status = parse(command, args, &running);
    if (status == COMMAND_CONTINUE)
        status = start(&running);
    strings_free(&running.own_words);
    strings_free(&running.mounts);
    strings_free(&running.flags);
    strings_free(&running.sources);
    strings_free(&running.mount_points);
    settings_free(&running.settings);
    return status;
}

const struct command run_command = {
    .name = "run",
    .purpose = "run a program whose reads bypass FUSE",
    .usage = "  warmfs run [--mount SOURCE=DIR] -- PROGRAM [ARG...]\n",
    .summary = "Runs a program whose reads of warmfs files come straight from the local worker's\n"
               "memory, and returns its status.",
    .examples = "  warmfs run -- python train.py /mnt/data\n"
                "  # With a mount that lasts as long as the job\n"
                "  warmfs run --mount s3://datasets/imagenet=/mnt/data --cache-size 64G -- python "
                "train.py\n",
    .run = run,
    .also_reads = "mount",
    .reads_with = "--mount=",
    .has_no_section = true,
};
