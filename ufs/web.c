/*
 * A web folder as an under-store. Its index page gives the names. Sizes on an HTML page are
 * rounded, so each file there costs a HEAD request; nginx's JSON index needs none.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "ufs/ranged_get.h"
#include "ufs/url.h"
#include "ufs/web_index.h"

#define HEADS_PER_LIST 128U

/* Finds out what one path is. */
struct head {
    struct http_exchange exchange;
    struct ufs *ufs;
    void *owner;
    char path[PATH_LENGTH_MAX + 1];
    bool with_slash;
    bool may_need_slash; /* some servers know a folder only by its URL with a slash */
    struct entry entry;
    char version[VERSION_LENGTH_MAX + 1];
};

/* Fetches a folder's index page. */
struct indexing {
    struct http_exchange exchange;
    struct ufs *ufs;
    const char *folder;
    struct web_index index;
};

struct list {
    struct indexing indexing;
    struct head *heads;
    _Atomic unsigned holds; /* one for each request under way */

    pthread_mutex_t lock; /* over the rest, and the query's answer */
    struct query *query;
    size_t next_item;
};

struct probe {
    struct indexing indexing;
    struct latch answered;
};

static void address(const struct ufs *ufs, const char *path, bool with_slash,
                    struct http_request *request)
{
    request->follow_redirects = true;
    url_put(&request->url, ufs->source->store);
    url_put(&request->url, "/");
    url_put_encoded(&request->url, path, "/");
    url_put(&request->url, with_slash && *path ? "/" : "");
}

/* This is how nginx spells an ETag, so its JSON index and its replies give the same version. */
static void version_from_date(char out[VERSION_LENGTH_MAX + 1], int64_t modified_s, uint64_t size)
{
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%" PRIx64 "-%" PRIx64, (uint64_t)modified_s, size);
}

static int version_from_reply(char out[VERSION_LENGTH_MAX + 1], const struct http_reply *reply,
                              uint64_t size, struct error *err)
{
    if (*reply->etag && reply->etag_is_weak) /* it may stay the same as the bytes change */
        (void)snprintf(out, VERSION_LENGTH_MAX + 1, "W/%s %" PRId64, reply->etag,
                       reply->modified_s);
    else if (*reply->etag)
        (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%s", reply->etag);
    else if (reply->modified_s != HTTP_UNKNOWN)
        version_from_date(out, reply->modified_s, size);
    else
        return error_set(err, -EIO,
                         "the server gives neither ETag nor Last-Modified, so a change to the file "
                         "could not be noticed");
    return 0;
}

static int prepare_head(struct http_exchange *exchange, struct http_request *request)
{
    const struct head *head = CONTAINER_OF(exchange, struct head, exchange);

    request->head_only = true;
    address(head->ufs, head->path, head->with_slash, request);
    return 0;
}

/* Whether the server redirected `name` to "name/". */
static bool led_to_folder(const char *url, const char *name)
{
    char last[3 * NAME_LENGTH_MAX + 1];
    size_t end = strcspn(url, "?#");

    if (end == 0 || url[--end] != '/')
        return false;
    const char *slash = memrchr(url, '/', end);
    if (!slash)
        return false;
    (void)snprintf(last, sizeof last, "%.*s", (int)(url + end - slash - 1), slash + 1);
    return url_decode(last, false) && strcmp(last, name) == 0;
}

static int conclude_head(struct http_exchange *exchange)
{
    struct head *head = CONTAINER_OF(exchange, struct head, exchange);
    const struct http_reply *reply = &exchange->reply;
    const char *name = path_name(head->path);

    /* A folder without an index page is forbidden, but it is there. */
    if (head->with_slash
            ? reply->status == 200
            : (reply->status == 200 || reply->status == 403) && led_to_folder(reply->url, name)) {
        head->entry = ufs_directory_entry(name);
        return 0;
    }
    if (reply->status == 404 && head->may_need_slash && !head->with_slash) {
        head->with_slash = true;
        return HTTP_NEXT;
    }
    if (reply->status != 200)
        return http_reply_refusal(reply, &exchange->error);
    if (reply->content_length == HTTP_UNKNOWN)
        return error_set(&exchange->error, -EIO, "the server does not give the file's size");
    uint64_t size = (uint64_t)reply->content_length;
    head->entry = ufs_file_entry(name, head->version, size, reply->modified_s);
    return version_from_reply(head->version, reply, size, &exchange->error);
}

static void stat_done(struct http_exchange *exchange)
{
    struct head *head = CONTAINER_OF(exchange, struct head, exchange);
    struct query *query = head->owner;

    if (exchange->error.code == 0)
        entry_put(&query->entries, &head->entry);
    ufs_query_done(head->ufs, query, &exchange->error);
    free(head);
}

static void web_stat(struct ufs *ufs, struct query *query)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_head, .conclude = conclude_head, .done = stat_done};
    struct head *head = calloc(1, sizeof *head);

    if (!head) {
        error_no_memory(&query->error);
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    head->exchange.hooks = &hooks;
    head->ufs = ufs;
    head->owner = query;
    head->may_need_slash = true;
    head->with_slash = strcmp(query->path, ufs->source->prefix) == 0;
    (void)snprintf(head->path, sizeof head->path, "%s", query->path);
    http_start(ufs_http_pool(ufs), &head->exchange);
}

