#include "ufs/quarry.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "ufs/backend.h"

/* No ETag holds a space. The store's time in seconds follows, and then ours, to make it unique. */
#define ISSUED_MARK "as of "

void ufs_issue_version(const struct ufs *ufs, char out[VERSION_LENGTH_MAX + 1])
{
    /* A server's date is rounded down, so our idea of its clock may be a second slow. */
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, ISSUED_MARK "%" PRId64 " %" PRIx64,
                   http_site_now_s(&ufs->site) + (ufs->site.clock_ahead_s != 0),
                   (uint64_t)(clock_date_ns() % NS_PER_S));
}

static bool is_issued(const struct file_ref *file)
{
    return text_starts_with(file->version, ISSUED_MARK);
}

static int check_issued(const struct quarry *quarry, const struct http_reply *reply,
                        struct error *err)
{
    const struct file_ref *file = quarry->file;
    char validators[sizeof reply->etag + 32];

    if (reply->modified_s > strtoll(file->version + strlen(ISSUED_MARK), NULL, 10))
        return error_set(err, -ESTALE, "it has changed since it was listed");
    int size =
        snprintf(validators, sizeof validators, "%" PRId64 " %s", reply->modified_s, reply->etag);
    if (!memo_agree(&quarry->ufs->memo, memo_key(MEMO_VALIDATORS, file->path, file->version),
                    validators, (size_t)size))
        return error_set(err, -ESTALE, "it has changed since it was first read");
    return 0;
}

static bool is_conditional(const struct quarry *quarry)
{
    return quarry->dialect->sends_if_match && !quarry->unconditional && !is_issued(quarry->file) &&
           !strpbrk(quarry->file->version, "\r\n\"");
}

int quarry_prepare(const struct quarry *quarry, struct http_exchange *exchange,
                   struct http_request *request)
{
    request->accepts_gzip = quarry->wants_gzip;
    if (is_conditional(quarry))
        http_add_header(request, "If-Match: \"%s\"", quarry->file->version);
    return quarry->dialect->address(quarry->ufs, quarry->file, exchange, request);
}

int quarry_accept(struct quarry *quarry, struct http_exchange *exchange, int64_t size)
{
    const struct http_reply *reply = &exchange->reply;
    const struct file_ref *file = quarry->file;
    struct error *err = &exchange->error;
    bool is_decoded = reply->stored_gzipped && !reply->encoded;

    if (is_decoded && !quarry->wants_gzip) {
        quarry->wants_gzip = true;
        return HTTP_NEXT;
    }
    if (is_decoded || reply->transformed)
        return error_set(err, -EIO, "the server or a proxy transformed the file on the way");
    /* A file that is stored compressed comes at its listed size; one compressed in flight not. */
    if (reply->encoded && size != (int64_t)file->size)
        return error_set(err, -EIO,
                         "the server or a proxy compressed the file, though asked not to");
    if (size != HTTP_UNKNOWN && size != (int64_t)file->size)
        return error_set(err, -ESTALE, "it has changed: its size was %" PRIu64 " and is %" PRId64,
                         file->size, size);
    return is_issued(file) ? check_issued(quarry, reply, err)
                           : quarry->dialect->check_version(reply, file, err);
}

int quarry_refused(struct quarry *quarry, struct http_exchange *exchange)
{
    long status = exchange->reply.status;

    if (status == 412 && is_conditional(quarry)) {
        quarry->unconditional = true;
        return HTTP_NEXT;
    }
    if (status == 412 || status == 416)
        return error_set(&exchange->error, -ESTALE, "it has changed: HTTP %ld", status);
    return quarry->dialect->refusal(quarry->ufs, exchange);
}
