#include "ufs/s3_object.h"

#include <openssl/evp.h>
#include <openssl/md5.h>
#include <string.h>

#include "base/text.h"
#include "ufs/url.h"

#define MISMATCHES_MAX 3

static int need_etag(int rc, const struct s3_object *object, struct error *err)
{
    return rc == 0 && !*object->etag ? error_set(err, -EIO, "the reply has no ETag") : rc;
}

static int put_once(struct ufs *ufs, const struct s3_put *put, struct s3_object *out,
                    struct error *err)
{
    struct s3_call call = {.method = "PUT",
                           .key = put->key,
                           .upload_id = put->upload_id,
                           .part_number = put->part_number,
                           .body = {.fd = put->fd, .offset = put->offset, .size = put->size},
                           .exchange.withdrawn = put->withdrawn};

    int rc = s3_call_add_checksum(&call, err);
    if (rc < 0)
        return rc;
    if (!put->upload_id)
        s3_call_add_header(&call, "%s",
                           *path_name(put->key) ? S3_FILE_TYPE
                                                : "content-type:application/x-directory");
    rc = s3_call(ufs, &call, err);
    *out = call.object;
    return rc;
}

int s3_put(struct ufs *ufs, const struct s3_put *put, struct s3_object *out, struct error *err)
{
    int rc = put_once(ufs, put, out, err);

    for (int tries = 1; rc == -EBADMSG && tries < MISMATCHES_MAX; tries++)
        if (!put->is_stale || !*put->is_stale)
            rc = put_once(ufs, put, out, err);
    return need_etag(rc, out, err);
}

int s3_make_key(char out[S3_KEY_LENGTH_MAX + 1], const char *folder, const char *below,
                struct error *err)
{
    if (snprintf(out, S3_KEY_LENGTH_MAX + 1, "%s/%s", folder, below) > S3_KEY_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "a key has %d bytes at most", S3_KEY_LENGTH_MAX);
    return 0;
}

int s3_put_marker(struct ufs *ufs, const char *folder, struct error *err)
{
    char key[S3_KEY_LENGTH_MAX + 1];
    struct s3_object object;

    if (s3_make_key(key, folder, "", err) < 0)
        return err->code;
    return put_once(ufs, &(struct s3_put){.key = key}, &object, err);
}

static int delete_if(struct ufs *ufs, const char *key, const char *etag, struct error *err)
{
    struct s3_call call = {.method = "DELETE", .key = key};

    if (etag)
        s3_call_add_header(&call, "if-match:\"%s\"", etag);
    return s3_call(ufs, &call, err);
}

/* Many stores ignore the condition of a DELETE, so a HEAD comes first. */
static int delete_version(struct ufs *ufs, const char *key, const char *etag, struct error *err)
{
    struct s3 *s3 = s3_of(ufs);
    struct s3_object object;

    int rc = s3_head(ufs, key, &object, NULL, err);
    if (rc < 0 || strcmp(object.etag, etag) != 0)
        return rc;
    if (!s3->deletes_blindly) {
        rc = delete_if(ufs, key, etag, err);
        if (rc != -ENOSYS)
            return rc;
    }
    rc = delete_if(ufs, key, NULL, err);
    if (rc == 0)
        s3->deletes_blindly = true;
    return rc;
}

int s3_delete(struct ufs *ufs, const char *key, const char *etag, struct error *err)
{
    int rc = etag ? delete_version(ufs, key, etag, err) : delete_if(ufs, key, NULL, err);

    return rc == -ENOENT || rc == -ESTALE ? 0 : rc;
}

int s3_parts_begin(struct ufs *ufs, struct s3_parts *parts, const struct strings *metadata,
                   bool is_impatient, struct error *err)
{
    struct s3_call call = {.method = "POST",
                           .key = parts->key,
                           .upload_id = "",
                           .result = "InitiateMultipartUploadResult",
                           .new_upload_id = parts->id,
                           .exchange.impatient = is_impatient};

    for (size_t i = 0; i < metadata->count; i++)
        s3_call_add_header(&call, "%s", metadata->items[i]);
    return s3_call(ufs, &call, err) < 0 ? error_wrap(err, "beginning its upload") : 0;
}