static int prepare_index(struct http_exchange *exchange, struct http_request *request)
{
    const struct indexing *indexing = CONTAINER_OF(exchange, struct indexing, exchange);

    address(indexing->ufs, indexing->folder, true, request);
    return 0;
}

static int conclude_index(struct http_exchange *exchange)
{
    struct indexing *indexing = CONTAINER_OF(exchange, struct indexing, exchange);

    if (exchange->reply.status != 200)
        return http_reply_refusal(&exchange->reply, &exchange->error);
    return web_index_parse(&exchange->reply, &indexing->index, &exchange->error);
}

static void let_go(struct list *list)
{
    if (--list->holds > 0)
        return;
    ufs_query_done(list->indexing.ufs, list->query, &list->indexing.exchange.error);
    web_index_free(&list->indexing.index);
    pthread_mutex_destroy(&list->lock);
    free(list->heads);
    free(list);
}

/* Lists the items that need no request, up to one that does, whose path it gives to `head`. */
static bool take_next_item(struct list *list, struct head *head)
{
    const struct web_index *index = &list->indexing.index;
    struct query *query = list->query;
    char version[VERSION_LENGTH_MAX + 1];

    while (query->error.code == 0 && list->next_item < index->count) {
        const struct web_item *item = &index->items[list->next_item++];
        struct entry entry = ufs_directory_entry(item->name);
        if (!item->is_directory && item->size != HTTP_UNKNOWN) {
            version_from_date(version, item->modified_s, (uint64_t)item->size);
            entry = ufs_file_entry(item->name, version, (uint64_t)item->size, item->modified_s);
        } else if (!item->is_directory && path_name_is_valid(item->name) &&
                   path_join(head->path, query->path, item->name) == 0) {
            return true;
        }
        ufs_list_add(list->indexing.ufs, query, &entry); /* which hides what has no valid path */
    }
    return false;
}

/* Sends `head` after the next file. False if there is none. */
static bool send_head(struct list *list, struct head *head)
{
    pthread_mutex_lock(&list->lock);
    bool has_work = take_next_item(list, head);
    pthread_mutex_unlock(&list->lock);
    if (has_work) {
        list->holds++;
        http_start(ufs_http_pool(head->ufs), &head->exchange);
    }
    return has_work;
}

static void list_head_done(struct http_exchange *exchange)
{
    struct head *head = CONTAINER_OF(exchange, struct head, exchange);
    struct list *list = head->owner;
    struct query *query = list->query;
    int code = exchange->error.code;

    pthread_mutex_lock(&list->lock);
    if (code == 0) {
        ufs_list_add(head->ufs, query, &head->entry);
    } else if (code == -ENOENT) { /* a dead link */
        ufs_list_hide(head->ufs, query, path_name(head->path), exchange->error.text);
    } else if (query->error.code == 0) { /* leaving it out would say that it does not exist */
        query->error = exchange->error;
        error_wrap(&query->error, "%s", path_name(head->path));
    }
    pthread_mutex_unlock(&list->lock);
    send_head(list, head);
    let_go(list);
}

