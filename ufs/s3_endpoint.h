/* Which S3 server a source means. */
#pragma once

#include "ufs/source.h"

/* As the AWS CLI finds it. `out` is on the heap, or NULL for AWS. Reaches no server. */
int s3_endpoint_find(const struct source_settings *settings, char **out, struct error *err);
