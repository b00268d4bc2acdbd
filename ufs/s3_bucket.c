#include "ufs/s3_bucket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ufs/sigv4.h"
#include "ufs/url.h"

#define HOST_NAME_BYTES "abcdefghijklmnopqrstuvwxyz0123456789-"

static int find_region(struct s3_bucket *bucket, const char *given, struct error *err)
{
    const char *candidates[] = {given, getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION")};
    const char *region = "us-east-1";

    for (size_t i = ARRAY_SIZE(candidates); i-- > 0;)
        if (candidates[i] && *candidates[i])
            region = candidates[i];
    size_t length = strspn(region, HOST_NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
    if (region[length] || length >= sizeof bucket->region)
        return error_set(err, -EINVAL, "\"%.80s\" is not a region's name, such as us-east-1",
                         region);
    memcpy(bucket->region, region, length + 1);
    return 0;
}

static int find_url(struct s3_bucket *bucket, const char *store, struct error *err)
{
    const char *name = store + strlen("s3://");
    const char *name_end = strchrnul(name, '@');
    const char *domain =
        text_starts_with(bucket->region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    int length = (int)(name_end - name);
    int rc;

    if (*name_end)
        rc = asprintf(&bucket->url, "%s/%.*s", name_end + 1, length, name);
    else if (name[strspn(name, HOST_NAME_BYTES)] == '\0')
        rc = asprintf(&bucket->url, "https://%s.s3.%s.%s", name, bucket->region, domain);
    else /* with a dot in the host's name, AWS's certificate would not match */
        rc = asprintf(&bucket->url, "https://s3.%s.%s/%s", bucket->region, domain, name);
    if (rc >= 0)
        return 0;
    bucket->url = NULL;
    return error_no_memory(err);
}

int s3_bucket_init(struct s3_bucket *bucket, const struct source *source, struct error *err)
{
    *bucket = (struct s3_bucket){0};
    int rc = find_region(bucket, source->settings.region, err);
    if (rc == 0)
        rc = find_url(bucket, source->store, err);
    if (rc == 0 && !source->settings.no_sign_request)
        rc = credentials_load(&bucket->credentials, err);
    return rc;
}

void s3_bucket_free(struct s3_bucket *bucket)
{
    free(bucket->url);
    credentials_free(&bucket->credentials);
}

static void sign(const struct s3_bucket *bucket, struct http_request *request)
{
    if (bucket->credentials.key_id)
        sigv4_sign(request, &bucket->credentials, bucket->region, time(NULL));
}

void s3_request_object(const struct s3_bucket *bucket, const char *key,
                       struct http_request *request)
{
    url_put(&request->url, bucket->url);
    url_put(&request->url, "/");
    url_put_encoded(&request->url, key, "/");
    sign(bucket, request);
}

void s3_request_page(const struct s3_bucket *bucket, const char *folder, const char *token,
                     unsigned max_keys, struct http_request *request)
{
    struct writer *url = &request->url;
    char fixed[96];

    url_put(url, bucket->url);
    url_put(url, "/?");
    if (*token) {
        url_put(url, "continuation-token=");
        url_put_encoded(url, token, "");
        url_put(url, "&");
    }
    (void)snprintf(fixed, sizeof fixed,
                   "delimiter=%%2F&encoding-type=url&list-type=2&max-keys=%u&prefix=", max_keys);
    url_put(url, fixed);
    url_put_encoded(url, folder, "");
    url_put(url, *folder ? "%2F" : "");
    sign(bucket, request);
}

static const char *find_cure(const struct s3_bucket *bucket, const char *refusal)
{
    static const struct {
        const char *code, *cure;
    } cures[] = {
        {"NoSuchBucket", "there is no such bucket; check its name and --endpoint"},
        {"InvalidBucketName", "there is no such bucket; check its name and --endpoint"},
        {"InvalidAccessKeyId", "wrong credentials; check AWS_ACCESS_KEY_ID"},
        {"SignatureDoesNotMatch", "wrong credentials; check AWS_SECRET_ACCESS_KEY"},
        {"ExpiredToken", "the credentials have expired; renew AWS_SESSION_TOKEN and its keys"},
        {"InvalidToken", "wrong credentials; check AWS_SESSION_TOKEN"},
        {"RequestTimeTooSkewed", "this machine's clock is wrong; set it"},
        {"AuthorizationHeaderMalformed", "the region may be wrong; check --region"},
        {"InvalidObjectState", "the object is archived; restore it"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cures); i++)
        if (strstr(refusal, cures[i].code))
            return cures[i].cure;
    if (!text_starts_with(refusal, "HTTP 403"))
        return NULL;
    return bucket->credentials.key_id
               ? "access denied; the credentials need s3:ListBucket and s3:GetObject here"
               : "access denied; it is not public, so give credentials and not --no-sign-request";
}

int s3_refusal(const struct s3_bucket *bucket, const struct http_reply *reply, struct error *err)
{
    http_reply_refusal(reply, err);
    if (strstr(err->text, "NoSuchBucket"))
        err->code = -EIO;

    bool is_elsewhere = *reply->bucket_region && strcmp(reply->bucket_region, bucket->region) != 0;
    if (is_elsewhere && (reply->status == 301 || reply->status == 307 || reply->status == 400))
        return error_wrap(err, "the bucket is in another region; give --region %s",
                          reply->bucket_region);
    const char *cure = find_cure(bucket, err->text);
    return cure ? error_wrap(err, "%s", cure) : err->code;
}
