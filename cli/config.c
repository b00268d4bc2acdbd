/* Decides which of the gathered settings count, and applies them. */
#include "cli/config.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/remote.h"
#include "ufs/source.h"

/* u8 version, u32 count, and for each a string name, a string value and a string origin */
#define RECORD_VERSION 1

#define TELLING_VALUE_LENGTH 5 /* a shorter one may stand in a message by chance */

/* Each pair contradicts itself, so the one of lower rank gives way. */
static const char *const rivals[][2] = {
    {"--key-file=", "--no-auth="},
    {"--sources=", "--source="},
    {"--rw=", "--manifest="},
    {"--rw=", "--read-only="},
    {"--profile=", "--no-sign-request="},
    {"--requester-pays=", "--no-sign-request="},
    {"--bearer-token-file=", "--header=Authorization:"},
};

static const char *const for_a_cache[] = {"cache-size", "disk-cache", "disk-cache-size",
                                          "arena-file", NULL};
static const char *const for_a_network[] = {"transport", "buffer-size", NULL};

static bool is_among(const char *const *names, const char *name)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

bool config_is_borrowed(const struct config *config, enum rank rank)
{
    return config->set->host && (rank == RANK_TOP || rank == RANK_VARIABLE);
}

const struct option_spec *config_find(const struct option_group *groups, const char *name)
{
    const struct option_spec *spec = NULL;

    for (; !spec && groups->specs; groups++)
        spec = options_find(groups->specs, name);
    return spec;
}

int config_add(struct config *config, const struct option_spec *spec, enum rank rank,
               const char *value, const char *origin, struct error *err)
{
    struct setting *settings = reallocarray(config->settings, config->count + 1, sizeof *settings);
    struct setting setting = {spec, rank};

    if (!settings)
        return error_no_memory(err);
    config->settings = settings;
    setting.origin = strdup(origin);
    if (!setting.origin || asprintf(&setting.flag, "--%s=%s", spec->name, value) < 0) {
        free(setting.origin);
        return error_no_memory(err);
    }
    setting.value = strchr(setting.flag, '=') + 1;
    settings[config->count++] = setting;
    return 0;
}

static void free_setting(struct setting *setting)
{
    free(setting->flag);
    free(setting->origin);
}

int config_note_flags(struct config *config, const struct strings *flags, struct error *err)
{
    while (config->count > 0 && config->settings[config->count - 1].rank == RANK_FLAG)
        free_setting(&config->settings[--config->count]);
    for (size_t i = 0; i < flags->count; i++) {
        const char *flag = flags->items[i];
        const char *equals = strchr(flag, '=');
        char name[64];

        (void)snprintf(name, sizeof name, "%.*s", (int)(equals - flag - 2), flag + 2);
        const struct option_spec *spec = config_find(config->outline.groups, name);
        if (config_add(config, spec, RANK_FLAG, equals + 1, "", err) < 0)
            return err->code;
    }
    return 0;
}

static bool is_hidden(const struct config *config, const struct setting *setting)
{
    for (size_t i = 0; i < config->count; i++)
        if (config->settings[i].spec == setting->spec && config->settings[i].rank > setting->rank)
            return true;
    return false;
}

static bool is_off(const struct setting *setting)
{
    static const struct option_spec specs[] = {{"on", OPTION_SWITCH}, {0}};
    struct error ignored; /* it is reported when it is applied */
    bool is_on = true;

    if (setting->spec->kind == OPTION_SWITCH)
        (void)options_set((struct option_group[]){{NULL, specs, &is_on}, {0}}, "on", setting->value,
                          &ignored);
    return !is_on || !*setting->value;
}

static bool says(const struct setting *setting, const char *lead)
{
    return strncasecmp(setting->flag, lead, strlen(lead)) == 0 && !is_off(setting);
}

/* Of the setting in force that begins with `lead`, or RANK_NONE. */
static enum rank rank_of(const struct config *config, const char *lead)
{
    for (size_t i = config->count; i-- > 0;) {
        const struct setting *setting = &config->settings[i];

        if (says(setting, lead) && !is_hidden(config, setting))
            return setting->rank;
    }
    return RANK_NONE;
}

static bool has(const struct config *config, const char *lead)
{
    return rank_of(config, lead) != RANK_NONE;
}

static bool is_overruled(const struct config *config, const struct setting *setting,
                         const struct strings *operands)
{
    for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
        for (size_t side = 0; side < 2; side++)
            if (says(setting, rivals[i][side]) && rank_of(config, rivals[i][!side]) > setting->rank)
                return true;
    return says(setting, "--sources=") && operands->count > config->outline.command->other_operands;
}

static bool does_listen(const struct config *config)
{
    const struct option_spec *listen = config_find(config->outline.groups, "listen");

    return listen && (listen->preset || has(config, "--listen="));
}

/* As a flag it would be refused or remarked on. But one file serves workers and mounts alike. */
static bool is_idle(const struct config *config, const char *name)
{
    const bool listens = does_listen(config);
    const bool has_workers = has(config, "--workers=");

    if (text_starts_with(name, "etcd-"))
        return !has(config, "--workers=etcd://") && !has(config, "--workers=etcds://");
    if (is_among(for_a_cache, name) && has_workers && !listens)
        return true;
    if (is_among(for_a_network, name)) /* some benchmarks start workers of their own */
        return !has_workers && !listens && !config->set->host;
    if (strcmp(name, "disk-cache-size") == 0)
        return !has(config, "--disk-cache=");
    if (strcmp(name, "wait-workers") == 0)
        return !has_workers;
    return strcmp(name, "advertise") == 0 && !listens;
}

