#include "cli/fstab.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "cli/settings.h"

/* No option's name has one of these. */
#define SIGNS_OF_A_VALUE "0123456789.:[]/"

/*
 * mount(8)'s own, and what holds for every warmfs mount or makes no difference to it. mount(8) says
 * `rw` whenever it is not told `ro`, so that cannot be taken as leave to change a bucket.
 */
static const char *const passed_over[] = {"",
                                          "defaults",
                                          "auto",
                                          "noauto",
                                          "nofail",
                                          "_netdev",
                                          "user",
                                          "user=*",
                                          "nouser",
                                          "users",
                                          "nousers",
                                          "owner",
                                          "noowner",
                                          "group",
                                          "nogroup",
                                          "comment=*",
                                          "[xX]-*",
                                          "helper=*",
                                          "uhelper=*",
                                          "rw",
                                          "suid",
                                          "nosuid",
                                          "dev",
                                          "nodev",
                                          "async",
                                          "atime",
                                          "noatime",
                                          "diratime",
                                          "nodiratime",
                                          "relatime",
                                          "norelatime",
                                          "strictatime",
                                          "nostrictatime",
                                          "lazytime",
                                          "nolazytime",
                                          "iversion",
                                          "noiversion",
                                          "silent",
                                          "loud",
                                          "symfollow",
                                          "nosymfollow",
                                          "nomand",
                                          "default_permissions"};

static const struct {
    const char *option, *flag;
} synonyms[] = {
    {"ro", "read-only"},
    {"exec", "noexec=off"},
    {"writable", "rw"},
};

static bool is_passed_over(const char *option)
{
    for (size_t i = 0; i < ARRAY_SIZE(passed_over); i++)
        if (fnmatch(passed_over[i], option, 0) == 0)
            return true;
    return false;
}

/* So that a list of hosts such as workers=gpu1:7460,gpu[2,3] needs no quotes. */
static bool continues_value(const char *piece)
{
    return strcspn(piece, SIGNS_OF_A_VALUE) < strcspn(piece, "=,") &&
           strncasecmp(piece, "x-", 2) != 0;
}

/* Copies one option without its quotes. Returns what follows it, or NULL if a quote stays open. */
static const char *take_option(const char *at, char *out)
{
    bool is_quoted = false;
    bool has_value = false;

    for (; *at && (*at != ',' || is_quoted || (has_value && continues_value(at + 1))); at++) {
        has_value |= *at == '=';
        if (*at == '"')
            is_quoted = !is_quoted;
        else
            *out++ = *at;
    }
    *out = '\0';
    return is_quoted ? NULL : at + (*at == ',');
}

/* `option` is NAME or NAME=VALUE. */
static int check(const char *option, struct error *err)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct settings settings;
    char *value = strdup(option);

    if (!value)
        return error_no_memory(err);
    char *name = strsep(&value, "=");
    settings_for_mount(&settings, groups);
    int rc = options_set(groups, name, value, err);
    settings_free(&settings);
    free(name);
    return rc;
}

static int add_flag(struct strings *flags, const char *option, bool is_sloppy, struct error *err)
{
    if (is_passed_over(option))
        return 0;
    if (strcmp(option, "remount") == 0)
        return error_set(err, -ENOTSUP,
                         "options cannot be changed by remount; unmount it and mount it again");
    for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++)
        if (strcmp(option, synonyms[i].option) == 0)
            option = synonyms[i].flag;

    int rc = text_starts_with(option, "config=") ? 0 : check(option, err);
    if (rc == -ENOENT && is_sloppy)
        return 0;
    return rc < 0 ? rc : strings_add(flags, err, "--%s", option);
}

int fstab_add_flags(struct strings *flags, const char *options, bool is_sloppy, struct error *err)
{
    char *option = malloc(strlen(options) + 1);
    int rc = option ? 0 : error_no_memory(err);

    while (rc == 0 && *options) {
        options = take_option(options, option);
        rc = options ? add_flag(flags, option, is_sloppy, err)
                     : error_set(err, -EINVAL, "the options end inside quotes");
    }
    free(option);
    return rc;
}
