/* Which S3 server a source means. */
#pragma once

#include "ufs/source.h"

#define S3_REGION_SIZE 64

/* As the AWS CLI finds it. `out` is on the heap, or NULL for AWS. Reaches no server. */
int s3_endpoint_find(const struct source_settings *settings, char **out, struct error *err);

/*
 * Whether a source's endpoint is S3 at AWS, rather than something else that AWS hosts. If so,
 * `region` is the one that it names, or "".
 */
bool s3_endpoint_is_aws(const char *endpoint, char region[S3_REGION_SIZE]);