/* A cluster's key may be root's alone. That must not keep other users from their own mounts. */
static bool is_others_key(const struct config *config, const struct setting *setting,
                          const struct strings *operands)
{
    if (!says(setting, "--key-file=") || config->set->host || has(config, "--workers=") ||
        does_listen(config) || access(setting->value, R_OK) == 0 || errno != EACCES)
        return false;
    for (size_t i = 0; i < operands->count; i++)
        if (remote_names_worker(operands->items[i]))
            return false;
    return true;
}

/* Of what is set for warmfs, a benchmark takes only what lets it reach what it is told to. */
static bool is_needless_to_guest(const struct config *config, const char *name,
                                 const struct strings *operands)
{
    if (strcmp(name, "key-file") == 0)
        return !has(config, "--workers=") && !has(config, "--nodes=") &&
               strcmp(config->outline.command->name, "agent") != 0;
    if (strcmp(name, "no-auth") == 0)
        return !has(config, "--workers=") || has(config, "--nodes=");
    if (!options_find(source_options, name))
        return false;
    return !has(config, "--sources=") && (operands->count == 0 || !strstr(*operands->items, "://"));
}

static bool counts(const struct config *config, const struct setting *setting,
                   const struct strings *operands)
{
    const char *name = setting->spec->name;
    const bool is_borrowed = config_is_borrowed(config, setting->rank);

    return setting->rank != RANK_FLAG && *setting->value && !is_hidden(config, setting) &&
           !is_overruled(config, setting, operands) && !is_idle(config, name) &&
           !is_others_key(config, setting, operands) &&
           !(is_borrowed && is_needless_to_guest(config, name, operands));
}

static int apply(struct setting *setting, const struct option_group *groups, struct error *err)
{
    if (options_set(groups, setting->spec->name, setting->value, err) < 0)
        return error_wrap(err, "%s", setting->origin);
    setting->is_applied = true;
    return 0;
}

int config_apply(struct config *config, const struct option_group *groups,
                 const struct strings *operands, struct error *err)
{
    for (size_t i = 0; i < config->count; i++) {
        struct setting *setting = &config->settings[i];

        setting->is_applied = false;
        if (counts(config, setting, operands) && apply(setting, groups, err) < 0)
            return err->code;
    }
    return 0;
}

static bool is_mentioned(const struct setting *setting, const char *message)
{
    const size_t length = strlen("--") + strlen(setting->spec->name);
    const char *value = setting->value + (*setting->value == '@');
    const enum option_kind kind = setting->spec->kind;

    for (const char *at = message; (at = strstr(at, "--")); at++)
        if (strncmp(at, setting->flag, length) == 0 &&
            strspn(at, "-abcdefghijklmnopqrstuvwxyz") == length)
            return true;
    return (kind == OPTION_TEXT || kind == OPTION_LIST) && strlen(value) >= TELLING_VALUE_LENGTH &&
           strstr(message, value);
}

void config_explain(const struct config *config, const char *message, char *out, size_t size)
{
    const struct option_spec *last = NULL;

    *out = '\0';
    for (size_t i = 0; i < config->count; i++) {
        const struct setting *setting = &config->settings[i];

        if (!setting->is_applied || setting->spec == last || !is_mentioned(setting, message))
            continue;
        size_t used = last ? strlen(out) - strlen(")") : 0;
        (void)snprintf(out + used, size - used, "%s--%s is from %s)", last ? "; " : " (",
                       setting->spec->name, setting->origin);
        last = setting->spec;
    }
}

void config_put(struct writer *writer, const struct config *config)
{
    uint32_t count = 0;

    for (size_t i = 0; i < config->count; i++)
        count += config->settings[i].is_applied;
    put_u8(writer, RECORD_VERSION);
    put_u32(writer, count);
    for (size_t i = 0; i < config->count; i++) {
        const struct setting *setting = &config->settings[i];

        if (setting->is_applied) {
            put_string(writer, setting->spec->name);
            put_string(writer, setting->value);
            put_string(writer, setting->origin);
        }
    }
}

int config_get(struct reader *reader, struct config *config, const struct option_group *groups,
               struct error *err)
{
    if (get_u8(reader) != RECORD_VERSION)
        return error_set(err, -EPROTO, "the settings were left by a later release of warmfs");
    for (uint32_t left = get_u32(reader); left > 0; left--) {
        const char *name = get_string(reader, UINT16_MAX);
        const char *value = get_string(reader, UINT16_MAX);
        const char *origin = get_string(reader, UINT16_MAX);

        if (reader->failed)
            break;
        const struct option_spec *spec = config_find(groups, name);
        if (!spec)
            return error_set(err, -EPROTO, "%s: this release has no setting %s", origin, name);
        if (config_add(config, spec, RANK_TOP, value, origin, err) < 0 ||
            apply(&config->settings[config->count - 1], groups, err) < 0)
            return err->code;
    }
    return reader->failed ? error_set(err, -EPROTO, "the settings that were left are malformed")
                          : 0;
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config->count; i++)
        free_setting(&config->settings[i]);
    free(config->settings);
    config->settings = NULL;
    config->count = 0;
}
