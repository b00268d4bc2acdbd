/*
 * S3 as an under-store. A directory is any prefix with a key under it, with or without a marker
 * object, and a file's version is its ETag.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ufs/ranged_get.h"
#include "ufs/s3_bucket.h"
#include "ufs/s3_page.h"

#define PAGE_KEYS 1000
#define KEY_LENGTH_MAX 1024

struct s3 {
    struct ufs ufs;
    struct s3_bucket bucket;
};

/* Fetches the next page of a folder that has anything on it, or else its last. */
struct paging {
    struct http_exchange exchange;
    const struct s3 *s3;
    const char *folder;
    const char *token;
    unsigned max_keys;
    struct s3_page page;
};

struct list {
    struct paging paging;
    struct query *query;
};

/* A name can be a directory, an object or both, so a stat asks both questions at once. */
struct lookup {
    struct paging paging;
    struct http_exchange head;
    _Atomic unsigned unanswered;
    struct query *query;
};

struct probe {
    struct paging paging;
    struct latch answered;
};

static const struct s3_bucket *bucket_of(const struct ufs *ufs)
{
    return &((const struct s3 *)ufs)->bucket;
}

static int prepare_page(struct http_exchange *exchange, struct http_request *request)
{
    const struct paging *paging = CONTAINER_OF(exchange, struct paging, exchange);

    s3_request_page(&paging->s3->bucket, paging->folder, paging->token, paging->max_keys, request);
    return 0;
}

static int conclude_page(struct http_exchange *exchange)
{
    struct paging *paging = CONTAINER_OF(exchange, struct paging, exchange);
    const struct http_reply *reply = &exchange->reply;
    struct error *err = &exchange->error;
    struct s3_page page;

    if (reply->status != 200) {
        /* S3 says "no such folder" with an empty page, so this is never -ENOENT. */
        int rc = s3_refusal(&paging->s3->bucket, reply, err);
        return rc == -ENOENT ? error_set(err, -EIO, "HTTP 404 for a listing; check --endpoint")
                             : rc;
    }
    int rc = s3_page_parse(reply->body.data, reply->body.size, &page, err);
    if (rc < 0)
        return rc;
    bool is_stuck = page.next_token && strcmp(page.next_token, paging->token) == 0;
    s3_page_free(&paging->page);
    paging->page = page;
    paging->token = page.next_token;
    if (is_stuck)
        return error_set(err, -EIO, "the store gives the same page of the listing again and again");
    return page.count == 0 && page.next_token ? HTTP_NEXT : 0;
}

static void start_paging(struct paging *paging, const struct http_hooks *hooks, struct ufs *ufs,
                         const char *folder, const char *token, unsigned max_keys)
{
    paging->exchange.hooks = hooks;
    paging->s3 = (const struct s3 *)ufs;
    paging->folder = folder;
    paging->token = token;
    paging->max_keys = max_keys;
    ufs_http_start(ufs, &paging->exchange);
}

static int list_item(const struct ufs *ufs, struct query *query, struct s3_item *item)
{
    size_t folder_length = strlen(query->path);
    char version[sizeof((struct http_reply *)NULL)->etag];
    char *name = item->key;

    if (folder_length > 0) {
        if (!text_starts_with(name, query->path) || name[folder_length] != '/') {
            ufs_list_hide(ufs, query, name, "it is not under this prefix");
            return 0;
        }
        name += folder_length + 1;
        if (*name == '\0') /* the folder's own marker */
            return 0;
    }
    char *slash = strchr(name, '/');
    struct entry entry;
    if (slash) {
        *slash = '\0';
        entry = ufs_directory_entry(name);
    } else if (item->size >= 0 && item->etag &&
               http_etag_strip(version, sizeof version, item->etag) && *version) {
        entry = ufs_file_entry(name, version, (uint64_t)item->size, item->modified_s);
    } else {
        return error_set(&query->error, -EIO, "the listing gives no size or ETag for %s", name);
    }
    ufs_list_add(ufs, query, &entry);
    return 0;
}

static void list_done(struct http_exchange *exchange)
{
    struct list *list = CONTAINER_OF(exchange, struct list, paging.exchange);
    const struct ufs *ufs = &list->paging.s3->ufs;
    struct s3_page *page = &list->paging.page;
    struct query *query = list->query;
    int rc = exchange->error.code;

    if (rc == 0 && page->count == 0 && *query->path && !*query->cursor)
        rc = error_set(&query->error, -ENOENT, "there is no such folder");
    for (size_t i = 0; rc == 0 && i < page->count; i++)
        rc = list_item(ufs, query, &page->items[i]);
    if (rc == 0) {
        query->next_cursor = page->next_token;
        page->next_token = NULL;
    }
    ufs_query_done(ufs, query, &exchange->error);
    s3_page_free(page);
    free(list);
}

static void s3_list(struct ufs *ufs, struct query *query)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_page, .conclude = conclude_page, .done = list_done};
    struct list *list = calloc(1, sizeof *list);

    if (!list) {
        error_no_memory(&query->error);
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    list->query = query;
    start_paging(&list->paging, &hooks, ufs, query->path, query->cursor, PAGE_KEYS);
}

static int prepare_head(struct http_exchange *exchange, struct http_request *request)
{
    const struct lookup *lookup = CONTAINER_OF(exchange, struct lookup, head);

    request->head_only = true;
    s3_request_object(&lookup->paging.s3->bucket, lookup->query->path, request);
    return 0;
}

