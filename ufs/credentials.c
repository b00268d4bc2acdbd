#include "ufs/credentials.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ufs/aws_xml.h"

void secret_free(char *text)
{
    if (text)
        explicit_bzero(text, strlen(text));
    free(text);
}

/* Leaves `out` NULL for a blank. Pasted keys often end in a line break. */
static int take_part(char **out, const char *value, const char *what, struct error *err)
{
    if (!value)
        return 0;
    char *copy = strdup(value);
    if (!copy)
        return error_no_memory(err);
    const char *trimmed = text_trim(copy);
    memmove(copy, trimmed, strlen(trimmed) + 1);
    if (*copy == '\0') {
        free(copy);
        return 0;
    }
    *out = copy;
    for (const char *at = copy; *at; at++)
        if (iscntrl((unsigned char)*at))
            return error_set(err, -EINVAL, "the %s holds a line break or control character", what);
    return 0;
}

int credentials_set(struct credentials *out, const char *key_id, const char *secret,
                    const char *token, struct error *err)
{
    *out = (struct credentials){0};
    int rc = take_part(&out->key_id, key_id, "access key ID", err);
    if (rc == 0)
        rc = take_part(&out->secret, secret, "secret access key", err);
    if (rc == 0)
        rc = take_part(&out->token, token, "session token", err);
    if (rc == 0 && (!out->key_id || !out->secret))
        rc = error_set(err, -EACCES, "there is no %s",
                       out->key_id ? "secret access key" : "access key ID");
    if (rc < 0)
        credentials_free(out);
    return rc;
}

static const char *member(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static int read_object(struct credentials *out, enum credentials_format format,
                       const json_t *object, struct error *err)
{
    bool of_process = format == CREDENTIALS_OF_PROCESS;
    const char *expiration = member(object, "Expiration");
    int64_t expires_s = expiration ? aws_parse_time(expiration) : 0;

    if (!json_is_object(object))
        return error_set(err, -EIO, "its answer is not a JSON object");
    if (of_process && json_integer_value(json_object_get(object, "Version")) != 1)
        return error_set(err, -EIO, "its answer lacks \"Version\": 1");
    if (expiration && *expiration && expires_s == 0)
        return error_set(err, -EIO, "its \"Expiration\" is not a time like 2030-01-31T12:00:00Z");
    int rc = credentials_set(out, member(object, "AccessKeyId"), member(object, "SecretAccessKey"),
                             member(object, of_process ? "SessionToken" : "Token"), err);
    if (rc == 0)
        out->expires_s = expires_s;
    return rc;
}

int credentials_from_json(struct credentials *out, enum credentials_format format, const void *json,
                          size_t size, struct error *err)
{
    json_t *object = json_loadb(json, size, 0, NULL); /* its own errors quote the text */

    int rc = read_object(out, format, object, err);
    json_decref(object);
    return rc;
}

bool credentials_equal(const struct credentials *one, const struct credentials *other)
{
    return strcmp(one->key_id, other->key_id) == 0 && strcmp(one->secret, other->secret) == 0 &&
           strcmp(one->token ? one->token : "", other->token ? other->token : "") == 0;
}

void credentials_free(struct credentials *credentials)
{
    secret_free(credentials->key_id);
    secret_free(credentials->secret);
    secret_free(credentials->token);
    *credentials = (struct credentials){0};
}
