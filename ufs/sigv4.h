/* AWS Signature Version 4. libcurl's own differs by version. */
#pragma once

#include "base/options.h"
#include "ufs/credentials.h"
#include "ufs/http.h"

struct sigv4 {
    const struct credentials *credentials;
    const char *region;
    const char *service;
    int64_t now_s;
    const char *header; /* one more to send and sign, as "lower-case-name:value"; or NULL */
    const char *body;   /* its text, if it has one; that makes it a POST unless it names a method */
    const struct strings *headers; /* yet more, spelt likewise; or NULL */
};

/*
 * Adds the signature's headers to `request`; those that it already has stay unsigned, so a proxy
 * may change them. Its URL must be final and already canonical: a path, every byte encoded as
 * url_put_encoded() does, and any parameters with an "=" and sorted by name. A body that comes
 * from a file is not hashed, so one of the signed headers should hold its checksum.
 */
void sigv4_sign(struct http_request *request, const struct sigv4 *signing);
