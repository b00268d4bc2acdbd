/* How requests reach one S3 bucket: its address, region and credentials. */
#pragma once

#include "ufs/credentials.h"
#include "ufs/http.h"
#include "ufs/source.h"

struct s3_bucket {
    char *url; /* a key's URL is this, a slash and the key */
    char region[64];
    struct credentials credentials; /* zeroed if requests go unsigned */
};

/* Reaches no server. On failure too, s3_bucket_free() is due. */
int s3_bucket_init(struct s3_bucket *bucket, const struct source *source, struct error *err);

void s3_bucket_free(struct s3_bucket *bucket);

/* Addresses and signs a GET or HEAD of an object. */
void s3_request_object(const struct s3_bucket *bucket, const char *key,
                       struct http_request *request);

/* Addresses and signs a request for a page of `folder`. `token` is "" for the first. */
void s3_request_page(const struct s3_bucket *bucket, const char *folder, const char *token,
                     unsigned max_keys, struct http_request *request);

/* http_reply_refusal(), with the cure where one is known. A missing bucket is -EIO. */
int s3_refusal(const struct s3_bucket *bucket, const struct http_reply *reply, struct error *err);
