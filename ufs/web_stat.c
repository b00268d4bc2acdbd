/*
 * Finds out what a path is. A HEAD request usually tells. Where it is refused or gives no size, a
 * GET of the first byte does; and where that gives none either, the bytes of the whole file are
 * counted.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ufs/url.h"
#include "ufs/web.h"

#define COUNTING_MS_MAX 60000
#define HURRIED_COUNTING_MS_MAX 2000

enum method { BY_HEAD, BY_FIRST_BYTE, BY_WHOLE_FILE };

struct inquiry {
    struct http_exchange exchange;
    struct ufs *ufs;
    struct query *query;
    enum method method;
    bool head_was_refused;
    bool has_waited; /* for the file's second to end */
    bool with_slash;
    bool may_need_slash; /* some servers know a folder only by its URL with a slash */
    int64_t asked_ms;
    uint64_t counted;
};

static struct inquiry *inquiry_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct inquiry, exchange);
}

/* This is how nginx spells an ETag. */
void web_version_from_date(char out[VERSION_LENGTH_MAX + 1], int64_t modified_s, uint64_t size)
{
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%" PRIx64 "-%" PRIx64, (uint64_t)modified_s, size);
}

/* A weak tag may stay the same as the bytes change, so the date goes with it. */
static void version_from_weak_tag(char out[VERSION_LENGTH_MAX + 1], const struct http_reply *reply)
{
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, "W/%s %" PRId64, reply->etag, reply->modified_s);
}

static void version_from_reply(const struct ufs *ufs, char out[VERSION_LENGTH_MAX + 1],
                               const struct http_reply *reply, uint64_t size)
{
    bool is_dated = reply->modified_s != HTTP_UNKNOWN;

    if (is_dated && (!*reply->etag || web_of(ufs)->versions_by_date))
        web_version_from_date(out, reply->modified_s, size);
    else if (is_dated && reply->etag_is_weak)
        version_from_weak_tag(out, reply);
    else if (*reply->etag && !reply->etag_is_weak)
        (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%s", reply->etag);
    else if (size == 0)
        (void)snprintf(out, VERSION_LENGTH_MAX + 1, "empty");
    else
        ufs_issue_version(ufs, out);
}

bool web_is_unsettled(int64_t modified_s, const struct http_reply *reply)
{
    /* nginx reads its clock now and then, so its date may lag behind a file's. */
    return modified_s > 0 && reply->date_s > 0 &&
           (modified_s == reply->date_s || modified_s == reply->date_s + 1);
}

/* Whether the version says no more than the time in seconds, while that second lasts. */
static bool may_be_reused(const char *version, const struct http_reply *reply, uint64_t size)
{
    char by_date[VERSION_LENGTH_MAX + 1];

    web_version_from_date(by_date, reply->modified_s, size);
    return size > 0 && web_is_unsettled(reply->modified_s, reply) &&
           (reply->etag_is_weak || strcmp(version, by_date) == 0);
}

/* Apache's tag is weak for a file's first second, so a weak version also fits its strong tag. */
int web_check_version(const struct http_reply *reply, const struct file_ref *file,
                      struct error *err)
{
    char by_weak_tag[VERSION_LENGTH_MAX + 1];
    char by_date[VERSION_LENGTH_MAX + 1];

    if (!*reply->etag && reply->modified_s == HTTP_UNKNOWN)
        return error_set(err, -EIO,
                         "the reply has neither ETag nor Last-Modified, though the file had");
    version_from_weak_tag(by_weak_tag, reply);
    web_version_from_date(by_date, reply->modified_s, file->size);
    if ((!reply->etag_is_weak && strcmp(file->version, reply->etag) == 0) ||
        strcmp(file->version, by_weak_tag) == 0 || strcmp(file->version, by_date) == 0)
        return 0;
    return error_set(err, -ESTALE, "it has changed: its version was %s and is %s", file->version,
                     *reply->etag ? reply->etag : by_date);
}

static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    struct inquiry *inquiry = inquiry_of(exchange);

    inquiry->asked_ms = clock_now_ms();
    inquiry->counted = 0;
    request->head_only = inquiry->method == BY_HEAD;
    if (inquiry->method == BY_FIRST_BYTE)
        http_add_header(request, "Range: bytes=0-0");
    web_address(inquiry->ufs, inquiry->query->path, inquiry->with_slash, request);
    return 0;
}

static bool must_count(const struct inquiry *inquiry)
{
    const struct http_reply *reply = &inquiry->exchange.reply;

    return inquiry->method != BY_HEAD && !inquiry->with_slash && reply->status == 200 &&
           reply->chunked && !reply->encoded;
}

static int receive(struct http_exchange *exchange, const void *bytes, size_t size)
{
    struct inquiry *inquiry = inquiry_of(exchange);
    int limit_ms = inquiry->query->is_hurried ? HURRIED_COUNTING_MS_MAX : COUNTING_MS_MAX;

    if (must_count(inquiry) && clock_now_ms() - inquiry->asked_ms > limit_ms)
        return error_set(
            &exchange->error, -EIO,
            "it has no length and has not ended in %d s; give its size in a --manifest",
            limit_ms / 1000);
    inquiry->counted += size;
    /* A reply of one byte is read to its end, which keeps the connection. */
    return must_count(inquiry) || inquiry->counted == 1 ? 0 : HTTP_ENOUGH;
}

/* Whether the server redirected `name` to "name/". */
static bool led_to_folder(const char *url, const char *name)
{
    char last[NAME_LENGTH_MAX + 1];

    return url_last_name(url, last) && strcmp(last, name) == 0;
}

