/* Reads the variables and the config file. A value may be a secret, so no message quotes one. */
#include "cli/config.h"

#include <ctype.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/ini.h"
#include "base/spelling.h"
#include "base/text.h"
#include "ufs/source_flags.h"

#define PREFIX "WARMFS_"
#define GUEST_NAME "fsbench"
#define GUEST_PREFIX PREFIX "FSBENCH_"
#define FILE_BYTES_MAX (64 * KIB)

/* The commands of a program. It is filled only when it is needed. */
struct catalogue {
    const struct command_set *set;
    struct outline outlines[COMMANDS_MAX];
    size_t count;
};

/* The commands that a key or a variable may be for. */
struct scope {
    const struct outline *outlines;
    size_t count; /* 0 if they are a guest's, which alone knows them */
    enum rank rank;
};

struct gathering {
    struct config *config;
    struct catalogue own, host;
    struct strings *warnings;

    /* Of the file. */
    const char *folder;
    char section[SPELLING_LENGTH_MAX + 1]; /* "" at the top */
    struct scope scope;
    struct strings keys; /* "section key" of each that may not repeat */
    bool follows_secret; /* so this line may be the rest of it */
};

static int fill(struct catalogue *catalogue, const struct config *config, struct error *err)
{
    const struct command *const *commands = catalogue->set->commands;

    for (; commands[catalogue->count]; catalogue->count++) {
        const struct command *command = commands[catalogue->count];
        struct outline *outline = &catalogue->outlines[catalogue->count];

        /* A command must not run within itself. */
        if (catalogue->set == config->set &&
            strcmp(command->name, config->outline.command->name) == 0)
            *outline = config->outline;
        else if (command_outline(command, outline, err) < 0)
            return err->code;
    }
    return 0;
}

/* All the commands of warmfs, or else those of its guest. */
static int whole_scope(struct gathering *gathering, bool of_guest, enum rank rank,
                       struct scope *out, struct error *err)
{
    const bool is_guest = gathering->config->set->host;
    struct catalogue *catalogue = is_guest && !of_guest ? &gathering->host : &gathering->own;

    *out = (struct scope){.rank = rank};
    if (of_guest && !is_guest)
        return 0;
    if (fill(catalogue, gathering->config, err) < 0)
        return err->code;
    *out = (struct scope){catalogue->outlines, catalogue->count, rank};
    return 0;
}

/* The row that `spelling` is nearest to, or NULL. */
static const struct option_spec *find_nearest(const struct scope *scope, struct spelling *spelling)
{
    const struct option_spec *nearest = NULL;

    for (size_t i = 0; i < scope->count; i++)
        for (const struct option_group *group = scope->outlines[i].groups; group->specs; group++)
            for (const struct option_spec *spec = group->specs; spec->name; spec++)
                if (spelling_offer(spelling, spec->name))
                    nearest = spec;
    return nearest;
}

/* This command's row for an option of the scope, if it takes it from there. */
static const struct option_spec *own_spec(const struct config *config, enum rank rank,
                                          const char *name)
{
    const struct option_spec *spec = config_find(config->outline.groups, name);

    if (!spec || rank == RANK_NONE)
        return NULL;
    return spec->is_for_access || !config_is_borrowed(config, rank) ? spec : NULL;
}

static bool is_path(const struct option_spec *spec, const char *value)
{
    const char *kind = spec->value_name ?: "";

    if (strcmp(kind, "FILE_OR_URL") == 0 || strcmp(kind, "SOURCE") == 0)
        return source_scheme_length(value) == 0;
    return strcmp(kind, "FILE") == 0 || strcmp(kind, "DIR") == 0 || strcmp(kind, "PATH") == 0;
}

/* No shell has read the value, so ~/ is still there. Without a `folder`, other paths stay. */
static int add_value(struct config *config, const struct setting *model, const char *value,
                     const char *folder, struct error *err)
{
    const char *lead = strcmp(model->spec->name, "workers") == 0 && *value == '@' ? "@" : "";
    const char *path = value + strlen(lead);
    struct strings anchored = {0};

    if (*path && (*lead || is_path(model->spec, path)) &&
        (folder || text_starts_with(path, "~/")) &&
        source_path_add(&anchored, lead, path, folder, err) < 0) {
        strings_free(&anchored);
        return err->code;
    }
    int rc = config_add(config, model->spec, model->rank, anchored.count ? *anchored.items : value,
                        model->origin, err);
    strings_free(&anchored);
    return rc;
}

