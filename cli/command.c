#include "cli/command.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/estate.h"
#include "base/text.h"
#include "cli/config.h"
#include "fs/succession.h"

#define SETTINGS_IN_ESTATE "settings"

struct common {
    const char *config_file;
    bool wants_version;
};

/* Of the command that runs. It changes only within command_parse(), so say() needs no lock. */
static struct {
    struct config config;
    bool is_read;
    struct common common;
} running;

const struct option_spec command_common_options[] = {
    {"config", OPTION_TEXT, offsetof(struct common, config_file), "FILE", NULL,
     "take the settings that no flag or WARMFS_* variable gives from this file (default: "
     "$WARMFS_CONFIG, ~/.config/warmfs/warmfs.conf or " CONFIG_SYSTEM_FILE ")",
     .letter = 'c', .is_flag_only = true},
    {"version", OPTION_SWITCH, offsetof(struct common, wants_version), NULL, NULL,
     "print the version", .letter = 'V', .is_flag_only = true},
    {0},
};

const struct option_spec command_key_options[] = {
    {"key-file", OPTION_TEXT, 0, "FILE", NULL, "the mount's key, if it is another user's",
     .is_for_access = true},
    {0},
};

/* One that is ignored, as under nohup, stays so. */
void command_hold_ending_signals(sigset_t *held)
{
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action;

    (void)sigemptyset(held);
    for (size_t i = 0; i < ARRAY_SIZE(ending); i++)
        if (sigaction(ending[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            (void)sigaddset(held, ending[i]);
    (void)sigprocmask(SIG_BLOCK, held, NULL);
}

static void say_list(const char *format, va_list args)
{
    char text[2048];
    char origins[1024];
    char escaped[4 * sizeof text];

    (void)vsnprintf(text, sizeof text, format, args);
    config_explain(&running.config, text, origins, sizeof origins);
    (void)snprintf(text + strlen(text), sizeof text - strlen(text), "%s", origins);
    text_escape(escaped, sizeof escaped, text);
    (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, escaped);
}

void say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say_list(format, args);
    va_end(args);
}

int fail(const struct error *err)
{
    say("%s", err->text);
    return EXIT_FAILED;
}

int misused(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say_list(format, args);
    va_end(args);
    return EXIT_USAGE;
}

int command_run(const struct command_set *set, const struct command *command, char *const *args)
{
    running.config.set = set;
    int status = command->run(command, args);
    config_free(&running.config);
    memset(&running, 0, sizeof running);
    return status;
}

/* Returns the number of groups. There is room for one more. */
static size_t draw_outline(const struct command *command, const struct option_group *groups,
                           struct outline *out)
{
    size_t count = 0;

    *out = (struct outline){command};
    for (; groups[count].specs; count++) {
        assert(count + 2 < COMMAND_GROUPS_MAX);
        out->groups[count] = (struct option_group){groups[count].title, groups[count].specs};
    }
    return count;
}

int command_outline(const struct command *command, struct outline *out, struct error *err)
{
    struct command asked = *command;

    asked.outline = out;
    int status = asked.run(&asked, (char *[]){NULL});
    out->command = command;
    return status == EXIT_DONE
               ? 0
               : error_set(err, -EIO, "cannot list the options of %s", command->name);
}

static void print_help(const struct command *command, const struct option_group *groups)
{
    (void)printf("Usage:\n%s\n%s\n", command->usage, command->summary);
    options_print_help(groups, stdout);
    (void)printf("\nExamples:\n%s", command->examples);
}

/* Gives each group the `given` that the parser would have. `flags` are the last of the settings. */
static int pass_flags_on(const struct option_group *groups, const struct strings *flags,
                         struct error *err)
{
    const struct config *config = &running.config;
    const struct setting *noted = config->settings + config->count - flags->count;

    for (size_t i = 0; i < flags->count; i++) {
        const struct option_group *group = groups;

        while (!options_find(group->specs, noted[i].spec->name))
            group++;
        if (group->given && strings_add(group->given, err, "%s", flags->items[i]) < 0)
            return err->code;
    }
    return 0;
}

/* A benchmark's figures depend on its settings, so none of those comes silently. */
static void announce_settings(struct config *config)
{
    for (size_t i = 0; config->set->host && i < config->count; i++) {
        struct setting *setting = &config->settings[i];

        if (setting->is_applied && !setting->is_announced)
            say("takes %s from %s", setting->spec->name, setting->origin);
        setting->is_announced |= setting->is_applied;
    }
}

/* fsbench may parse twice, and the file may be a pipe. */
static int read_config(struct config *config, struct error *err)
{
    struct strings warnings = {0};

    int rc = running.is_read ? 0 : config_read(config, running.common.config_file, &warnings, err);
    for (size_t i = 0; i < warnings.count; i++)
        say("%s", warnings.items[i]);
    strings_free(&warnings);
    running.is_read = true;
    return rc;
}

static int leave_settings(const struct config *config, struct estate *estate, struct error *err)
{
    struct writer record = {0};

    config_put(&record, config);
    int rc = record.failed
                 ? error_set(err, -ENOMEM, "cannot keep the settings for a restart")
                 : estate_put_bytes(estate, SETTINGS_IN_ESTATE, record.data, record.size, err);
    writer_free(&record);
    return rc;
}

static int take_settings(struct config *config, const struct option_group *groups,
                         struct estate *estate, struct error *err)
{
    char *bytes;
    size_t size;

    if (estate_get_bytes(estate, SETTINGS_IN_ESTATE, &bytes, &size, err) < 0)
        return err->code;
    struct reader record = reader_over(bytes, size);
    int rc = config_get(&record, config, groups, err);
    free(bytes);
    return rc;
}

static bool wants_settings(const struct command *command, const struct strings *flags)
{
    for (size_t i = 0; command->reads_with && i < flags->count; i++)
        if (text_starts_with(flags->items[i], command->reads_with))
            return true;
    return !command->reads_with;
}

static int settle(const struct option_group *groups, const struct strings *flags,
                  const struct strings *operands, struct estate *estate, struct error *err)
{
    struct config *config = &running.config;
    const bool is_heir = estate_is_inherited(estate);
    const bool reads = !is_heir && wants_settings(config->outline.command, flags);

    if ((reads && read_config(config, err) < 0) || config_note_flags(config, flags, err) < 0 ||
        (flags->count > 0 && pass_flags_on(groups, flags, err) < 0))
        return err->code;
    if (is_heir)
        return take_settings(config, groups, estate, err);
    if (config_apply(config, groups, operands, err) < 0)
        return err->code;
    announce_settings(config);
    return estate ? leave_settings(config, estate, err) : 0;
}

int command_parse_for_heirs(const struct command *command, const struct option_group *groups,
                            char *const *args, struct strings *operands,
                            struct succession *succession)
{
    struct option_group all[COMMAND_GROUPS_MAX] = {0};
    struct strings flags = {0};
    struct error err;

    size_t count = draw_outline(command, groups, command->outline ?: &running.config.outline);
    if (command->outline)
        return EXIT_DONE;
    if (succession && succession_begin(succession, command->name, args, &err) < 0)
        return fail(&err);
    struct estate *estate = succession ? succession->estate : NULL;
    for (size_t i = 0; i < count; i++)
        all[i] = (struct option_group){groups[i].title, groups[i].specs, groups[i].values, &flags};
    all[count] = (struct option_group){"Every command", command_common_options, &running.common};

    int rc = options_parse(all, args, operands, &err);
    int status = EXIT_DONE;
    if (rc == OPTIONS_HELP)
        print_help(command, all);
    else if (rc == 0 && running.common.wants_version)
        (void)printf("%s " WARMFS_VERSION "\n", running.config.set->name);
    else if (rc < 0 || settle(groups, &flags, operands, estate, &err) < 0)
        status = misused("%s", err.text);
    else
        status = COMMAND_CONTINUE;
    strings_free(&flags);
    return status;
}

int command_parse(const struct command *command, const struct option_group *groups,
                  char *const *args, struct strings *operands)
{
    return command_parse_for_heirs(command, groups, args, operands, NULL);
}

bool command_flag_is_configured(const char *flag)
{
    const struct config *config = &running.config;

    for (size_t i = 0; i < config->count; i++)
        if (config->settings[i].is_applied && strcmp(config->settings[i].flag, flag) == 0)
            return true;
    return false;
}

const char *command_config_file(void)
{
    return running.common.config_file;
}

int finish_output(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    say("cannot write to standard output: %s", strerror(errno));
    return EXIT_FAILED;
}
