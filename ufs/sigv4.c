#include "ufs/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define EMPTY_BODY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define HEX_DIGEST_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

struct signing {
    const struct credentials *credentials;
    const char *region;
    const char *header_names;
    char day[sizeof "20130524"];
    char time[sizeof "20130524T000000Z"];
    char scope[128];
};

static bool hash_request(const struct signing *signing, const struct http_request *request,
                         char out[HEX_DIGEST_SIZE])
{
    const char *token = signing->credentials->token;
    char *url = strndup((const char *)request->url.data, request->url.size);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char *canonical;

    if (!url)
        return false;
    const char *host = strstr(url, "://") + 3;
    const char *path = strchr(host, '/');
    const char *query = strchrnul(path, '?');
    int length = asprintf(
        &canonical,
        "%s\n%.*s\n%s\n"
        "host:%.*s\nx-amz-content-sha256:" EMPTY_BODY_SHA256 "\nx-amz-date:%s\n%s%s%s"
        "\n%s\n" EMPTY_BODY_SHA256,
        request->head_only ? "HEAD" : "GET", (int)(query - path), path, *query ? query + 1 : "",
        (int)(path - host), host, signing->time, token ? "x-amz-security-token:" : "",
        token ? token : "", token ? "\n" : "", signing->header_names);
    free(url);
    if (length < 0)
        return false;
    bool hashed = SHA256((const uint8_t *)canonical, (size_t)length, digest);
    free(canonical);
    if (hashed)
        text_hex(out, digest, sizeof digest);
    return hashed;
}

static bool hmac(uint8_t out[SHA256_DIGEST_LENGTH], const void *key, size_t key_size,
                 const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH]; /* `out` may be `key` */

    if (!HMAC(EVP_sha256(), key, (int)key_size, (const uint8_t *)text, strlen(text), digest, NULL))
        return false;
    memcpy(out, digest, sizeof digest);
    return true;
}

static bool sign(const struct signing *signing, const char *request_hash, char out[HEX_DIGEST_SIZE])
{
    uint8_t key[SHA256_DIGEST_LENGTH];
    char statement[256];
    char *secret;

    (void)snprintf(statement, sizeof statement, "AWS4-HMAC-SHA256\n%s\n%s\n%s", signing->time,
                   signing->scope, request_hash);
    int length = asprintf(&secret, "AWS4%s", signing->credentials->secret);
    if (length < 0)
        return false;
    bool good = hmac(key, secret, (size_t)length, signing->day);
    explicit_bzero(secret, (size_t)length);
    free(secret);

    const char *chain[] = {signing->region, "s3", "aws4_request", statement};
    for (size_t i = 0; good && i < ARRAY_SIZE(chain); i++)
        good = hmac(key, key, sizeof key, chain[i]);
    if (good)
        text_hex(out, key, sizeof key);
    return good;
}

void sigv4_sign(struct http_request *request, const struct credentials *credentials,
                const char *region, time_t now)
{
    struct signing signing = {
        .credentials = credentials,
        .region = region,
        .header_names = credentials->token
                            ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                            : "host;x-amz-content-sha256;x-amz-date",
    };
    char request_hash[HEX_DIGEST_SIZE];
    char signature[HEX_DIGEST_SIZE];
    struct tm utc;

    gmtime_r(&now, &utc);
    (void)strftime(signing.day, sizeof signing.day, "%Y%m%d", &utc);
    (void)strftime(signing.time, sizeof signing.time, "%Y%m%dT%H%M%SZ", &utc);
    (void)snprintf(signing.scope, sizeof signing.scope, "%s/%s/s3/aws4_request", signing.day,
                   region);
    if (request->url.failed || !hash_request(&signing, request, request_hash) ||
        !sign(&signing, request_hash, signature)) {
        request->failed = true;
        return;
    }
    http_add_header(request, "x-amz-content-sha256: " EMPTY_BODY_SHA256);
    http_add_header(request, "x-amz-date: %s", signing.time);
    if (credentials->token)
        http_add_header(request, "x-amz-security-token: %s", credentials->token);
    http_add_header(
        request, "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s,SignedHeaders=%s,Signature=%s",
        credentials->key_id, signing.scope, signing.header_names, signature);
}
