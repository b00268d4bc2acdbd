/* One blocking request on the way to changing a bucket, with its retries. Any thread. */
#pragma once

#include "ufs/change.h"
#include "ufs/journal.h"
#include "ufs/s3.h"

/* What a store says of an object or a part. */
struct s3_object {
    char etag[HTTP_ETAG_SIZE]; /* "" if it gave none */
    int64_t size;              /* of a HEAD, or HTTP_UNKNOWN */
    int64_t modified_s;        /* failing that, the time of the reply */
};

/* The caller fills in the first part, and zeroes the rest. */
struct s3_call {
    const char *method; /* a PUT or POST has a body, if only an empty one */
    const char *key;
    const char *upload_id; /* of a multipart upload; "" to begin one */
    unsigned part_number;
    struct strings headers; /* "lower-case-name:value"; the call frees them */
    struct http_body body;
    const char *result; /* the root of the XML that means success, where a status of 200 does not */
    struct strings *metadata;      /* optional: gains the reply's headers that a copy should keep */
    char *new_upload_id;           /* optional: room for JOURNAL_TOKEN_MAX bytes and a NUL */
    struct http_exchange exchange; /* its `impatient`, `is_laborious` and `withdrawn` */

    struct s3_object object;

    struct s3 *s3; /* these are its own */
    unsigned acceptances;
    struct error fault; /* in adding a header */
};

#define s3_call_add_header(call, ...) \
    ((void)strings_add(&(call)->headers, &(call)->fault, __VA_ARGS__))

/* Has the store check the body, which this reads. -ENODATA if its file is too short. */
int s3_call_add_checksum(struct s3_call *call, struct error *err);

/*
 * Besides the codes of change.h: -ENOENT if there is no such key, -ERESTART if a multipart upload
 * is gone or has other parts than we think, -EBADMSG if the body does not match its checksum, and
 * -ENOSYS if the store may lack something that was asked of it.
 */
int s3_call(struct ufs *ufs, struct s3_call *call, struct error *err);

/* `metadata` may be NULL. It fails unless the store gives an ETag and a size. */
int s3_head(struct ufs *ufs, const char *key, struct s3_object *out, struct strings *metadata,
            struct error *err);