/* A list's values are divided by line ends, and by commas unless they may hold those. */
static int add_values(struct config *config, const struct setting *model, bool is_quoted,
                      const char *folder, struct error *err)
{
    const bool keeps_commas = is_quoted || model->spec->holds_commas;
    int rc = 0;

    if (model->spec->kind != OPTION_LIST || !*model->value)
        return add_value(config, model, model->value, folder, err);
    char *copy = strdup(model->value);
    if (!copy)
        return error_no_memory(err);
    for (char *rest = copy; rc == 0 && rest;)
        rc = add_value(config, model, text_trim(strsep(&rest, keeps_commas ? "\n" : ",\n")), folder,
                       err);
    free(copy);
    return rc;
}

static int enter_command(struct gathering *gathering, const char *name, bool of_guest,
                         struct error *err)
{
    const struct config *config = gathering->config;
    const struct command *own = config->outline.command;
    struct spelling spelling = spelling_of(name, strlen(name));
    const struct outline *nearest = NULL;
    struct scope all;

    if (whole_scope(gathering, of_guest, RANK_NONE, &all, err) < 0)
        return err->code;
    gathering->scope = all;
    if (all.count == 0)
        return 0;
    for (size_t i = 0; i < all.count; i++)
        if (spelling_offer(&spelling, all.outlines[i].command->name))
            nearest = &all.outlines[i];
    if (!of_guest && spelling_offer(&spelling, GUEST_NAME))
        nearest = NULL;
    if (spelling.distance > 0 || !nearest)
        return error_set(err, -ENOENT, "unknown section [%s]; the nearest is [%s%s]",
                         gathering->section, of_guest ? GUEST_NAME " " : "", spelling.nearest);
    if (nearest->command->has_no_section)
        return error_set(err, -EINVAL, "%s has no section of its own; it reads [%s]", name,
                         nearest->command->also_reads);
    gathering->scope = (struct scope){nearest, 1, RANK_NONE};
    if (of_guest == (config->set->host != NULL) && strcmp(name, own->name) == 0)
        gathering->scope.rank = RANK_SECTION;
    else if (own->also_reads && strcmp(name, own->also_reads) == 0)
        gathering->scope.rank = RANK_WIDER_SECTION;
    return 0;
}

/* What follows `word` and any blanks, if `text` begins with that word; or NULL. */
static const char *after_word(const char *text, const char *word)
{
    const char *rest = text_starts_with(text, word) ? text + strlen(word) : NULL;

    return rest && strchr(" \t", *rest) ? rest + strspn(rest, " \t") : NULL;
}

/* [COMMAND] or [warmfs COMMAND]; [warmfs], which is the top; [fsbench]; or [fsbench MODE]. */
static int enter_section(struct gathering *gathering, const char *typed, struct error *err)
{
    const struct spelling spelling = spelling_of(typed, strlen(typed));
    const char *mode = after_word(spelling.typed, GUEST_NAME);
    const char *name = mode ?: after_word(spelling.typed, "warmfs") ?: spelling.typed;

    (void)snprintf(gathering->section, sizeof gathering->section, "%s%s%s", mode ? GUEST_NAME : "",
                   mode && *mode ? " " : "", name);
    gathering->follows_secret = false;
    if (*name)
        return enter_command(gathering, name, mode, err);
    return whole_scope(gathering, mode, mode ? RANK_WIDER_SECTION : RANK_TOP, &gathering->scope,
                       err);
}

static int refuse_key(const struct gathering *gathering, const char *key,
                      const struct spelling *spelling, struct error *err)
{
    const char *section = gathering->section;

    if (gathering->follows_secret && spelling->distance > 2)
        return error_set(err, -ENOENT,
                         "its key is unknown; a value may not go on in a second line");
    if (!spelling->nearest)
        return error_set(err, -ENOENT, "unknown key %s; [%s] has no keys", key, section);
    if (spelling_is_near(spelling))
        return error_set(err, -ENOENT, "unknown key %s%s%s%s; did you mean %s?", key,
                         *section ? " in [" : "", section, *section ? "]" : "", spelling->nearest);
    return error_set(err, -ENOENT, "unknown key %s%s%s%s; the nearest is %s", key,
                     *section ? " in [" : "", section, *section ? "]" : "", spelling->nearest);
}

static int check_once(struct gathering *gathering, const char *name, struct error *err)
{
    struct strings *keys = &gathering->keys;

    if (strings_add(keys, err, "%s %s", gathering->section, name) < 0)
        return err->code;
    for (size_t i = 0; i + 1 < keys->count; i++)
        if (strcmp(keys->items[i], keys->items[keys->count - 1]) == 0)
            return error_set(err, -EINVAL, "%s is set twice; keep one", name);
    return 0;
}

