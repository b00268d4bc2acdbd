#include "ufs/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "ufs/url.h"

#define HEX_DIGEST_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

/* What a signature is made from, besides the request. */
struct draft {
    const struct sigv4 *signing;
    char day[sizeof "20130524"];
    char time[sizeof "20130524T000000Z"];
    char scope[128];
    char body_hash[HEX_DIGEST_SIZE];
    struct strings headers; /* "name:value", sorted */
    char header_names[4096];
};

static bool hash(char out[HEX_DIGEST_SIZE], const void *bytes, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];

    if (!SHA256(bytes, size, digest))
        return false;
    text_hex(out, digest, sizeof digest);
    return true;
}

/* By name alone, so that one comes before those that begin with it. */
static int compare_lines(const void *one, const void *other)
{
    const char *left = *(char *const *)one;
    const char *right = *(char *const *)other;
    size_t left_length = strcspn(left, ":");
    size_t right_length = strcspn(right, ":");
    int order = memcmp(left, right, MIN(left_length, right_length));

    return order != 0 ? order : (int)left_length - (int)right_length;
}

static bool list_headers(struct draft *draft, const char *host)
{
    const char *token = draft->signing->credentials->token;
    const char *extra = draft->signing->header;
    const struct strings *others = draft->signing->headers;
    struct writer names = writer_over(draft->header_names, sizeof draft->header_names - 1);
    struct strings *headers = &draft->headers;
    struct error ignored;

    if (strings_add(headers, &ignored, "host:%.*s", (int)strcspn(host, "/"), host) < 0 ||
        strings_add(headers, &ignored, "x-amz-content-sha256:%s", draft->body_hash) < 0 ||
        strings_add(headers, &ignored, "x-amz-date:%s", draft->time) < 0 ||
        (token && strings_add(headers, &ignored, "x-amz-security-token:%s", token) < 0) ||
        (extra && strings_add(headers, &ignored, "%s", extra) < 0))
        return false;
    for (size_t i = 0; others && i < others->count; i++)
        if (strings_add(headers, &ignored, "%s", others->items[i]) < 0)
            return false;
    qsort(headers->items, headers->count, sizeof *headers->items, compare_lines);
    for (size_t i = 0; i < headers->count; i++) {
        url_put(&names, i > 0 ? ";" : "");
        put_bytes(&names, headers->items[i], strcspn(headers->items[i], ":"));
    }
    return !names.failed;
}

static void put_line(struct writer *out, const char *text, size_t length)
{
    put_bytes(out, text, length);
    put_u8(out, '\n');
}

/* A run of spaces is signed as one. */
static void put_header(struct writer *out, const char *line)
{
    for (const char *run; (run = strstr(line, "  ")); line = run + strspn(run, " "))
        put_bytes(out, line, (size_t)(run - line) + 1);
    put_line(out, line, strlen(line));
}

static bool hash_request(const struct draft *draft, const char *method, const char *path,
                         char out[HEX_DIGEST_SIZE])
{
    const char *query = strchrnul(path, '?');
    struct writer canonical = {0};

    put_line(&canonical, method, strlen(method));
    put_line(&canonical, path, (size_t)(query - path));
    query += *query == '?';
    put_line(&canonical, query, strlen(query));
    for (size_t i = 0; i < draft->headers.count; i++)
        put_header(&canonical, draft->headers.items[i]);
    put_u8(&canonical, '\n');
    put_line(&canonical, draft->header_names, strlen(draft->header_names));
    url_put(&canonical, draft->body_hash);
    bool hashed = !canonical.failed && hash(out, canonical.data, canonical.size);
    writer_free(&canonical);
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

static bool sign(const struct draft *draft, const char *request_hash, char out[HEX_DIGEST_SIZE])
{
    const struct sigv4 *signing = draft->signing;
    uint8_t key[SHA256_DIGEST_LENGTH];
    char statement[256];
    char *secret;

    (void)snprintf(statement, sizeof statement, "AWS4-HMAC-SHA256\n%s\n%s\n%s", draft->time,
                   draft->scope, request_hash);
    int length = asprintf(&secret, "AWS4%s", signing->credentials->secret);
    if (length < 0)
        return false;
    bool good = hmac(key, secret, (size_t)length, draft->day);
    secret_free(secret);

    const char *chain[] = {signing->region, signing->service, "aws4_request", statement};
    for (size_t i = 0; good && i < ARRAY_SIZE(chain); i++)
        good = hmac(key, key, sizeof key, chain[i]);
    if (good)
        text_hex(out, key, sizeof key);
    return good;
}

static bool add_signature(struct draft *draft, struct http_request *request, const char *host)
{
    const char *body = draft->signing->body;
    const char *method = body ? "POST" : request->head_only ? "HEAD" : "GET";
    char request_hash[HEX_DIGEST_SIZE];
    char signature[HEX_DIGEST_SIZE];

    if (request->body && !request->body->text)
        (void)snprintf(draft->body_hash, sizeof draft->body_hash, "UNSIGNED-PAYLOAD");
    else if (!hash(draft->body_hash, body ? body : "", body ? strlen(body) : 0))
        return false;
    if (!list_headers(draft, host) ||
        !hash_request(draft, request->method ? request->method : method, strchr(host, '/'),
                      request_hash) ||
        !sign(draft, request_hash, signature))
        return false;
    for (char **line = draft->headers.items; *line; line++)
        if (!text_starts_with(*line, "host:")) /* libcurl sends that */
            http_add_line(request, *line);
    http_add_header(
        request, "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s,SignedHeaders=%s,Signature=%s",
        draft->signing->credentials->key_id, draft->scope, draft->header_names, signature);
    return true;
}

void sigv4_sign(struct http_request *request, const struct sigv4 *signing)
{
    char *url =
        request->url.failed ? NULL : strndup((const char *)request->url.data, request->url.size);
    struct draft draft = {.signing = signing};
    time_t now = signing->now_s;
    struct tm utc;

    gmtime_r(&now, &utc);
    (void)strftime(draft.day, sizeof draft.day, "%Y%m%d", &utc);
    (void)strftime(draft.time, sizeof draft.time, "%Y%m%dT%H%M%SZ", &utc);
    (void)snprintf(draft.scope, sizeof draft.scope, "%s/%s/%s/aws4_request", draft.day,
                   signing->region, signing->service);
    if (!url || !add_signature(&draft, request, strstr(url, "://") + 3))
        request->failed = true;
    strings_free(&draft.headers);
    free(url);
}
