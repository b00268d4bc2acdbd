/*
 * A read as HTTP GETs, each checked against the version, and resumed where the last broke off.
 * One that lags far behind its fellows is raced by a second.
 */
#pragma once

#include "ufs/backend.h"

/* How one kind of store is asked for a file, and how it tells versions apart. */
struct get_dialect {
    /* Sets the URL and any headers but Range. */
    int (*address)(const struct ufs *ufs, const struct file_ref *file, struct http_request *request,
                   struct error *err);
    /* 0 if a successful reply is of this version, -ESTALE if not, -EIO if it does not say. */
    int (*check_version)(const struct http_reply *reply, const struct file_ref *file,
                         struct error *err);
    /* Words a reply that is not a success, like http_reply_refusal(). */
    int (*refusal)(const struct ufs *ufs, const struct http_reply *reply, struct error *err);
};

void ranged_get(struct ufs *ufs, const struct get_dialect *dialect, struct ufs_read *read);