static bool is_secret(const char *name, const char *value)
{
    char flag[PATH_MAX];

    (void)snprintf(flag, sizeof flag, "--%s=%s", name, value);
    return source_flag_is_secret(flag);
}

static int take_key(struct gathering *gathering, const struct ini_entry *entry, char *origin,
                    struct error *err)
{
    struct spelling spelling = spelling_of(entry->key, strlen(entry->key));
    const struct option_spec *known = find_nearest(&gathering->scope, &spelling);
    struct setting model = {.rank = gathering->scope.rank, .value = entry->value ?: "on"};

    if (gathering->scope.count == 0)
        return 0;
    if (text_starts_with(entry->key, PREFIX))
        return error_set(err, -EINVAL, "%s is a variable; a key has no " PREFIX, entry->key);
    if (!known || spelling.distance > 0)
        return refuse_key(gathering, entry->key, &spelling, err);
    if (known->is_flag_only)
        return error_set(err, -EINVAL, "%s is only for the command line", known->name);
    if (!entry->value && known->kind != OPTION_SWITCH)
        return error_set(err, -EINVAL, "%s needs a value: %s", known->name, known->value_name);
    if (known->kind != OPTION_LIST && check_once(gathering, known->name, err) < 0)
        return err->code;
    gathering->follows_secret = is_secret(known->name, model.value);
    model.spec = own_spec(gathering->config, model.rank, known->name);
    model.origin = origin;
    return model.spec
               ? add_values(gathering->config, &model, entry->is_quoted, gathering->folder, err)
               : 0;
}

static int read_lines(struct gathering *gathering, const char *file, char *text, struct error *err)
{
    char origin[PATH_MAX + 32];
    struct ini ini = {text};
    struct ini_entry entry;

    if (enter_section(gathering, "", err) < 0)
        return err->code;
    for (;;) {
        int rc = ini_next(&ini, &entry, err);

        if (rc == 0)
            return 0;
        (void)snprintf(origin, sizeof origin, "%s, line %u", file, ini.line);
        if (rc > 0)
            rc = entry.section ? enter_section(gathering, entry.section, err)
                               : take_key(gathering, &entry, origin, err);
        if (rc < 0)
            return error_wrap(err, "%s", origin);
    }
}

static int read_file(struct gathering *gathering, const char *file, struct error *err)
{
    struct strings absolute = {0};
    char *text = NULL;

    int rc = source_path_add(&absolute, "", file, NULL, err)
                 ?: text_read_file(*absolute.items, FILE_BYTES_MAX, &text, err);
    if (rc == 0) {
        gathering->folder = dirname(*absolute.items);
        rc = read_lines(gathering, file, text, err);
    }
    strings_free(&absolute);
    free(text);
    return rc;
}

/* Root's file may hold secrets, and must not keep others from every command. */
static int read_found_file(struct gathering *gathering, struct error *err)
{
    const char *named = getenv(CONFIG_VARIABLE);
    const char *folder = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    char own[PATH_MAX] = "";

    if (named && *named && access(named, F_OK) < 0 && !text_starts_with(named, "~/"))
        return error_sys(err, -errno, CONFIG_VARIABLE ": cannot open %s", named);
    if (named)
        return *named ? read_file(gathering, named, err) : 0;
    if (folder && *folder == '/')
        (void)snprintf(own, sizeof own, "%s/warmfs/warmfs.conf", folder);
    else if (home && *home)
        (void)snprintf(own, sizeof own, "%s/.config/warmfs/warmfs.conf", home);
    if (access(own, F_OK) == 0)
        return read_file(gathering, own, err);
    if (access(CONFIG_SYSTEM_FILE, R_OK) == 0)
        return read_file(gathering, CONFIG_SYSTEM_FILE, err);
    if (errno != EACCES || access(CONFIG_SYSTEM_FILE, F_OK) < 0)
        return 0;
    return strings_add(gathering->warnings, err,
                       "this user cannot read " CONFIG_SYSTEM_FILE ", so it is passed over");
}

struct variable_name config_variable_name(bool of_guest, const char *option)
{
    struct variable_name name;

    (void)snprintf(name.text, sizeof name.text, "%s%s", of_guest ? GUEST_PREFIX : PREFIX, option);
    for (char *at = name.text; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return name;
}

/* Kubernetes sets NAME_PORT=tcp://... for each service, and that may be called anything. */
static bool is_no_setting(const char *variable)
{
    return !text_starts_with(variable, PREFIX) || !strchr(variable, '=') ||
           text_starts_with(variable, CONFIG_VARIABLE "=") ||
           text_starts_with(variable, PREFIX "STATE_ROOT=") ||
           text_starts_with(variable, PREFIX "TEST_") || strstr(variable, "_PORT=tcp://");
}

/* A file of variables leaves its line ends in the values, and under Docker its quotes. */
static int add_variable(struct config *config, struct setting model, const char *value,
                        struct error *err)
{
    char *copy = strdup(value);

