/* AWS Signature Version 4, for S3 requests without a body. libcurl's own differs by version. */
#pragma once

#include <time.h>

#include "ufs/credentials.h"
#include "ufs/http.h"

/*
 * Adds the signature's headers to `request`. Its URL must be final and already canonical: a path,
 * every byte encoded as url_put_encoded() does, and any parameters sorted by name.
 */
void sigv4_sign(struct http_request *request, const struct credentials *credentials,
                const char *region, time_t now);
