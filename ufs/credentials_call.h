/*
 * A blocking request to a service that issues credentials. It keeps clear of the HTTP pool, whose
 * every place may be held by a request that waits for this one.
 */
#pragma once

#include "ufs/credentials_provider.h"

#define CALL_REPLY_BYTES_MAX (64 * KIB)

/* The caller fills in the first part and zeroes the rest. */
struct call {
    struct http_request request; /* its URL and headers */
    const char *method;
    const char *body; /* or NULL */
    bool is_nearby;   /* a service of this host: no proxy, and little patience */

    long status;         /* 0 if there was no reply */
    struct writer reply; /* with a NUL after it */
};

/* 0 for a 200, -EACCES for a refusal. It follows no redirect, and retries a busy service. */
int call_make(struct call *call, const struct provider_context *context, struct error *err);

void call_free(struct call *call);