    if (!copy)
        return error_no_memory(err);
    char *text = text_trim(copy);
    char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
    const bool is_quoted = closing && !closing[1];
    if (is_quoted)
        *closing = '\0';
    model.value = text + is_quoted;
    int rc = add_values(config, &model, false, NULL, err);
    free(copy);
    return rc;
}

/* Other programs' variables begin alike, so only a slip of a key or two is remarked on. */
static int doubt_variable(struct gathering *gathering, const char *name, bool of_guest,
                          struct spelling *spelling, struct error *err)
{
    (void)spelling_offer(spelling, "config");
    (void)spelling_offer(spelling, "state-root");
    if (spelling->distance == 0 || spelling->distance > (strlen(spelling->typed) > 5 ? 2U : 1U))
        return 0;
    return strings_add(gathering->warnings, err, "%s is not a setting; did you mean %s?", name,
                       config_variable_name(of_guest, spelling->nearest).text);
}

/* Returns 1 if it is the name of a setting. */
static int take_variable(struct gathering *gathering, char *name, const char *value,
                         struct error *err)
{
    const bool of_guest = text_starts_with(name, GUEST_PREFIX);
    const char *key = name + strlen(of_guest ? GUEST_PREFIX : PREFIX);
    struct spelling spelling = spelling_of(key, strlen(key));
    struct config *config = gathering->config;
    struct scope scope;

    if (whole_scope(gathering, of_guest, of_guest ? RANK_GUEST_VARIABLE : RANK_VARIABLE, &scope,
                    err) < 0)
        return err->code;
    const struct option_spec *known = find_nearest(&scope, &spelling);
    if (!known)
        return 0;
    const struct option_spec *spec = config_find(config->outline.groups, key);
    const struct setting model = {own_spec(config, scope.rank, key), scope.rank, .origin = name};
    int rc = 0;
    if (spec && spec->is_flag_only)
        rc = strings_add(gathering->warnings, err,
                         "%s is passed over; --%s is only for the command line", name, spec->name);
    else if (model.spec)
        rc = add_variable(config, model, value, err);
    else if (spec && *value)
        rc = strings_add(gathering->warnings, err, "%s is passed over; " GUEST_NAME " reads %s",
                         name, config_variable_name(true, spec->name).text);
    else if (spelling.distance > 0)
        return doubt_variable(gathering, name, of_guest, &spelling, err);
    return rc < 0 ? rc : 1;
}

static int read_variables(struct gathering *gathering, struct error *err)
{
    struct strings variables = {0}; /* since the environment changes meanwhile */
    int rc = 0;

    for (char **variable = environ; rc == 0 && variable && *variable; variable++)
        if (!is_no_setting(*variable))
            rc = strings_add(&variables, err, "%s", *variable);
    for (size_t i = 0; rc >= 0 && i < variables.count; i++) {
        char *value = variables.items[i];
        char *name = strsep(&value, "=");

        rc = take_variable(gathering, name, value, err);
        if (rc > 0 && gathering->config->set->host)
            (void)unsetenv(name);
    }
    strings_free(&variables);
    return MIN(rc, 0);
}

static bool takes_settings(const struct option_group *groups)
{
    for (; groups->specs; groups++)
        for (const struct option_spec *spec = groups->specs; spec->name; spec++)
            if (!spec->is_flag_only)
                return true;
    return false;
}

int config_read(struct config *config, const char *file, struct strings *warnings,
                struct error *err)
{
    if (!takes_settings(config->outline.groups))
        return 0;
    struct gathering *gathering = calloc(1, sizeof *gathering);
    if (!gathering)
        return error_no_memory(err);
    gathering->config = config;
    gathering->own.set = config->set;
    gathering->host.set = config->set->host;
    gathering->warnings = warnings;

    int rc = file ? read_file(gathering, file, err) : read_found_file(gathering, err);
    if (rc == 0)
        rc = read_variables(gathering, err);
    const char *named = getenv(CONFIG_VARIABLE);
    if (rc == 0 && config->set->host && (!named || *named) && setenv(CONFIG_VARIABLE, "", 1) < 0)
        rc = error_no_memory(err);
    strings_free(&gathering->keys);
    free(gathering);
    return rc;
}