/* Whether what is not named as a web page was redirected to one of another name. */
static bool is_detour(const struct inquiry *inquiry)
{
    const struct http_reply *reply = &inquiry->exchange.reply;
    const char *name = path_name(inquiry->query->path);
    char last[NAME_LENGTH_MAX + 1];

    url_last_name(reply->url, last);
    return reply->redirected && strcasestr(reply->content_type, "html") &&
           !strcasestr(name, ".htm") && strcmp(last, name) != 0;
}

/* A folder without an index page is forbidden, but it is there. */
static bool is_folder(const struct inquiry *inquiry)
{
    const struct http_reply *reply = &inquiry->exchange.reply;
    bool is_served = reply->status == 200 || reply->status == 206;

    return inquiry->with_slash ? is_served
                               : (is_served || reply->status == 403) &&
                                     led_to_folder(reply->url, path_name(inquiry->query->path));
}

static int64_t size_of(const struct inquiry *inquiry)
{
    const struct http_reply *reply = &inquiry->exchange.reply;

    if (reply->status == 416) /* it has no first byte */
        return reply->range_total <= 0 ? 0 : HTTP_UNKNOWN;
    if (reply->status == 206 || reply->range_first == 0)
        return reply->range_total;
    return must_count(inquiry) ? (int64_t)inquiry->counted : reply->content_length;
}

static int wait_for_next_second(struct inquiry *inquiry)
{
    inquiry->has_waited = true;
    inquiry->exchange.reply.retry_after_s = 1;
    return error_set(&inquiry->exchange.error, -EAGAIN, "it has only just been written");
}

static bool may_refuse_head(const struct inquiry *inquiry, long status)
{
    return status == 400 || status == 403 || status == 405 || status == 501 ||
           (status == 404 && !web_of(inquiry->ufs)->knows_head);
}

static int conclude_file(struct inquiry *inquiry)
{
    const struct http_reply *reply = &inquiry->exchange.reply;
    struct query *query = inquiry->query;
    char version[VERSION_LENGTH_MAX + 1];
    int64_t size = size_of(inquiry);

    if (is_detour(inquiry))
        return web_refuse_detour(&inquiry->exchange);
    /* Some give the length of the body that they omit. */
    if (size == 0 && inquiry->method == BY_HEAD)
        size = HTTP_UNKNOWN;
    if (size == HTTP_UNKNOWN && inquiry->method != BY_WHOLE_FILE &&
        (inquiry->method == BY_HEAD || reply->status != 200)) {
        inquiry->method++;
        return HTTP_NEXT;
    }
    if (reply->transformed || (size == HTTP_UNKNOWN && reply->encoded))
        return error_set(
            &inquiry->exchange.error, -EIO,
            "the server or a proxy compressed or transformed the file, though asked not to");
    if (size == HTTP_UNKNOWN) /* a body that only ends with its connection may have been cut */
        return error_set(&inquiry->exchange.error, -EIO,
                         "the server does not give the file's size; give it in a --manifest");
    version_from_reply(inquiry->ufs, version, reply, (uint64_t)size);
    if (may_be_reused(version, reply, (uint64_t)size)) {
        if (!inquiry->has_waited)
            return wait_for_next_second(inquiry);
        ufs_issue_version(inquiry->ufs, version);
    }
    if (inquiry->method == BY_HEAD)
        web_of(inquiry->ufs)->knows_head = true;
    if (must_count(inquiry))
        memo_put(&inquiry->ufs->memo, memo_key(MEMO_MEASURED, query->path, version), "", 1);
    if (inquiry->head_was_refused)
        web_of(inquiry->ufs)->skips_head = true;
    struct entry entry =
        ufs_file_entry(path_name(query->path), version, (uint64_t)size, reply->modified_s);
    entry_put(&query->entries, &entry);
    return 0;
}

static int conclude(struct http_exchange *exchange)
{
    struct inquiry *inquiry = inquiry_of(exchange);
    long status = exchange->reply.status;

    if (is_folder(inquiry)) {
        struct entry entry = ufs_directory_entry(path_name(inquiry->query->path));
        entry_put(&inquiry->query->entries, &entry);
        return 0;
    }
    if (status == 200 || (inquiry->method == BY_FIRST_BYTE && (status == 206 || status == 416)))
        return conclude_file(inquiry);
    if (inquiry->method == BY_HEAD && may_refuse_head(inquiry, status)) {
        inquiry->method = BY_FIRST_BYTE;
        inquiry->head_was_refused = true;
        return HTTP_NEXT;
    }
    if (status == 404 && inquiry->may_need_slash && !inquiry->with_slash) {
        inquiry->with_slash = true;
        return HTTP_NEXT;
    }
    return web_refusal(inquiry->ufs, exchange);
}

static void done(struct http_exchange *exchange)
{
    struct inquiry *inquiry = inquiry_of(exchange);

    ufs_query_done(inquiry->ufs, inquiry->query, &exchange->error);
    free(inquiry);
}

static void inquire(struct ufs *ufs, struct query *query, bool may_need_slash)
{
    static const struct http_hooks hooks = {
        .prepare = prepare, .receive = receive, .conclude = conclude, .done = done};
    struct inquiry *inquiry = malloc(sizeof *inquiry);

    if (!inquiry) {
        error_no_memory(&query->error);
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    *inquiry = (struct inquiry){.exchange.hooks = &hooks,
                                .ufs = ufs,
                                .query = query,
                                .method = web_of(ufs)->skips_head ? BY_FIRST_BYTE : BY_HEAD,
                                .with_slash = strcmp(query->path, ufs->source->prefix) == 0,
                                .may_need_slash = may_need_slash};
    ufs_http_start(ufs, &inquiry->exchange);
}

void web_stat(struct ufs *ufs, struct query *query)
{
    inquire(ufs, query, true);
}

void web_stat_file(struct ufs *ufs, struct query *query)
{
    inquire(ufs, query, false);
}
