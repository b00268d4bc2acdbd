/* The keys that sign S3 requests. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The three belong together. Secrets: never log them. Starts zeroed. */
struct credentials {
    char *key_id;
    char *secret;
    char *token;       /* NULL unless they are temporary */
    int64_t expires_s; /* since 1970; 0 if they do not say */
};

/* Takes trimmed copies, and checks that they can go in a header. Any of the three may be NULL. */
int credentials_set(struct credentials *out, const char *key_id, const char *secret,
                    const char *token, struct error *err);

enum credentials_format {
    CREDENTIALS_OF_PROCESS,  /* what a credential_process prints */
    CREDENTIALS_OF_METADATA, /* what a container's or an instance's service gives */
};

int credentials_from_json(struct credentials *out, enum credentials_format format, const void *json,
                          size_t size, struct error *err);

bool credentials_equal(const struct credentials *one, const struct credentials *other);

void credentials_free(struct credentials *credentials);

/* Overwrites and frees a string, which may be NULL. */
void secret_free(char *text);
