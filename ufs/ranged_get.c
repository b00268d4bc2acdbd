#include "ufs/ranged_get.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct get {
    struct http_exchange exchange;
    struct ufs *ufs;
    const struct get_dialect *dialect;
    struct ufs_read *read;
    uint64_t next; /* the offset in the file of the first byte still wanted */
    uint64_t end;

    /* The offsets in the file of the current reply's next byte, and of its end. */
    uint64_t reply_next;
    uint64_t reply_end;
};

static struct get *get_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct get, exchange);
}

static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    struct get *get = get_of(exchange);
    const struct file_ref *file = &get->read->file;

    if (get->next == get->end) /* the last attempt broke after its last byte: see done() */
        return error_set(&exchange->error, -EIO, "nothing is left to ask for");
    if (get->next > 0 || get->end < file->size)
        http_add_header(request, "Range: bytes=%" PRIu64 "-%" PRIu64, get->next, get->end - 1);
    return get->dialect->address(get->ufs, file, request, &exchange->error);
}

/* Finds which bytes of the file the reply holds. A server may ignore Range and send them all. */
static int locate_body(struct get *get, int64_t *file_size)
{
    const struct http_reply *reply = &get->exchange.reply;
    struct error *err = &get->exchange.error;

    if (reply->status == 200 && reply->range_first <= 0) {
        bool has_range = reply->range_first == 0;
        *file_size = has_range ? reply->range_total : reply->content_length;
        get->reply_next = 0;
        get->reply_end = get->read->file.size;
        return 0;
    }
    if (reply->status != 206 || reply->range_first == HTTP_UNKNOWN)
        return error_set(err, -EIO, "the reply (HTTP %ld) does not say which bytes it holds",
                         reply->status);
    *file_size = reply->range_total;
    get->reply_next = (uint64_t)reply->range_first;
    get->reply_end = (uint64_t)reply->range_last + 1;
    bool length_agrees = reply->content_length == HTTP_UNKNOWN ||
                         (uint64_t)reply->content_length == get->reply_end - get->reply_next;
    if (get->reply_next > get->next || get->reply_end <= get->next || !length_agrees)
        return error_set(err, -EIO,
                         "asked for bytes from %" PRIu64 ", the server sent %" PRId64
                         " bytes as %" PRId64 "-%" PRId64,
                         get->next, reply->content_length, reply->range_first, reply->range_last);
    return 0;
}

static int accept_reply(struct http_exchange *exchange)
{
    struct get *get = get_of(exchange);
    const struct file_ref *file = &get->read->file;
    int64_t size = HTTP_UNKNOWN;

    int rc = locate_body(get, &size);
    if (rc < 0)
        return rc;
    /* A file that is stored compressed comes at its listed size; one compressed in flight not. */
    if (exchange->reply.encoded && size != (int64_t)file->size)
        return error_set(&exchange->error, -EIO,
                         "the server or a proxy compressed the file, though asked not to");
    if (size != HTTP_UNKNOWN && size != (int64_t)file->size)
        return error_set(&exchange->error, -ESTALE,
                         "it has changed: its size was %" PRIu64 " and is %" PRId64, file->size,
                         size);
    return get->dialect->check_version(&exchange->reply, file, &exchange->error);
}

static int receive(struct http_exchange *exchange, const void *bytes, size_t size)
{
    struct get *get = get_of(exchange);
    struct ufs_read *read = get->read;
    uint64_t first = get->reply_next;

    if (size > get->reply_end - first)
        return error_set(&exchange->error, -EIO, "the reply is longer than it should be");
    get->reply_next += size;

    uint64_t end = MIN(get->reply_next, get->end);
    if (end > get->next) {
        const char *wanted = (const char *)bytes + (get->next - first);
        size_t count = end - get->next;
        if (read->buffer)
            wanted = memcpy((char *)read->buffer + (get->next - read->offset), wanted, count);
        get->next = end;
        exchange->advanced = true;
        ufs_read_advance(get->ufs, read, wanted, count);
    }
    return get->next == get->end && get->reply_end > get->end ? HTTP_ENOUGH : 0;
}

static int conclude(struct http_exchange *exchange)
{
    struct get *get = get_of(exchange);
    long status = exchange->reply.status;

    if (status == 412 || status == 416)
        return error_set(&exchange->error, -ESTALE, "it has changed: HTTP %ld", status);
    if (status != 200 && status != 206)
        return get->dialect->refusal(get->ufs, &exchange->reply, &exchange->error);
    if (get->next == get->end)
        return 0;
    if (get->reply_next == get->reply_end)
        return HTTP_NEXT; /* a server may send less than was asked for */
    return error_set(&exchange->error, -EAGAIN, "the reply ended early");
}

static void done(struct http_exchange *exchange)
{
    struct get *get = get_of(exchange);

    if (get->next == get->end) /* every byte was checked, whatever happened after the last */
        exchange->error.code = 0;
    ufs_read_done(get->ufs, get->read, &exchange->error);
    free(get);
}

void ranged_get(struct ufs *ufs, const struct get_dialect *dialect, struct ufs_read *read)
{
    static const struct http_hooks hooks = {.prepare = prepare,
                                            .accept = accept_reply,
                                            .receive = receive,
                                            .conclude = conclude,
                                            .done = done};
    struct get *get = calloc(1, sizeof *get);

    if (!get) {
        error_no_memory(&read->error);
        ufs_read_done(ufs, read, &read->error);
        return;
    }
    get->exchange.hooks = &hooks;
    get->ufs = ufs;
    get->dialect = dialect;
    get->read = read;
    get->next = read->offset;
    get->end = read->offset + read->length;
    http_start(ufs_http_pool(ufs), &get->exchange);
}
