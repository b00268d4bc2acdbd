#include "ufs/s3_call.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/md5.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "ufs/await.h"
#include "ufs/aws_xml.h"
#include "ufs/url.h"

#define HASH_CHUNK_BYTES (256 * KIB)
#define SLOW_FAILURES_FORGIVEN 2

/* Those that s3_refusal() knows nothing of, or means otherwise for a read. */
static const struct {
    const char *name;
    int code;
} verdicts[] = {
    {"PreconditionFailed", -ESTALE},
    {"NoSuchKey", -ENOENT},
    {"NoSuchUpload", -ERESTART},
    {"InvalidPart", -ERESTART},
    {"BadDigest", -EBADMSG},
    {"NotImplemented", -ENOSYS},
    {"IncompleteBody", -EAGAIN},
    {"XAmzContentSHA256Mismatch", -EAGAIN},
    {"OperationAborted", -EAGAIN},
    {"ConditionalRequestConflict", -EAGAIN},
    {"EntityTooLarge", -EFBIG},
    {"EntityTooSmall", -EIO},
    {"KeyTooLongError", -ENAMETOOLONG},
    {"XMinioInvalidObjectName", -EILSEQ},
    {"XMinioObjectExistsAsDirectory", -EISDIR},
    {"XMinioParentIsObject", -ENOTDIR},
    {"XMinioAdminBucketQuotaExceeded", -EDQUOT},
    {"QuotaExceeded", -EDQUOT},
};

static struct s3_call *call_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct s3_call, exchange);
}

static bool is_method(const struct s3_call *call, const char *method)
{
    return strcmp(call->method, method) == 0;
}

static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    struct s3_call *call = call_of(exchange);
    struct writer query = {0};
    char number[32];

    if (call->part_number > 0) {
        (void)snprintf(number, sizeof number, "%u", call->part_number);
        url_put_parameter(&query, "partNumber", number);
    }
    if (call->upload_id)
        url_put_parameter(&query, *call->upload_id ? "uploadId" : "uploads", call->upload_id);
    put_u8(&query, '\0');
    request->method = call->method;
    request->head_only = is_method(call, "HEAD");
    if (is_method(call, "PUT") || is_method(call, "POST"))
        request->body = &call->body;
    int rc = query.failed ? error_no_memory(&exchange->error)
                          : s3_bucket_prepare_with(&call->s3->bucket, call->key, (char *)query.data,
                                                   &call->headers, exchange, request);
    writer_free(&query);
    return rc;
}

