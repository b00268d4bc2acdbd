#include "ufs/aws_profile.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"

#define FILE_BYTES_LIMIT (16 * MIB)
#define BLANKS " \t"

/* Gathers one section of a file, which is headed [KIND NAME], or [NAME] if it has no kind. */
struct gathering {
    const char *kind;
    const char *name;
    struct strings *settings;
    bool found;

    bool inside;
    const char *parent; /* the latest key, if it has no value of its own */
    size_t parent_indent;
};

const char *aws_variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[strspn(value, BLANKS "\r\n")] ? value : NULL;
}

const char *aws_setting(const struct strings *section, const char *key)
{
    size_t length = strlen(key);

    for (size_t i = section->count; i-- > 0;) {
        const char *setting = section->items[i];
        if (strncasecmp(setting, key, length) == 0 && setting[length] == '=')
            return setting + length + 1;
    }
    return NULL;
}

const char *aws_profile_get(const struct aws_profile *profile, const char *key)
{
    const char *value = aws_setting(&profile->credentials, key);

    return value ? value : aws_setting(&profile->config, key);
}

const char *aws_endpoint(const struct aws_profile *profile, enum aws_service service)
{
    const char *candidates[] = {
        aws_variable(service == AWS_S3 ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS"),
        aws_variable("AWS_ENDPOINT_URL"),
        aws_setting(&profile->services, service == AWS_S3 ? "s3.endpoint_url" : "sts.endpoint_url"),
        aws_profile_get(profile, "endpoint_url"),
    };
    const char *ignored = aws_variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");

    if (!ignored)
        ignored = aws_profile_get(profile, "ignore_configured_endpoint_urls");
    if (ignored && strcasecmp(ignored, "true") == 0)
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++)
        if (candidates[i])
            return candidates[i];
    return NULL;
}

const char *aws_domain(const char *region)
{
    return text_starts_with(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

char *aws_path(const char *folder, const char *path)
{
    struct passwd account;
    struct passwd *found = NULL;
    char room[4096];
    char *joined;

    if (text_starts_with(path, "~/")) {
        path += 2;
        folder = aws_variable("HOME");
        if (!folder) { /* as under systemd */
            (void)getpwuid_r(geteuid(), &account, room, sizeof room, &found);
            folder = found ? found->pw_dir : "/";
        }
    }
    if (!folder || *path == '/')
        return strdup(path);
    return asprintf(&joined, "%s/%s", folder, path) < 0 ? NULL : joined;
}

static bool heads_section(const struct gathering *gathering, char *heading)
{
    size_t length = strlen(gathering->kind);

    if (length > 0 && text_starts_with(heading, gathering->kind) &&
        isblank((unsigned char)heading[length]))
        heading = text_trim(heading + length);
    else if (length > 0 &&
             (strcmp(gathering->kind, "profile") != 0 || strcmp(heading, "default") != 0))
        return false;

    length = strlen(heading);
    if (length >= 2 && strchr("\"'", *heading) && heading[length - 1] == *heading) {
        heading[length - 1] = '\0';
        heading++;
    }
    return strcmp(heading, gathering->name) == 0;
}

static void cut_comment(char *value)
{
    for (char *at = value; *at; at++) {
        if (isblank((unsigned char)at[0]) && (at[1] == '#' || at[1] == ';')) {
            *at = '\0';
            return;
        }
    }
}

/* The line may hold a secret, so no error quotes it. */
static int gather_line(struct gathering *gathering, char *line, struct error *err)
{
    size_t indent = strspn(line, BLANKS);

    line = text_trim(line);
    if (*line == '\0' || *line == '#' || *line == ';')
        return 0;
    if (*line == '[') {
        char *end = strchr(line, ']');
        if (!end)
            return error_set(err, -EINVAL, "the section's name has no closing ]");
        *end = '\0';
        gathering->inside = heads_section(gathering, text_trim(line + 1));
        gathering->found |= gathering->inside;
        gathering->parent = NULL;
        return 0;
    }
    if (!gathering->inside)
        return 0;

    char *value = line + strcspn(line, "=:");
    if (*value == '\0')
        return error_set(err, -EINVAL, "a setting is written KEY = VALUE");
    *value++ = '\0';
    const char *key = text_trim(line);
    if (strcasecmp(key, "credential_process") != 0 && strcasecmp(key, "aws_secret_access_key") != 0)
        cut_comment(value);
    value = text_trim(value);
    if (gathering->parent && indent > gathering->parent_indent)
        return *value ? strings_add(gathering->settings, err, "%s.%s=%s", gathering->parent, key,
                                    value)
                      : 0;
    gathering->parent = *value ? NULL : key;
    gathering->parent_indent = indent;
    return *value ? strings_add(gathering->settings, err, "%s=%s", key, value) : 0;
}

static int gather_file(struct gathering *gathering, const char *path, struct error *err)
{
    char *text;

    /* A home folder may be another user's, as under sudo. Other faults may hide an identity. */
    if (access(path, F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
        return 0;
    int rc = text_read_file(path, FILE_BYTES_LIMIT, &text, err);
    if (rc < 0)
        return rc;
    size_t size = strlen(text);
    char *rest = text;
    for (unsigned number = 1; rest && rc == 0; number++)
        if (gather_line(gathering, strsep(&rest, "\n"), err) < 0)
            rc = error_wrap(err, "%s, line %u", path, number);
    explicit_bzero(text, size);
    free(text);
    return rc;
}

static int gather_all(struct aws_profile *profile, const char *credentials_path,
                      const char *config_path, struct error *err)
{
    struct gathering credentials = {"", profile->name, &profile->credentials};
    struct gathering config = {"profile", profile->name, &profile->config};

    int rc = gather_file(&credentials, credentials_path, err);
    if (rc == 0)
        rc = gather_file(&config, config_path, err);
    profile->exists = credentials.found || config.found;

    struct gathering services = {"services", aws_profile_get(profile, "services"),
                                 &profile->services};
    if (rc < 0 || !services.name)
        return rc;
    rc = gather_file(&services, config_path, err);
    if (rc == 0 && !services.found)
        return error_set(err, -EINVAL, "%s has no section [services %s]", config_path,
                         services.name);
    return rc;
}

static char *locate(const char *folder, const char *variable, const char *usual)
{
    const char *path = aws_variable(variable);

    return aws_path(folder, path ? path : usual);
}

int aws_profile_load(struct aws_profile *profile, const char *name, const char *folder,
                     struct error *err)
{
    char *credentials_path = locate(folder, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
    char *config_path = locate(folder, "AWS_CONFIG_FILE", "~/.aws/config");

    if (!name)
        name = aws_variable("AWS_PROFILE");
    if (!name)
        name = aws_variable("AWS_DEFAULT_PROFILE");
    *profile = (struct aws_profile){.name = strdup(name ? name : "default"), .was_named = name};
    int rc = profile->name && credentials_path && config_path
                 ? gather_all(profile, credentials_path, config_path, err)
                 : error_no_memory(err);
    free(credentials_path);
    free(config_path);
    return rc;
}

static void erase(struct strings *section)
{
    for (size_t i = 0; i < section->count; i++)
        explicit_bzero(section->items[i], strlen(section->items[i]));
    strings_free(section);
}

void aws_profile_free(struct aws_profile *profile)
{
    free(profile->name);
    erase(&profile->credentials);
    erase(&profile->config);
    erase(&profile->services);
    *profile = (struct aws_profile){0};
}
