#include "ufs/s3_endpoint.h"

#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "ufs/aws_profile.h"

int s3_endpoint_find(const struct source_settings *settings, char **out, struct error *err)
{
    const char *endpoint = settings->endpoint;
    struct aws_profile profile = {0};
    int rc = 0;

    *out = NULL;
    if (!endpoint || !*endpoint) {
        /* A profile that is missing is no error here: a mount on workers needs none. */
        rc = aws_profile_load(&profile, settings->profile, NULL, err);
        endpoint = rc == 0 ? aws_endpoint(&profile, AWS_S3) : NULL;
    }
    if (endpoint && !(*out = strdup(endpoint)))
        rc = error_no_memory(err);
    aws_profile_free(&profile);
    return rc;
}

bool s3_endpoint_is_aws(const char *endpoint, char region[S3_REGION_SIZE])
{
    static const char pattern[] = "^https?://([a-z0-9.-]+\\.)?s3(-fips|-accelerate)?(\\.dualstack)?"
                                  "([.-]([a-z]{2,4}(-[a-z]+)+-[0-9]+))?"
                                  "(\\.vpce)?\\.amazonaws\\.com(\\.cn)?$";
    regmatch_t groups[6];
    const regmatch_t *named = &groups[5];
    regex_t compiled;

    *region = '\0';
    if (regcomp(&compiled, pattern, REG_EXTENDED) != 0)
        return false;
    bool is_aws = regexec(&compiled, endpoint, ARRAY_SIZE(groups), groups, 0) == 0;
    regfree(&compiled);
    if (is_aws && named->rm_so >= 0)
        (void)snprintf(region, S3_REGION_SIZE, "%.*s", named->rm_eo - named->rm_so,
                       endpoint + named->rm_so);
    return is_aws;
}
