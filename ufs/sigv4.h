/* AWS Signature Version 4. libcurl's own differs by version. */
#pragma once

#include "ufs/credentials.h"
#include "ufs/http.h"

struct sigv4 {
    const struct credentials *credentials;
    const char *region;
    const char *service;
    int64_t now_s;
    const char *header; /* one more to send and sign, as "lower-case-name:value"; or NULL */
    const char *body;   /* of a POST; NULL for a GET or HEAD */
};

/*
 * Adds the signature's headers to `request`; those that it already has stay unsigned, so a proxy
 * may change them. Its URL must be final and already canonical: a path, every byte encoded as
 * url_put_encoded() does, and any parameters with an "=" and sorted by name.
 */
void sigv4_sign(struct http_request *request, const struct sigv4 *signing);
