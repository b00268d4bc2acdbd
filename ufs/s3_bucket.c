#include "ufs/s3_bucket.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "ufs/sigv4.h"
#include "ufs/url.h"

#define LABEL_BYTES "abcdefghijklmnopqrstuvwxyz0123456789-"
#define LABEL_LENGTH_MAX 63
#define PAYER_HEADER "x-amz-request-payer:requester"

bool s3_region_is_valid(const char *region)
{
    size_t length = strspn(region, LABEL_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");

    return length > 0 && length < S3_REGION_SIZE && region[length] == '\0';
}

static int find_region(struct s3_route *route, const char *given, const char *of_endpoint,
                       const struct aws_profile *profile, struct error *err)
{
    const char *candidates[] = {given, of_endpoint, aws_variable("AWS_REGION"),
                                aws_variable("AWS_DEFAULT_REGION"),
                                aws_profile_get(profile, "region")};
    const char *region = "us-east-1";

    for (size_t i = ARRAY_SIZE(candidates); i-- > 0;)
        if (candidates[i] && *candidates[i])
            region = candidates[i];
    if (!s3_region_is_valid(region))
        return error_set(err, -EINVAL, "\"%.80s\" is not a region's name, such as us-east-1",
                         region);
    (void)snprintf(route->region, sizeof route->region, "%s", region);
    return 0;
}

static bool can_be_in_host(const struct s3_bucket *bucket)
{
    const char *host = bucket->endpoint ? strstr(bucket->endpoint, "://") + 3 : "s3";
    bool is_address = *host == '[' || strspn(host, "0123456789.") == strcspn(host, ":/");
    size_t length = strspn(bucket->name, LABEL_BYTES ".");

    return !is_address && bucket->name[length] == '\0' && length <= LABEL_LENGTH_MAX;
}

static int find_style(struct s3_bucket *bucket, enum addressing_style style, bool at_aws,
                      const struct aws_profile *profile, struct error *err)
{
    const char *configured = aws_profile_get(profile, "s3.addressing_style");
    bool is_secure = !bucket->endpoint || text_starts_with(bucket->endpoint, "https:");

    if (style == ADDRESSING_VIRTUAL && !can_be_in_host(bucket))
        return error_set(
            err, -EINVAL,
            "the bucket and endpoint do not make a host's name; give --addressing-style path");
    if (style == ADDRESSING_AUTO && configured) {
        if (strcmp(configured, "path") == 0)
            style = ADDRESSING_PATH;
        else if (strcmp(configured, "virtual") == 0)
            style = can_be_in_host(bucket) ? ADDRESSING_VIRTUAL : ADDRESSING_PATH;
        else if (strcmp(configured, "auto") != 0)
            return error_set(err, -EINVAL,
                             "the profile's addressing_style is not auto, path or virtual");
    }
    /* A wildcard certificate covers one label, so not a name with a dot. */
    bucket->may_turn_virtual = style == ADDRESSING_AUTO && can_be_in_host(bucket) &&
                               !(is_secure && strchr(bucket->name, '.'));
    bucket->route.is_virtual = style == ADDRESSING_VIRTUAL || (at_aws && bucket->may_turn_virtual);
    return 0;
}

static int find_ca_bundle(struct s3_bucket *bucket, const struct source *source,
                          const struct aws_profile *profile, struct http_site *site,
                          struct error *err)
{
    const char *path = aws_variable("AWS_CA_BUNDLE");

    if (!path)
        path = aws_profile_get(profile, "ca_bundle");
    if (!path || source->settings.ca_bundle)
        return 0;
    site->ca_bundle = bucket->ca_bundle = aws_path(source->working_dir, path);
    return bucket->ca_bundle ? 0 : error_no_memory(err);
}

int s3_bucket_init(struct s3_bucket *bucket, const struct source *source, struct http_site *site,
                   struct error *err)
{
    const struct source_settings *settings = &source->settings;
    const char *name = source->store + strlen("s3://");
    const char *endpoint = source_endpoint(source);
    char named_region[S3_REGION_SIZE] = "";
    struct provider_context context = {.profile = settings->profile,
                                       .folder = source->working_dir,
                                       .site = site,
                                       .at_aws =
                                           !endpoint || s3_endpoint_is_aws(endpoint, named_region)};
    struct aws_profile profile;

    if (endpoint && strcmp(endpoint, "https://s3.amazonaws.com") == 0)
        endpoint = NULL; /* it stands for every region */
    *bucket = (struct s3_bucket){.endpoint = endpoint,
                                 .requester_pays = settings->requester_pays,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    (void)snprintf(bucket->name, sizeof bucket->name, "%.*s", (int)strcspn(name, "@"), name);

    int rc = aws_profile_load(&profile, settings->profile, source->working_dir, err);
    if (rc == 0)
        rc = find_region(&bucket->route, settings->region, named_region, &profile, err);
    if (rc == 0)
        rc = find_style(bucket, settings->addressing_style, context.at_aws, &profile, err);
    if (rc == 0)
        rc = find_ca_bundle(bucket, source, &profile, site, err);
    aws_profile_free(&profile);
    if (rc < 0)
        return rc;
    if (settings->no_sign_request && settings->requester_pays)
        return error_set(err, -EINVAL,
                         "--requester-pays needs credentials, and so not --no-sign-request");
    memcpy(context.region, bucket->route.region, sizeof context.region);
    return settings->no_sign_request ? 0 : keeper_start(&context, &bucket->keeper, err);
}

void s3_bucket_free(struct s3_bucket *bucket)
{
    keeper_stop(bucket->keeper);
    free(bucket->ca_bundle);
}

/* Up to the slash before a key. */
static void put_address(const struct s3_bucket *bucket, const struct s3_route *route,
                        struct writer *url)
{
    const char *endpoint = bucket->endpoint;
    char regional[S3_REGION_SIZE + 32];

    if (!endpoint) {
        (void)snprintf(regional, sizeof regional, "https://s3.%s.%s", route->region,
                       aws_domain(route->region));
        endpoint = regional;
    }
    const char *host = strstr(endpoint, "://") + 3;
    put_bytes(url, endpoint, (size_t)(host - endpoint));
    url_put(url, route->is_virtual ? bucket->name : host);
    url_put(url, route->is_virtual ? "." : "/");
    url_put(url, route->is_virtual ? host : bucket->name);
    url_put(url, "/");
}

int s3_bucket_prepare(struct s3_bucket *bucket, const char *key, const char *query,
                      struct http_exchange *exchange, struct http_request *request)
{
    return s3_bucket_prepare_with(bucket, key, query, &(struct strings){0}, exchange, request);
}

int s3_bucket_prepare_with(struct s3_bucket *bucket, const char *key, const char *query,
                           const struct strings *headers, struct http_exchange *exchange,
                           struct http_request *request)
{
    struct credentials credentials;

    exchange->signed_ns = clock_now_ns();
    pthread_mutex_lock(&bucket->lock);
    struct s3_route route = bucket->route;
    pthread_mutex_unlock(&bucket->lock);

    put_address(bucket, &route, &request->url);
    url_put_encoded(&request->url, key, "/");
    url_put(&request->url, *query ? "?" : "");
    url_put(&request->url, query);
    if (!bucket->keeper) {
        for (size_t i = 0; i < headers->count; i++)
            http_add_line(request, headers->items[i]);
        return 0;
    }
    int rc = keeper_get(bucket->keeper, &credentials, &exchange->error);
    if (rc < 0)
        return rc;
    sigv4_sign(request, &(struct sigv4){.credentials = &credentials,
                                        .region = route.region,
                                        .service = "s3",
                                        .now_s = time(NULL) + route.clock_ahead_s,
                                        .header = bucket->requester_pays ? PAYER_HEADER : NULL,
                                        .body = request->body ? request->body->text : NULL,
                                        .headers = headers});
    credentials_free(&credentials);
    return 0;
}
