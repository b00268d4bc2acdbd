/* What to do when S3 says no: ask again in a better way, or tell the user the cure. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "ufs/aws_xml.h"
#include "ufs/s3_bucket.h"

/* The pauses between so many attempts end well within a request's deadline. */
#define RENEWAL_FAILURES_MAX 10U
#define SKEW_FAILURES_MAX 2U

enum fault {
    FAULT_OTHER,
    FAULT_BUCKET,
    FAULT_KEY_NAME,
    FAULT_CREDENTIALS,
    FAULT_CLOCK,
    FAULT_STYLE,
    FAULT_PASSING,
    FAULT_ARCHIVED,
};

static const struct meaning {
    const char *code;
    enum fault fault;
    const char *cure; /* of credentials: the variable that would hold the wrong part */
} meanings[] = {
    {"NoSuchBucket", FAULT_BUCKET, "there is no such bucket; check its name and --endpoint"},
    {"InvalidBucketName", FAULT_BUCKET, "there is no such bucket; check its name and --endpoint"},
    {"KeyTooLongError", FAULT_KEY_NAME},
    {"XMinioInvalidObjectName", FAULT_KEY_NAME},
    {"InvalidAccessKeyId", FAULT_CREDENTIALS, "AWS_ACCESS_KEY_ID"},
    {"SignatureDoesNotMatch", FAULT_CREDENTIALS, "AWS_SECRET_ACCESS_KEY"},
    {"ExpiredToken", FAULT_CREDENTIALS, "AWS_SESSION_TOKEN"},
    {"InvalidToken", FAULT_CREDENTIALS, "AWS_SESSION_TOKEN"},
    {"InvalidTokenId", FAULT_CREDENTIALS, "AWS_SESSION_TOKEN"},
    {"TokenRefreshRequired", FAULT_CREDENTIALS, "AWS_SESSION_TOKEN"},
    {"RequestTimeTooSkewed", FAULT_CLOCK},
    {"SecondLevelDomainForbidden", FAULT_STYLE, "give --addressing-style virtual"},
    {"PathStyleDomainForbidden", FAULT_STYLE, "give --addressing-style virtual"},
    {"RequestTimeout", FAULT_PASSING},
    {"SlowDown", FAULT_PASSING},
    {"AuthorizationHeaderMalformed", FAULT_OTHER, "the region may be wrong; check --region"},
    {"InvalidObjectState", FAULT_ARCHIVED, "the object is archived; restore it"},
    {NULL, FAULT_OTHER},
};

/* What a reply that is no success says. That to a HEAD has no body, and so says little. */
struct refusal {
    const struct meaning *meaning;
    char region[S3_REGION_SIZE]; /* where the bucket is, if the request may have gone amiss */
    int64_t time_s;              /* the store's; positive if it is known */
};

static struct refusal read_refusal(const struct http_reply *reply)
{
    struct xml body = xml_over(reply->body.data, reply->body.size);
    struct refusal refusal = {.meaning = meanings, .time_s = reply->date_s};
    char text[64];

    xml_find(body, "Error", &body);
    xml_field(body, "Code", text, sizeof text);
    while (refusal.meaning->code && strcmp(refusal.meaning->code, text) != 0)
        refusal.meaning++;
    /* The Date header may be a proxy's. */
    if (xml_field(body, "ServerTime", text, sizeof text) && aws_parse_time(text) > 0)
        refusal.time_s = aws_parse_time(text);
    if (!xml_field(body, "Region", text, sizeof text) || *reply->bucket_region)
        (void)snprintf(text, sizeof text, "%s", reply->bucket_region);
    if ((reply->status == 301 || reply->status == 307 || reply->status == 400) &&
        s3_region_is_valid(text))
        memcpy(refusal.region, text, sizeof refusal.region);
    return refusal;
}

/* Region and style are corrected once each, so no store can keep a request going round. */
static bool correct(struct s3_route *route, const struct refusal *refusal, bool may_turn_virtual)
{
    int64_t ahead_s = refusal->time_s - time(NULL);

    if (*refusal->region && !route->region_was_learnt &&
        strcmp(refusal->region, route->region) != 0) {
        memcpy(route->region, refusal->region, sizeof route->region);
        route->region_was_learnt = true;
    } else if (refusal->meaning->fault == FAULT_STYLE && may_turn_virtual && !route->is_virtual) {
        route->is_virtual = true;
    } else if (refusal->meaning->fault == FAULT_CLOCK && refusal->time_s > 0 &&
               imaxabs(ahead_s - route->clock_ahead_s) > 1) {
        route->clock_ahead_s = ahead_s;
    } else {
        return false;
    }
    route->changed_ns = clock_now_ns();
    return true;
}

static struct s3_route learn(struct s3_bucket *bucket, const struct refusal *refusal)
{
    pthread_mutex_lock(&bucket->lock);
    bool has_changed = correct(&bucket->route, refusal, bucket->may_turn_virtual);
    struct s3_route route = bucket->route;
    pthread_mutex_unlock(&bucket->lock);