static int conclude_head(struct http_exchange *exchange)
{
    const struct lookup *lookup = CONTAINER_OF(exchange, struct lookup, head);
    const struct http_reply *reply = &exchange->reply;

    if (reply->status != 200)
        return s3_refusal(&lookup->paging.s3->bucket, reply, &exchange->error);
    if (reply->content_length == HTTP_UNKNOWN || !*reply->etag)
        return error_set(&exchange->error, -EIO, "the store gives no size or ETag for it");
    return 0;
}

static void lookup_answered(struct lookup *lookup)
{
    if (--lookup->unanswered > 0)
        return;

    const struct http_reply *reply = &lookup->head.reply;
    const struct error *outcome = &lookup->paging.exchange.error;
    struct query *query = lookup->query;
    struct entry entry = ufs_directory_entry(path_name(query->path));

    if (outcome->code == 0 && lookup->paging.page.count == 0 && *query->path) {
        outcome = &lookup->head.error;
        entry = ufs_file_entry(entry.name, reply->etag, (uint64_t)reply->content_length,
                               reply->modified_s);
    }
    if (outcome->code == 0)
        entry_put(&query->entries, &entry);
    ufs_query_done(&lookup->paging.s3->ufs, query, outcome);
    s3_page_free(&lookup->paging.page);
    free(lookup);
}

static void lookup_page_done(struct http_exchange *exchange)
{
    lookup_answered(CONTAINER_OF(exchange, struct lookup, paging.exchange));
}

static void lookup_head_done(struct http_exchange *exchange)
{
    lookup_answered(CONTAINER_OF(exchange, struct lookup, head));
}

static void s3_stat(struct ufs *ufs, struct query *query)
{
    static const struct http_hooks page_hooks = {
        .prepare = prepare_page, .conclude = conclude_page, .done = lookup_page_done};
    static const struct http_hooks head_hooks = {
        .prepare = prepare_head, .conclude = conclude_head, .done = lookup_head_done};
    bool may_be_object = *query->path;
    struct lookup *lookup = NULL;

    if (strlen(query->path) > KEY_LENGTH_MAX) /* S3 would answer 400 */
        error_set(&query->error, -ENOENT, "no key is that long");
    else if (!(lookup = calloc(1, sizeof *lookup)))
        error_no_memory(&query->error);
    if (!lookup) {
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    lookup->query = query;
    lookup->head.hooks = &head_hooks;
    lookup->unanswered = may_be_object ? 2 : 1;
    start_paging(&lookup->paging, &page_hooks, ufs, query->path, "", 1);
    if (may_be_object)
        ufs_http_start(ufs, &lookup->head);
}

static int address_object(const struct ufs *ufs, const struct file_ref *file,
                          struct http_exchange *exchange, struct http_request *request)
{
    s3_request_object(bucket_of(ufs), file->path, request);
    return 0;
}

/* Not every store honours If-Match. */
static int check_etag(const struct http_reply *reply, const struct file_ref *file,
                      struct error *err)
{
    if (!*reply->etag)
        return error_set(err, -EIO, "the reply has no ETag, so its version is unknown");
    if (strcmp(reply->etag, file->version) != 0)
        return error_set(err, -ESTALE, "it has changed: its ETag was %s and is %s", file->version,
                         reply->etag);
    return 0;
}

static int word_refusal(const struct ufs *ufs, struct http_exchange *exchange)
{
    return s3_refusal(bucket_of(ufs), &exchange->reply, &exchange->error);
}

static void s3_read(struct ufs *ufs, struct ufs_read *read)
{
    static const struct get_dialect dialect = {.sends_if_match = true,
                                               .address = address_object,
                                               .check_version = check_etag,
                                               .refusal = word_refusal};

    ranged_get(ufs, &dialect, read);
}

static void probe_done(struct http_exchange *exchange)
{
    latch_open(&CONTAINER_OF(exchange, struct probe, paging.exchange)->answered);
}

static int s3_open(struct ufs *ufs, struct error *err)
{
    return s3_bucket_init(&((struct s3 *)ufs)->bucket, ufs->source, err);
}

static int s3_probe(struct ufs *ufs, struct error *err)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_page, .conclude = conclude_page, .done = probe_done};
    struct probe probe = {.paging.exchange.impatient = true, .answered = LATCH_INIT};
    const struct http_exchange *exchange = &probe.paging.exchange;
    const char *prefix = ufs->source->prefix;

    start_paging(&probe.paging, &hooks, ufs, prefix, "", 1);
    latch_wait(&probe.answered);
    bool is_empty = probe.paging.page.count == 0;
    s3_page_free(&probe.paging.page);

    if (exchange->error.code < 0) {
        *err = exchange->error;
        if (exchange->reply.status == 0)
            error_wrap(err, "%s does not answer; check --endpoint and the network",
                       bucket_of(ufs)->url);
        return err->code;
    }
    if (is_empty && *prefix)
        return error_set(err, -ENOENT, "no key begins with \"%s/\"; name a folder that exists",
                         prefix);
    return 0;
}

static void s3_close(struct ufs *ufs)
{
    s3_bucket_free(&((struct s3 *)ufs)->bucket);
}

const struct ufs_ops s3_ops = {
    .state_size = sizeof(struct s3),
    .open = s3_open,
    .probe = s3_probe,
    .close = s3_close,
    .stat = s3_stat,
    .stat_file = s3_stat,
    .list = s3_list,
    .read = s3_read,
};
