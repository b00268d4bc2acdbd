/*
 * Walks a listing by ListObjectsV2's tokens, or by version 1's markers where a store ignores or
 * refuses those. A cursor is "KIND PAGES LANDMARK PLACE". It carries a landmark, which moves on
 * each time that the number of pages doubles, so a circle of any length is found (Brent's method).
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "ufs/await.h"
#include "ufs/s3.h"
#include "ufs/url.h"

/* Each may stand for a thousand deleted keys. */
#define EMPTY_PAGES_MAX 10000U

static struct paging *paging_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct paging, exchange);
}

static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    const struct paging *paging = paging_of(exchange);
    struct s3 *s3 = paging->walk.s3;
    const char *place = paging->walk.place;
    struct writer query = {0};
    char max_keys[16];

    (void)snprintf(max_keys, sizeof max_keys, "%u", paging->max_keys);
    if (*place && !paging->walk.by_marker)
        url_put_parameter(&query, "continuation-token", place);
    if (!paging->is_deep)
        url_put_parameter(&query, "delimiter", "/");
    if (s3->ufs.source->settings.list_encoding != LIST_ENCODING_NONE)
        url_put_parameter(&query, "encoding-type", "url");
    if (!paging->walk.by_marker)
        url_put_parameter(&query, "list-type", "2");
    else if (*place)
        url_put_parameter(&query, "marker", place);
    url_put_parameter(&query, "max-keys", max_keys);
    url_put_parameter(&query, "prefix", paging->path);
    url_put(&query, *paging->path && !paging->by_name ? "%2F" : "");
    put_u8(&query, '\0');

    int rc = query.failed
                 ? error_no_memory(&exchange->error)
                 : s3_bucket_prepare(&s3->bucket, "", (char *)query.data, exchange, request);
    writer_free(&query);
    return rc;
}

static int conclude_refusal(struct paging *paging)
{
    struct http_exchange *exchange = &paging->exchange;
    long status = exchange->reply.status;

    int rc = s3_refusal(&paging->walk.s3->bucket, exchange);
    if (rc == -EIO && s3_refusal_may_be_of_query(&exchange->reply) && !paging->walk.by_marker &&
        !*paging->walk.place) {
        paging->walk.by_marker = paging->walk.was_refused = true;
        return HTTP_NEXT;
    }
    /* S3 says "no such folder" with an empty page. */
    if (rc == -ENOENT && status != 400)
        return error_set(&exchange->error, -EIO, "HTTP %ld for a listing; check --endpoint",
                         status);
    return rc;
}

/* Takes the page. False if it leads to where the walk has been. */
static bool advance(struct paging *paging, const struct s3_page *page)
{
    bool is_stuck = page->next && strcmp(page->next, paging->walk.place) == 0;

    s3_page_free(&paging->page);
    paging->page = *page;
    paging->walk.place = page->next;
    paging->walk.by_marker = page->next_is_marker;
    if (!page->next)
        return true;

    uint64_t hash = XXH3_64bits(page->next, strlen(page->next));
    is_stuck |= hash == paging->walk.landmark;
    if (__builtin_popcountll(++paging->walk.pages) == 1)
        paging->walk.landmark = hash;
    return !is_stuck;
}

/* A cache in front of a store may drop the query, and so list the top whatever it is asked. */
static bool is_of_other_prefix(const struct paging *paging)
{
    const struct s3_page *page = &paging->page;
    size_t length = strlen(paging->path);

    for (size_t i = 0; i < page->count; i++) {
        const char *key = page->items[i].key;
        if (page->items[i].is_garbled || (text_starts_with(key, paging->path) &&
                                          (length == 0 || paging->by_name || key[length] == '/')))
            return false;
    }
    return page->count > 0;
}

static int conclude(struct http_exchange *exchange)
{
    struct paging *paging = paging_of(exchange);
    const struct http_reply *reply = &exchange->reply;
    struct s3 *s3 = paging->walk.s3;
    struct error *err = &exchange->error;
    struct s3_page page;

    if (reply->status != 200)
        return conclude_refusal(paging);
    int rc = s3_page_parse(reply->body.data, reply->body.size,
                           s3->ufs.source->settings.list_encoding, &page, err);
    if (rc < 0)
        return rc;
    if (paging->walk.was_refused)
        s3->lists_by_marker = true;
    if (!advance(paging, &page))
        return error_set(err, -EIO,
                         "the store gives the same pages of the listing again and again");
    if (is_of_other_prefix(paging))
        return error_set(
            err, -EIO,
            "the store lists keys of another prefix; check --endpoint and --list-encoding");
    if (page.count > 0 || !page.next)
        return 0;
    if (++paging->walk.empty_pages == EMPTY_PAGES_MAX)
        return error_set(err, -EIO, "the listing has %u empty pages in a row", EMPTY_PAGES_MAX);
    return HTTP_NEXT;
}

static void done(struct http_exchange *exchange)
{
    paging_of(exchange)->done(paging_of(exchange));
}

char *s3_paging_cursor(const struct paging *paging)
{
    char *cursor;

    int length =
        asprintf(&cursor, "%c %" PRIx64 " %" PRIx64 " %s", paging->walk.by_marker ? 'M' : 'T',
                 paging->walk.pages, paging->walk.landmark, paging->walk.place);
    return length < 0 ? NULL : cursor;
}

static void set_out(struct paging *paging, struct ufs *ufs, const char *cursor)
{
    static const struct http_hooks hooks = {.prepare = prepare, .conclude = conclude, .done = done};

    paging->exchange.hooks = &hooks;
    paging->walk = (typeof(paging->walk)){
        .s3 = s3_of(ufs), .place = "", .by_marker = s3_of(ufs)->lists_by_marker};
    if (*cursor) {
        char *rest;
        paging->walk.by_marker = *cursor == 'M';
        paging->walk.pages = strtoull(cursor + 1, &rest, 16);
        paging->walk.landmark = strtoull(rest, &rest, 16);
        paging->walk.place = rest + (*rest == ' ');
    }
}

void s3_paging_start(struct paging *paging, struct ufs *ufs, const char *cursor)
{
    set_out(paging, ufs, cursor);
    ufs_http_start(ufs, &paging->exchange);
}

int s3_paging_fetch(struct paging *paging, struct ufs *ufs, const char *cursor, struct error *err)
{
    set_out(paging, ufs, cursor);
    return ufs_await_exchange(ufs, ufs_http_start, &paging->exchange, err);
}

int s3_paging_visit(const struct paging *wanted, struct ufs *ufs, s3_page_visitor *visit, void *arg,
                    struct error *err)
{
    char *cursor = NULL;
    int rc;

    do {
        struct paging paging = *wanted;

        rc = s3_paging_fetch(&paging, ufs, cursor ?: "", err);
        if (rc == 0)
            rc = visit(arg, &paging.page, err);
        free(cursor);
        cursor = NULL;
        if (rc == 0 && paging.page.next && !(cursor = s3_paging_cursor(&paging)))
            rc = error_no_memory(err);
        s3_page_free(&paging.page);
    } while (cursor);
    return MIN(rc, 0);
}