    if (has_changed && refusal->meaning->fault == FAULT_CLOCK)
        log_warn("s3://%s: clock skew; signing by the store's clock, which is ours %+" PRId64 " s",
                 bucket->name, route.clock_ahead_s);
    else if (has_changed)
        log_info("s3://%s: asking in the region %s, in %s style", bucket->name, route.region,
                 route.is_virtual ? "virtual" : "path");
    return route;
}

static int blame_clock(struct http_exchange *exchange, const struct refusal *refusal,
                       bool is_outdated)
{
    struct error *err = &exchange->error;
    bool may_pass = exchange->failures < SKEW_FAILURES_MAX || (is_outdated && !exchange->impatient);

    /* It is no answer about access, so what is cached goes on working. */
    err->code = may_pass ? -EAGAIN : -EIO;
    if (refusal->time_s <= 0)
        return error_wrap(err, "clock skew; set this machine's clock");
    return error_wrap(err,
                      "clock skew: the store's clock is ours %+" PRId64 " s; set the wrong one",
                      refusal->time_s - time(NULL));
}

static struct outlook outlook_of(struct keeper *keeper, const struct http_exchange *exchange,
                                 bool blames_keys)
{
    const struct rejection rejection = {exchange->began_ms, exchange->signed_ns, blames_keys};

    /* Someone watches only at the start, when the credentials are new. */
    return exchange->impatient ? (struct outlook){0} : keeper_weigh(keeper, &rejection);
}

static int blame_access(const struct s3_bucket *bucket, struct http_exchange *exchange,
                        const struct meaning *meaning, const char *rights)
{
    bool blames_keys = meaning->fault == FAULT_CREDENTIALS;
    struct error *err = &exchange->error;

    err->code = -EACCES;
    if (!bucket->keeper)
        return error_wrap(
            err, "access denied; it is not public, so give credentials and not --no-sign-request");
    const struct outlook outlook = outlook_of(bucket->keeper, exchange, blames_keys);
    if (outlook.may_pass && exchange->failures < RENEWAL_FAILURES_MAX)
        return err->code = -EAGAIN;

    const struct provider *provider = keeper_provider(bucket->keeper);
    if (outlook.is_outage) {
        err->code = -EIO;
        keeper_explain(bucket->keeper, err);
        return error_wrap(err, "the credentials have lapsed, and %s gives no new ones",
                          provider->name);
    }
    if (!blames_keys)
        return error_wrap(err, "access denied; the credentials from %s need %s here%s",
                          provider->name, rights,
                          bucket->requester_pays ? "" : ", or give --requester-pays");
    if (provider->kind == PROVIDER_FIXED)
        return error_wrap(err, "wrong or expired credentials; check %s", meaning->cure);
    keeper_explain(bucket->keeper, err);
    return error_wrap(err, "wrong or expired credentials; check %s", provider->name);
}

int s3_refusal(struct s3_bucket *bucket, struct http_exchange *exchange)
{
    return s3_refusal_needing(bucket, exchange, "s3:ListBucket and s3:GetObject");
}

int s3_refusal_needing(struct s3_bucket *bucket, struct http_exchange *exchange, const char *rights)
{
    const struct refusal refusal = read_refusal(&exchange->reply);
    const struct s3_route route = learn(bucket, &refusal);
    bool is_outdated = route.changed_ns >= exchange->signed_ns;
    enum fault fault = refusal.meaning->fault;
    struct error *err = &exchange->error;

    http_reply_refusal(&exchange->reply, err);
    if (fault == FAULT_CLOCK)
        return blame_clock(exchange, &refusal, is_outdated);
    if (is_outdated && err->code != -ENOENT)
        return HTTP_NEXT;
    if (fault == FAULT_PASSING)
        return err->code = -EAGAIN;
    if (fault == FAULT_KEY_NAME)
        return err->code = -ENOENT;
    if (fault == FAULT_CREDENTIALS || (fault == FAULT_OTHER && err->code == -EACCES))
        return blame_access(bucket, exchange, refusal.meaning, rights);
    if (fault == FAULT_BUCKET || fault == FAULT_STYLE)
        err->code = -EIO;
    if (*refusal.region &&
        (exchange->reply.status != 400 || strcmp(refusal.region, route.region) != 0))
        return error_wrap(err, "the bucket is in another region; give --region %s%s",
                          refusal.region, bucket->endpoint ? " and that region's --endpoint" : "");
    return refusal.meaning->cure ? error_wrap(err, "%s", refusal.meaning->cure) : err->code;
}

bool s3_refusal_may_be_of_query(const struct http_reply *reply)
{
    return (reply->status == 400 || reply->status == 501) &&
           read_refusal(reply).meaning->fault == FAULT_OTHER;
}