static void put_part_list(struct writer *out, char *const *etags, unsigned count)
{
    char text[64];

    url_put(out, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (unsigned i = 0; i < count; i++) {
        (void)snprintf(text, sizeof text, "<Part><PartNumber>%u</PartNumber><ETag>\"", i + 1);
        url_put(out, text);
        for (const char *at = etags[i]; *at; at++) {
            (void)snprintf(text, sizeof text, strchr("&<>", *at) ? "&#%d;" : "%c", *at);
            url_put(out, text);
        }
        url_put(out, "\"</ETag></Part>");
    }
    url_put(out, "</CompleteMultipartUpload>");
    put_u8(out, '\0');
}

/* By custom, the ETag of the whole is the MD5 of its parts' ETags, a dash, and their number. */
static bool is_made_of(const char *whole, char *const *etags, unsigned count)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    uint8_t digest[MD5_DIGEST_LENGTH];
    char hex[2 * MD5_DIGEST_LENGTH + 1];
    char expected[HTTP_ETAG_SIZE];
    size_t size;

    bool is_good = context && EVP_DigestInit_ex(context, EVP_md5(), NULL);
    for (unsigned i = 0; is_good && i < count; i++)
        is_good = OPENSSL_hexstr2buf_ex(digest, sizeof digest, &size, etags[i], '\0') &&
                  EVP_DigestUpdate(context, digest, size);
    is_good = is_good && EVP_DigestFinal_ex(context, digest, NULL);
    EVP_MD_CTX_free(context);
    if (!is_good)
        return false;
    text_hex(hex, digest, sizeof digest);
    (void)snprintf(expected, sizeof expected, "%s-%u", hex, count);
    return strcmp(whole, expected) == 0;
}

/* On AWS, a DELETE since the upload began can take precedence over a completion that succeeds. */
static int check_arrival(struct ufs *ufs, const char *key, struct error *err)
{
    struct s3_call call = {.method = "HEAD", .key = key, .exchange.impatient = true};

    if (s3_call(ufs, &call, err) == -ENOENT)
        return error_set(err, -ERESTART, "the store has completed its upload, but has no object");
    return 0;
}

int s3_parts_complete(struct ufs *ufs, const struct s3_parts *parts, char *const *etags,
                      unsigned count, struct s3_object *out, struct error *err)
{
    struct s3_call call = {.method = "POST",
                           .key = parts->key,
                           .upload_id = parts->id,
                           .result = "CompleteMultipartUploadResult",
                           .exchange.is_laborious = true};
    struct writer list = {0};
    struct error ignored;

    put_part_list(&list, etags, count);
    if (list.failed) {
        writer_free(&list);
        return error_no_memory(err);
    }
    call.body = (struct http_body){.text = (char *)list.data, .size = list.size - 1};
    s3_call_add_header(&call, "content-type:application/xml");
    int rc = need_etag(s3_call(ufs, &call, err), &call.object, err);
    writer_free(&list);
    *out = call.object;
    /* An attempt whose reply was lost may have used the upload up. */
    if (rc == -ERESTART && s3_head(ufs, parts->key, out, NULL, &ignored) == 0 &&
        is_made_of(out->etag, etags, count) &&
        s3_parts_abort(ufs, parts->key, parts->id, &ignored) == 0)
        return 0;
    return rc < 0 ? error_wrap(err, "completing its upload") : check_arrival(ufs, parts->key, err);
}

int s3_parts_abort(struct ufs *ufs, const char *key, const char *id, struct error *err)
{
    struct s3_call call = {
        .method = "DELETE", .key = key, .upload_id = id, .exchange.impatient = true};

    int rc = s3_call(ufs, &call, err);
    return rc == 0 || rc == -ERESTART || rc == -ENOENT ? 0 : error_wrap(err, "aborting its upload");
}
