#include "ufs/credentials.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static void erase(char *text)
{
    if (text)
        explicit_bzero(text, strlen(text));
    free(text);
}

/* Leaves `out` NULL if the variable is unset or blank. Pasted keys often end in a line break. */
static int read_variable(const char *name, char **out, struct error *err)
{
    const char *value = getenv(name);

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
            return error_set(err, -EACCES, "%s holds a line break or control character", name);
    return 0;
}

int credentials_load(struct credentials *out, struct error *err)
{
    *out = (struct credentials){0};
    int rc = read_variable("AWS_ACCESS_KEY_ID", &out->key_id, err);
    if (rc == 0)
        rc = read_variable("AWS_SECRET_ACCESS_KEY", &out->secret, err);
    if (rc == 0)
        rc = read_variable("AWS_SESSION_TOKEN", &out->token, err);
    if (rc == 0 && (!out->key_id || !out->secret))
        rc = error_set(err, -EACCES,
                       "no credentials; set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                       "give --no-sign-request for a public bucket");
    if (rc < 0)
        credentials_free(out);
    return rc;
}

void credentials_free(struct credentials *credentials)
{
    erase(credentials->key_id);
    erase(credentials->secret);
    erase(credentials->token);
    *credentials = (struct credentials){0};
}
