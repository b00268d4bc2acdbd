/* Asking an HTTP store for a file, and judging whether its reply holds that version's bytes. */
#pragma once

#include "base/file_ref.h"
#include "ufs/http.h"

struct ufs;

/* How one kind of store is asked for a file, and how it tells versions apart. */
struct get_dialect {
    bool sends_if_match; /* its versions are ETags */
    /* Sets the URL and the store's own headers. An error goes into the exchange. */
    int (*address)(const struct ufs *ufs, const struct file_ref *file,
                   struct http_exchange *exchange, struct http_request *request);
    /* 0 if a successful reply is of this version, -ESTALE if not, -EIO if it does not say. Issued
     * versions do not come here. */
    int (*check_version)(const struct http_reply *reply, const struct file_ref *file,
                         struct error *err);
    /* Words a reply that is not a success, like http_reply_refusal(). It may ask for another
     * attempt, with -EAGAIN. */
    int (*refusal)(const struct ufs *ufs, struct http_exchange *exchange);
};

/* One file that is being fetched, and what its replies have taught about asking for it. */
struct quarry {
    struct ufs *ufs;
    const struct get_dialect *dialect;
    const struct file_ref *file;
    bool unconditional; /* some stores get If-Match wrong, so a 412 is checked without it */
    bool wants_gzip;    /* or the store would decode it */
};

/* Everything but Range. */
int quarry_prepare(const struct quarry *quarry, struct http_exchange *exchange,
                   struct http_request *request);

/* For accept(). `size` is the file's by this reply, or HTTP_UNKNOWN. May return HTTP_NEXT. */
int quarry_accept(struct quarry *quarry, struct http_exchange *exchange, int64_t size);

/* For conclude(), of a reply that brought no bytes. May return HTTP_NEXT. */
int quarry_refused(struct quarry *quarry, struct http_exchange *exchange);
