/* How requests reach one S3 bucket: its address, region and credentials. Any thread. */
#pragma once

#include "ufs/credentials_keeper.h"
#include "ufs/s3_endpoint.h"

/* What a store's refusals can correct. */
struct s3_route {
    char region[S3_REGION_SIZE];
    bool is_virtual;       /* the bucket is in the host's name, and not in the path */
    int64_t clock_ahead_s; /* the store's, of ours */
    bool region_was_learnt;
    int64_t changed_ns;
};

struct s3_bucket {
    char name[STORE_LENGTH_MAX + 1];
    const char *endpoint; /* NULL for that of the region at AWS */
    bool may_turn_virtual;
    bool requester_pays;
    char *ca_bundle;       /* the site's, if the AWS settings gave it */
    struct keeper *keeper; /* NULL if requests go unsigned */

    pthread_mutex_t lock; /* over the route */
    struct s3_route route;
};

/*
 * Waits for the first credentials, but does not reach the bucket. It may give `site` a CA bundle.
 * On failure too, s3_bucket_free() is due.
 */
int s3_bucket_init(struct s3_bucket *bucket, const struct source *source, struct http_site *site,
                   struct error *err);

void s3_bucket_free(struct s3_bucket *bucket);

/* For prepare(): addresses and signs a GET or HEAD. `query` is canonical; it and `key` may be "".
 */
int s3_bucket_prepare(struct s3_bucket *bucket, const char *key, const char *query,
                      struct http_exchange *exchange, struct http_request *request);

/* As that, for a request whose method and body are set, with `headers` ("lower-case-name:value").
 */
int s3_bucket_prepare_with(struct s3_bucket *bucket, const char *key, const char *query,
                           const struct strings *headers, struct http_exchange *exchange,
                           struct http_request *request);

/* s3_refusal.c */

/*
 * For conclude(): as http_reply_refusal(), with the cure where one is known; a missing bucket is
 * -EIO, and so are keys that lapse while their issuer is down. Where the reply shows how to ask
 * better, or new credentials may help, it returns HTTP_NEXT or -EAGAIN, which a lasting refusal
 * soon outlasts.
 */
int s3_refusal(struct s3_bucket *bucket, struct http_exchange *exchange);

/* As that, for a request that needs other `rights` than a read does. */
int s3_refusal_needing(struct s3_bucket *bucket, struct http_exchange *exchange,
                       const char *rights);

/* Whether the store may not understand what it was asked, rather than object to the asker. */
bool s3_refusal_may_be_of_query(const struct http_reply *reply);

bool s3_region_is_valid(const char *region);