static bool is_metadata(const char *name)
{
    static const char *const names[] = {"cache-control",    "content-disposition",
                                        "content-encoding", "content-language",
                                        "content-type",     "expires"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return text_starts_with(name, "x-amz-meta-");
}

static void note_header(struct http_exchange *exchange, const char *line, size_t length)
{
    struct s3_call *call = call_of(exchange);

    if (!call->metadata)
        return;
    char *name = strndup(line, length);
    char *colon = name ? strchr(name, ':') : NULL;
    if (!name) {
        error_no_memory(&call->fault);
    } else if (text_starts_with(name, "HTTP/")) { /* another attempt */
        strings_free(call->metadata);
    } else if (colon) {
        *colon = '\0';
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        if (is_metadata(name))
            (void)strings_add(call->metadata, &call->fault, "%s:%s", name, text_trim(colon + 1));
    }
    free(name);
}

/* A store may send spaces for longer than the deadline, and then fail. That deserves a retry. */
static int accept_reply(struct http_exchange *exchange)
{
    if (call_of(exchange)->acceptances++ < SLOW_FAILURES_FORGIVEN)
        exchange->advanced = true;
    return 0;
}

static const char *rights_for(const struct s3_call *call)
{
    if (is_method(call, "DELETE"))
        return call->upload_id ? "s3:AbortMultipartUpload" : "s3:DeleteObject";
    return is_method(call, "HEAD") ? "s3:GetObject" : "s3:PutObject";
}

static int refused(struct s3_call *call, struct xml body)
{
    struct http_exchange *exchange = &call->exchange;
    long status = exchange->reply.status;
    char name[64];

    xml_field(body, "Error/Code", name, sizeof name);
    http_reply_refusal(&exchange->reply, &exchange->error);
    for (size_t i = 0; i < ARRAY_SIZE(verdicts); i++)
        if (strcmp(name, verdicts[i].name) == 0)
            return exchange->error.code = verdicts[i].code;
    if (status == 412)
        return exchange->error.code = -ESTALE;
    if (status / 100 != 2) {
        int rc = s3_refusal_needing(&call->s3->bucket, exchange, rights_for(call));
        bool may_lack_it = rc == -EIO && s3_refusal_may_be_of_query(&exchange->reply);
        return may_lack_it ? (exchange->error.code = -ENOSYS) : rc;
    }
    if (strcmp(name, "AccessDenied") == 0)
        return exchange->error.code = -EACCES;
    return *name ? (exchange->error.code = -EAGAIN)
                 : error_set(&exchange->error, -EAGAIN, "the reply has no %s",
                             call->result ?: "code in its error");
}

static int conclude(struct http_exchange *exchange)
{
    struct s3_call *call = call_of(exchange);
    const struct http_reply *reply = &exchange->reply;
    struct xml body = xml_over(reply->body.data, reply->body.size);
    struct s3_object *object = &call->object;
    char text[HTTP_ETAG_SIZE + 4];
    struct xml result;

    if (reply->status / 100 != 2 || xml_find(body, "Error", &result) ||
        (call->result && !xml_find(body, call->result, &result)))
        return refused(call, body);
    memcpy(object->etag, reply->etag, sizeof object->etag);
    object->size = reply->content_length;
    object->modified_s = reply->modified_s > 0 ? reply->modified_s : reply->date_s;
    if (!call->result)
        return 0;
    if (xml_field(result, "ETag", text, sizeof text))
        http_etag_strip(object->etag, sizeof object->etag, text_trim(text));
    if (call->new_upload_id &&
        (!xml_field(result, "UploadId", call->new_upload_id, JOURNAL_TOKEN_MAX + 1) ||
         !*call->new_upload_id))
        return error_set(&exchange->error, -EIO, "the reply names no upload");
    return 0;
}

int s3_call(struct ufs *ufs, struct s3_call *call, struct error *err)
{
    static const struct http_hooks hooks = {
        .prepare = prepare, .header = note_header, .accept = accept_reply, .conclude = conclude};
    struct http_exchange *exchange = &call->exchange;
    int rc = call->fault.code;

    call->s3 = s3_of(ufs);
    if (call->body.size == 0)
        call->body.text = "";
    exchange->hooks = &hooks;
    exchange->site = &call->s3->change_site;
    if (rc == 0)
        rc = ufs_await_exchange(ufs, ufs_http_start_change, exchange, err);
    strings_free(&call->headers);
    if (call->fault.code < 0)
        *err = call->fault;
    else if (rc == 0)
        return 0;
    if (exchange->reply.status == 507)
        err->code = -ENOSPC;
    return err->code;
}

static int hash_body(const struct http_body *body, EVP_MD_CTX *context, char *chunk,
                     uint8_t digest[MD5_DIGEST_LENGTH], struct error *err)
{
    bool is_good = EVP_DigestInit_ex(context, EVP_md5(), NULL);

    for (uint64_t at = 0; is_good && at < body->size;) {
        ssize_t size = pread(body->fd, chunk, MIN(body->size - at, HASH_CHUNK_BYTES),
                             (off_t)(body->offset + at));
        if (size < 0)
            return error_set(err, -EIO, "cannot read the local file: %s", strerror(errno));
        if (size == 0)
            return error_set(err, -ENODATA, "cannot read the local file: it has shrunk");
        is_good = EVP_DigestUpdate(context, chunk, (size_t)size);
        at += (uint64_t)size;
    }
    if (!is_good || !EVP_DigestFinal_ex(context, digest, NULL))
        return error_set(err, -EIO, "libcrypto refuses MD5, as it does in FIPS mode");
    return 0;
}

/* Content-MD5 is the one checksum that every store verifies, and that Object Lock accepts. */
int s3_call_add_checksum(struct s3_call *call, struct error *err)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    char *chunk = malloc(MIN(call->body.size, HASH_CHUNK_BYTES) + 1);
    uint8_t digest[MD5_DIGEST_LENGTH];
    uint8_t text[2 * MD5_DIGEST_LENGTH];

    int rc = context && chunk ? hash_body(&call->body, context, chunk, digest, err)
                              : error_no_memory(err);
    EVP_MD_CTX_free(context);
    free(chunk);
    if (rc < 0)
        return rc;
    EVP_EncodeBlock(text, digest, sizeof digest);
    s3_call_add_header(call, "content-md5:%s", (char *)text);
    return 0;
}

int s3_head(struct ufs *ufs, const char *key, struct s3_object *out, struct strings *metadata,
            struct error *err)
{
    struct s3_call call = {.method = "HEAD", .key = key, .metadata = metadata};

    int rc = s3_call(ufs, &call, err);
    *out = call.object;
    if (rc == 0 && (!*out->etag || out->size < 0))
        return error_set(err, -EIO, "the store gives no size or ETag for it");
    return rc;
}
