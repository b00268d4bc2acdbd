/*
 * A web folder as an under-store. Its index page gives the names. An HTML page gives no versions,
 * so its files are surveyed; nginx's JSON index needs no more.
 */
#include "ufs/web.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "ufs/await.h"
#include "ufs/ranged_get.h"
#include "ufs/survey.h"
#include "ufs/url.h"
#include "ufs/web_index.h"

/* Fetches a folder's index page. */
struct indexing {
    struct http_exchange exchange;
    struct ufs *ufs;
    const char *folder;
    struct web_index index;
};

struct list {
    struct indexing indexing;
    struct query *query;
};

static int prepare_index(struct http_exchange *exchange, struct http_request *request)
{
    const struct indexing *indexing = CONTAINER_OF(exchange, struct indexing, exchange);

    web_address(indexing->ufs, indexing->folder, true, request);
    return 0;
}

/* A page for signing in has no folder's URL, or else no files and a query that leads back. */
static bool is_detour(const struct http_reply *reply, const struct web_index *index)
{
    char name[NAME_LENGTH_MAX + 1];
    bool is_folder = url_last_name(reply->url, name) || text_starts_with(name, "index.");

    return reply->redirected && (!is_folder || (index->count == 0 && strchr(reply->url, '?')));
}

static int conclude_index(struct http_exchange *exchange)
{
    struct indexing *indexing = CONTAINER_OF(exchange, struct indexing, exchange);

    if (exchange->reply.status != 200)
        return web_refusal(indexing->ufs, exchange);
    int rc = web_index_parse(&exchange->reply, &indexing->index, &exchange->error);
    return rc == 0 && is_detour(&exchange->reply, &indexing->index) ? web_refuse_detour(exchange)
                                                                    : rc;
}

static void list_items(const struct indexing *indexing, struct query *query)
{
    struct ufs *ufs = indexing->ufs;
    const struct web_index *index = &indexing->index;
    struct survey *survey = survey_create(ufs, query);
    char version[VERSION_LENGTH_MAX + 1];

    for (const struct web_item *item = index->items; item < index->items + index->count; item++) {
        struct entry entry = ufs_directory_entry(item->name);

        if (!item->is_directory &&
            (item->size == HTTP_UNKNOWN ||
             web_is_unsettled(item->modified_s, &indexing->exchange.reply))) {
            survey_add(survey, item->name, item->clue);
            continue;
        }
        if (!item->is_directory) {
            web_version_from_date(version, item->modified_s, (uint64_t)item->size);
            entry = ufs_file_entry(item->name, version, (uint64_t)item->size, item->modified_s);
        }
        ufs_list_add(ufs, query, &entry);
    }
    survey_run(survey, ufs, query);
}

static void list_done(struct http_exchange *exchange)
{
    struct list *list = CONTAINER_OF(exchange, struct list, indexing.exchange);

    if (exchange->error.code < 0)
        ufs_query_done(list->indexing.ufs, list->query, &exchange->error);
    else
        list_items(&list->indexing, list->query);
    web_index_free(&list->indexing.index);
    free(list);
}

static void web_list(struct ufs *ufs, struct query *query)
{
    static const struct http_hooks hooks = {
        .prepare = prepare_index, .conclude = conclude_index, .done = list_done};
    struct list *list = malloc(sizeof *list);

    if (!list) {
        error_no_memory(&query->error);
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    *list = (struct list){{.exchange.hooks = &hooks, .ufs = ufs, .folder = query->path}, query};
    ufs_http_start(ufs, &list->indexing.exchange);
}

static int address_file(const struct ufs *ufs, const struct file_ref *file,
                        struct http_exchange *exchange, struct http_request *request)
{
    web_address(ufs, file->path, false, request);
    return 0;
}

/* There is no If-Match, because a version need not be an ETag. Each reply is checked instead. */
static void web_read(struct ufs *ufs, struct ufs_read *read)
{
    static const struct get_dialect dialect = {
        .address = address_file, .check_version = web_check_version, .refusal = web_refusal};

    ranged_get(ufs, &dialect, read);
}

static int web_probe(struct ufs *ufs, struct error *err)
{
    static const struct http_hooks hooks = {.prepare = prepare_index, .conclude = conclude_index};
    struct indexing indexing = {.exchange = {.hooks = &hooks, .impatient = true},
                                .ufs = ufs,
                                .folder = ufs->source->prefix};
    struct http_exchange *exchange = &indexing.exchange;

    int rc = ufs_await_exchange(ufs, ufs_http_start, exchange, err);
    if (rc == 0 && indexing.index.count == 0)
        log_warn("the index page of %s/%s links to nothing in that folder, so it lists as empty",
                 ufs->source->store, ufs->source->prefix);
    web_of(ufs)->versions_by_date = indexing.index.is_json;
    web_index_free(&indexing.index);
    if (rc == 0)
        return 0;
    if (rc == -ENOENT)
        return error_wrap(err, "there is no such folder; check the URL, or give a --manifest");
    if (exchange->reply.status == 403)
        return error_wrap(err, "the server shows no index page here; turn on its directory index, "
                               "or give credentials or a --manifest");
    if (exchange->reply.status == 0)
        return error_wrap(err,
                          "the server does not answer; check the URL, the network and its load");
    return rc;
}

const struct ufs_ops web_ops = {
    .state_size = sizeof(struct web),
    .open = web_access_open,
    .probe = web_probe,
    .reload = web_access_open,
    .close = web_access_close,
    .stat = web_stat,
    .stat_file = web_stat_file,
    .list = web_list,
    .read = web_read,
};
