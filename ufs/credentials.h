/* Where the keys that sign S3 requests come from. */
#pragma once

#include "base/error.h"

/* The three belong together. Secrets: never log them. */
struct credentials {
    char *key_id;
    char *secret;
    char *token; /* NULL unless they are temporary */
};

/* From the environment, as the AWS CLI reads it. The error says how to give them. */
int credentials_load(struct credentials *out, struct error *err);

void credentials_free(struct credentials *credentials);
