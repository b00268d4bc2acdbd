/*
 * Finds out what a path is. A HEAD request usually tells of an object. Where it is refused, a GET
 * of the first byte does, or is refused with a body that says why.
 */
#include <stdlib.h>
#include <string.h>

#include "ufs/s3.h"

enum method { BY_HEAD, BY_FIRST_BYTE, BY_WHOLE_OBJECT };

/* A name can be a directory, an object or both, so a stat asks both questions at once. */
struct lookup {
    struct ufs *ufs;
    struct query *query;
    _Atomic unsigned unanswered;

    bool asks_folder;
    struct paging paging;

    struct http_exchange object;
    enum method method;
    bool head_was_refused;
    bool wants_gzip; /* or the store would decode it, and not give its size */
    int64_t size;
};

static struct lookup *lookup_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct lookup, object);
}

static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    const struct lookup *lookup = lookup_of(exchange);

    request->head_only = lookup->method == BY_HEAD;
    request->accepts_gzip = lookup->wants_gzip;
    if (lookup->method == BY_FIRST_BYTE)
        http_add_header(request, "Range: bytes=0-0");
    return s3_bucket_prepare(&s3_of(lookup->ufs)->bucket, lookup->query->path, "", exchange,
                             request);
}

/* A reply of one byte is read to its end, which keeps the connection. */
static int receive(struct http_exchange *exchange, const void *bytes, size_t size)
{
    return exchange->reply.content_length == 1 ? 0 : HTTP_ENOUGH;
}

static int conclude_object(struct lookup *lookup)
{
    const struct http_reply *reply = &lookup->object.reply;
    bool is_decoded = reply->stored_gzipped && !reply->encoded;

    if (is_decoded && !lookup->wants_gzip) {
        lookup->wants_gzip = true;
        return HTTP_NEXT;
    }
    lookup->size = reply->status == 206 || reply->range_first == 0 ? reply->range_total
                                                                   : reply->content_length;
    if (lookup->size != HTTP_UNKNOWN && *reply->etag && !is_decoded) {
        if (lookup->head_was_refused)
            s3_of(lookup->ufs)->skips_head = true;
        return 0;
    }
    if (lookup->method != BY_HEAD)
        return error_set(&lookup->object.error, -EIO, "the store gives no size or ETag for it");
    lookup->method = BY_FIRST_BYTE;
    return HTTP_NEXT;
}

static int conclude(struct http_exchange *exchange)
{
    struct lookup *lookup = lookup_of(exchange);
    long status = exchange->reply.status;

    if (status == 200 || status == 206)
        return conclude_object(lookup);
    if (lookup->method == BY_FIRST_BYTE && status == 416) { /* it is empty, and this has no ETag */
        lookup->method = BY_WHOLE_OBJECT;
        return HTTP_NEXT;
    }
    if (lookup->method == BY_HEAD &&
        (status == 400 || status == 401 || status == 403 || status == 405 || status == 501)) {
        lookup->method = BY_FIRST_BYTE;
        lookup->head_was_refused = status != 400;
        return HTTP_NEXT;
    }
    lookup->head_was_refused = false; /* for being a HEAD, that is */
    return s3_refusal(&s3_of(lookup->ufs)->bucket, exchange);
}

/* `entry` counts only on success. */
static void finish(struct lookup *lookup, const struct error *outcome, struct entry entry)
{
    entry.name = path_name(lookup->query->path);
    if (outcome->code == 0)
        entry_put(&lookup->query->entries, &entry);
    ufs_query_done(lookup->ufs, lookup->query, outcome);
    s3_page_free(&lookup->paging.page);
    free(lookup);
}

/* A key sorts before all others that begin with it. */
static void listed_by_name(struct paging *paging)
{
    struct lookup *lookup = CONTAINER_OF(paging, struct lookup, paging);
    const struct s3_item *item = paging->page.items;
    struct error *outcome = &paging->exchange.error;
    struct entry entry = {0};

    if (outcome->code == 0 && (paging->page.count == 0 || strcmp(item->key, paging->path) != 0))
        error_set(outcome, -ENOENT, "there is no such key");
    else if (outcome->code == 0 && item->etag && item->size >= 0)
        entry = ufs_file_entry("", item->etag, (uint64_t)item->size, item->modified_s);
    else if (outcome->code == 0 || outcome->code == -EACCES)
        outcome = &lookup->object.error;
    finish(lookup, outcome, entry);
}

static void answered(struct lookup *lookup)
{
    if (--lookup->unanswered > 0)
        return;

    const struct error *of_folder = &lookup->paging.exchange.error;
    const struct error *of_object = &lookup->object.error;
    const struct http_reply *reply = &lookup->object.reply;
    const char *path = lookup->query->path;
    bool is_folder = lookup->paging.page.count > 0 || !*path;

    if (is_folder && of_folder->code == 0 && of_object->code == 0 && *path)
        ufs_list_hide(lookup->ufs, lookup->query, path_name(path),
                      "the object has a directory's name");
    /* Without the right to list, only an object that is there, or may be, says more. */
    bool folder_decides = of_folder->code == -EACCES
                              ? of_object->code == -ENOENT || of_object->code == -EACCES
                              : of_folder->code < 0;
    if (is_folder || folder_decides) {
        finish(lookup, of_folder, ufs_directory_entry(""));
    } else if (lookup->asks_folder && of_object->code == -EACCES) {
        /* Where the right to list is limited to a prefix, S3 says 403 of a key that is not there.
         */
        s3_page_free(&lookup->paging.page);
        lookup->paging =
            (struct paging){.path = path, .by_name = true, .max_keys = 1, .done = listed_by_name};
        s3_paging_start(&lookup->paging, lookup->ufs, "");
    } else {
        finish(lookup, of_object,
               ufs_file_entry("", reply->etag, (uint64_t)lookup->size, reply->modified_s));
    }
}

static void folder_done(struct paging *paging)
{
    answered(CONTAINER_OF(paging, struct lookup, paging));
}

static void object_done(struct http_exchange *exchange)
{
    answered(lookup_of(exchange));
}

static void look_up(struct ufs *ufs, struct query *query, bool may_be_folder)
{
    static const struct http_hooks hooks = {
        .prepare = prepare, .receive = receive, .conclude = conclude, .done = object_done};
    size_t length = strlen(query->path);
    bool asks_object = length > 0;
    bool asks_folder = length == 0 || (may_be_folder && length < S3_KEY_LENGTH_MAX);
    struct lookup *lookup = NULL;

    if (length > S3_KEY_LENGTH_MAX) /* S3 would answer 400 */
        error_set(&query->error, -ENOENT, "no key is that long");
    else if (!(lookup = malloc(sizeof *lookup)))
        error_no_memory(&query->error);
    if (!lookup) {
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    *lookup = (struct lookup){.ufs = ufs,
                              .query = query,
                              .unanswered = asks_object + asks_folder,
                              .asks_folder = asks_folder,
                              .paging = {.path = query->path, .max_keys = 1, .done = folder_done},
                              .object.hooks = &hooks,
                              .method = s3_of(ufs)->skips_head ? BY_FIRST_BYTE : BY_HEAD};
    if (asks_folder)
        s3_paging_start(&lookup->paging, ufs, "");
    if (asks_object)
        ufs_http_start(ufs, &lookup->object);
}

void s3_stat(struct ufs *ufs, struct query *query)
{
    look_up(ufs, query, true);
}

void s3_stat_file(struct ufs *ufs, struct query *query)
{
    look_up(ufs, query, false);
}