static void list_index_done(struct http_exchange *exchange)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_head, .conclude = conclude_head, .done = list_head_done};
    struct list *list = CONTAINER_OF(exchange, struct list, indexing.exchange);
    unsigned count = (unsigned)MIN(list->indexing.index.count, HEADS_PER_LIST);

    list->heads = calloc(MAX(count, 1U), sizeof *list->heads);
    if (!list->heads)
        error_no_memory(&exchange->error);
    for (unsigned i = 0; list->heads && i < count; i++) {
        struct head *head = &list->heads[i];
        head->exchange.hooks = &hooks;
        head->ufs = list->indexing.ufs;
        head->owner = list;
        if (!send_head(list, head))
            break;
    }
    let_go(list);
}

static void web_list(struct ufs *ufs, struct query *query)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_index, .conclude = conclude_index, .done = list_index_done};
    struct list *list = calloc(1, sizeof *list);

    if (!list) {
        error_no_memory(&query->error);
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    list->indexing = (struct indexing){.exchange.hooks = &hooks, .ufs = ufs, .folder = query->path};
    list->query = query;
    list->holds = 1;
    pthread_mutex_init(&list->lock, NULL);
    http_start(ufs_http_pool(ufs), &list->indexing.exchange);
}

/* There is no If-Match, because a version need not be an ETag. Each reply is checked instead. */
static int address_file(const struct ufs *ufs, const struct file_ref *file,
                        struct http_request *request, struct error *err)
{
    address(ufs, file->path, false, request);
    return 0;
}

static int check_version(const struct http_reply *reply, const struct file_ref *file,
                         struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];
    char by_date[VERSION_LENGTH_MAX + 1];

    int rc = version_from_reply(version, reply, file->size, err);
    if (rc < 0)
        return rc;
    version_from_date(by_date, reply->modified_s, file->size); /* as a JSON index gave it */
    if (strcmp(file->version, version) != 0 && strcmp(file->version, by_date) != 0)
        return error_set(err, -ESTALE, "it has changed: its version was %s and is %s",
                         file->version, version);
    return 0;
}

static int word_refusal(const struct ufs *ufs, const struct http_reply *reply, struct error *err)
{
    return http_reply_refusal(reply, err);
}

static void web_read(struct ufs *ufs, struct ufs_read *read)
{
    static const struct get_dialect dialect = {
        .address = address_file, .check_version = check_version, .refusal = word_refusal};

    ranged_get(ufs, &dialect, read);
}

static void probe_done(struct http_exchange *exchange)
{
    latch_open(&CONTAINER_OF(exchange, struct probe, indexing.exchange)->answered);
}

static int web_open(struct ufs *ufs, struct error *err)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_index, .conclude = conclude_index, .done = probe_done};
    struct probe probe = {.indexing = {.exchange = {.hooks = &hooks, .impatient = true},
                                       .ufs = ufs,
                                       .folder = ufs->source->prefix},
                          .answered = LATCH_INIT};
    struct http_exchange *exchange = &probe.indexing.exchange;

    http_start(ufs_http_pool(ufs), exchange);
    latch_wait(&probe.answered);
    if (exchange->error.code == 0 && probe.indexing.index.count == 0)
        log_warn("the index page of %s/%s links to nothing in that folder, so it lists as empty",
                 ufs->source->store, ufs->source->prefix);
    web_index_free(&probe.indexing.index);
    if (exchange->error.code == 0)
        return 0;
    *err = exchange->error;
    if (err->code == -ENOENT)
        return error_wrap(err, "there is no such folder; check the URL");
    if (err->code == -EACCES)
        return error_wrap(err, "the server shows no index page here; turn on its directory index");
    if (exchange->reply.status == 0)
        return error_wrap(err,
                          "the server does not answer; check the URL, the network and its load");
    return err->code;
}

const struct ufs_ops web_ops = {
    .state_size = sizeof(struct ufs),
    .open = web_open,
    .stat = web_stat,
    .list = web_list,
    .read = web_read,
};
