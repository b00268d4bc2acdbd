#include "ufs/s3_endpoint.h"

#include <stdlib.h>
#include <string.h>

int s3_endpoint_find(const struct source_settings *settings, char **out, struct error *err)
{
    const char *candidates[] = {settings->endpoint, getenv("AWS_ENDPOINT_URL_S3"),
                                getenv("AWS_ENDPOINT_URL")};

    *out = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        if (candidates[i] && *candidates[i]) {
            *out = strdup(candidates[i]);
            return *out ? 0 : error_no_memory(err);
        }
    }
    return 0;
}
