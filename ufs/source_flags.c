#include "ufs/source_flags.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

#define MASK "***"

enum reach {
    FOR_S3 = 1 << SOURCE_S3,
    FOR_WEB = 1 << SOURCE_HTTP,
    FOR_DIRECTORY = 1 << SOURCE_LOCAL,
    FOR_HTTP = FOR_S3 | FOR_WEB, /* and for whatever fetches its manifest from a URL */
    FOR_ALL = FOR_HTTP | FOR_DIRECTORY,
};

enum content { PLAIN, PATH, PATH_OR_URL, ADDRESS, HEADER };

struct trait {
    const char *lead; /* what comes before the value */
    enum reach reach;
    enum content content;
};

/* The last row stands for every other flag. */
static const struct trait traits[] = {
    {"--manifest=", FOR_ALL, PATH_OR_URL},
    {"--endpoint=", FOR_S3, ADDRESS},
    {"--region=", FOR_S3, PLAIN},
    {"--profile=", FOR_S3, PLAIN},
    {"--no-sign-request=", FOR_S3, PLAIN},
    {"--requester-pays=", FOR_S3, PLAIN},
    {"--addressing-style=", FOR_S3, PLAIN},
    {"--list-encoding=", FOR_S3, PLAIN},
    {"--ca-bundle=", FOR_HTTP, PATH},
    {"--proxy=", FOR_HTTP, ADDRESS},
    {"--header=", FOR_WEB, HEADER},
    {"--bearer-token-file=", FOR_WEB, PATH},
    {"--allow-links-into=", FOR_DIRECTORY, PATH},
    {"", FOR_ALL, PLAIN},
};

/* What `flag` is, with a path told from a URL. */
static struct trait trait_of(const char *flag)
{
    const struct trait *row = traits;

    while (!text_starts_with(flag, row->lead))
        row++;
    struct trait trait = *row;
    if (trait.content == PATH_OR_URL)
        trait.content = source_scheme_length(flag + strlen(trait.lead)) > 0 ? ADDRESS : PATH;
    return trait;
}

int source_path_add(struct strings *out, const char *lead, const char *path, const char *folder,
                    struct error *err)
{
    char current[PATH_MAX];

    if (*path == '/')
        return strings_add(out, err, "%s%s", lead, path);
    if (text_starts_with(path, "~/")) {
        folder = getenv("HOME");
        if (!folder || !*folder)
            return error_set(err, -EINVAL, "%s needs $HOME, which is not set", path);
        path += strlen("~/");
    } else if (!folder) {
        folder = getcwd(current, sizeof current);
        if (!folder)
            return error_sys(err, -errno, "%s needs the current directory", path);
    }
    return strings_add(out, err, "%s%s/%s", lead, strcmp(folder, "/") == 0 ? "" : folder, path);
}

int source_flag_add(struct strings *out, const char *flag, const char *folder, struct error *err)
{
    const struct trait trait = trait_of(flag);
    const char *value = flag + strlen(trait.lead);

    if (trait.content == PATH && *value)
        return source_path_add(out, trait.lead, value, folder, err);
    return strings_add(out, err, "%s", flag);
}

bool source_flag_applies(const char *flag, const struct source *source)
{
    const char *manifest = source->settings.manifest;
    enum reach reach = trait_of(flag).reach;

    return (reach & (1U << source->kind)) ||
           (reach == FOR_HTTP && manifest && source_scheme_length(manifest) > 0);
}

void source_flag_note_idle(const char *flag, const char *place, const struct source *sources,
                           size_t count)
{
    static const char *const users[] = {[FOR_S3] = "s3:// sources",
                                        [FOR_WEB] = "web folders",
                                        [FOR_HTTP] = "s3:// sources and web folders",
                                        [FOR_DIRECTORY] = "directories",
                                        [FOR_ALL] = "sources"};

    for (size_t i = 0; i < count; i++)
        if (source_flag_applies(flag, &sources[i]))
            return;
    log_warn("%s%s%.*s has no effect here; it is only for %s", place ? place : "",
             place ? ": " : "", (int)strcspn(flag, "="), flag, users[trait_of(flag).reach]);
}

bool source_flag_is_secret(const char *word)
{
    enum content content = trait_of(word).content;

    return content == HEADER || (content == ADDRESS && strpbrk(word, "@?"));
}

/*
 * People leave ? and @ unescaped, in a password and in a query. Where those could overlap, all
 * that follows the scheme is hidden.
 */
static void show_address(struct shown_flag *out, const char *word, const char *address)
{
    const char *rest = address + source_scheme_length(address);
    const char *at_sign = strrchr(rest, '@');
    const char *query = strchrnul(rest, '?');
    const char *host = at_sign ? at_sign : rest;

    (void)snprintf(out->text, sizeof out->text, "%.*s%s%.*s%s", (int)(rest - word), word,
                   at_sign ? MASK : "", host < query ? (int)(query - host) : 0, host,
                   host <= query && *query ? "?" MASK : "");
}

struct shown_flag source_flag_shown(const char *word)
{
    const struct trait trait = trait_of(word);
    const char *value = word + strlen(trait.lead);
    struct shown_flag shown;

    if (trait.content == ADDRESS) {
        show_address(&shown, word, value);
    } else if (trait.content == HEADER) {
        int name = (int)strcspn(value, ":= \t");
        bool is_named = value[name] == ':';
        (void)snprintf(shown.text, sizeof shown.text, "%s%.*s%s" MASK, trait.lead,
                       is_named ? name : 0, value, is_named ? ": " : "");
    } else {
        (void)snprintf(shown.text, sizeof shown.text, "%s", word);
    }
    return shown;
}
