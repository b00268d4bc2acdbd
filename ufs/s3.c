/*
 * S3 as an under-store. A directory is any prefix with a key under it, with or without a marker
 * object, and a file's version is its ETag.
 */
#include "ufs/s3.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ufs/change_backend.h"
#include "ufs/ranged_get.h"
#include "ufs/survey.h"

#define PAGE_KEYS 1000

struct list {
    struct paging paging;
    struct ufs *ufs;
    struct query *query;
};

static void list_item(const struct list *list, struct survey *survey, struct s3_item *item)
{
    struct query *query = list->query;
    size_t folder_length = strlen(query->path);
    char *name = item->key;

    if (item->is_garbled) {
        ufs_list_hide(list->ufs, query, name, "a file cannot have that name");
        return;
    }
    if (folder_length > 0) {
        if (!text_starts_with(name, query->path) || name[folder_length] != '/') {
            ufs_list_hide(list->ufs, query, name,
                          "it is not under this prefix; check --list-encoding");
            return;
        }
        name += folder_length + 1;
        if (*name == '\0') /* the folder's own marker */
            return;
    }
    char *slash = strchr(name, '/');
    struct entry entry;
    if (slash) {
        *slash = '\0';
        entry = ufs_directory_entry(name);
    } else if (item->size >= 0 && item->etag) {
        entry = ufs_file_entry(name, item->etag, (uint64_t)item->size, item->modified_s);
    } else {
        survey_add(survey, name, 0);
        return;
    }
    ufs_list_add(list->ufs, query, &entry);
}

static void list_done(struct paging *paging)
{
    struct list *list = CONTAINER_OF(paging, struct list, paging);
    struct error *outcome = &paging->exchange.error;
    struct s3_page *page = &paging->page;
    struct query *query = list->query;

    if (outcome->code == 0 && page->count == 0 && *query->path && !*query->cursor)
        error_set(outcome, -ENOENT, "there is no such folder");
    if (outcome->code == 0 && page->next && !(query->next_cursor = s3_paging_cursor(paging)))
        error_no_memory(outcome);
    if (outcome->code < 0) {
        ufs_query_done(list->ufs, query, outcome);
    } else {
        struct survey *survey = survey_create(list->ufs, query);
        for (size_t i = 0; i < page->count; i++)
            list_item(list, survey, &page->items[i]);
        survey_run(survey, list->ufs, query);
    }
    s3_page_free(page);
    free(list);
}

static void s3_list(struct ufs *ufs, struct query *query)
{
    struct list *list = malloc(sizeof *list);

    if (!list) {
        error_no_memory(&query->error);
        ufs_query_done(ufs, query, &query->error);
        return;
    }
    *list =
        (struct list){{.path = query->path, .max_keys = PAGE_KEYS, .done = list_done}, ufs, query};
    s3_paging_start(&list->paging, ufs, query->cursor);
}

static int address_object(const struct ufs *ufs, const struct file_ref *file,
                          struct http_exchange *exchange, struct http_request *request)
{
    return s3_bucket_prepare(&s3_of(ufs)->bucket, file->path, "", exchange, request);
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
    return s3_refusal(&s3_of(ufs)->bucket, exchange);
}

static void s3_read(struct ufs *ufs, struct ufs_read *read)
{
    static const struct get_dialect dialect = {.sends_if_match = true,
                                               .address = address_object,
                                               .check_version = check_etag,
                                               .refusal = word_refusal};

    ranged_get(ufs, &dialect, read);
}

static int s3_open(struct ufs *ufs, struct error *err)
{
    struct s3 *s3 = s3_of(ufs);

    int rc = s3_bucket_init(&s3->bucket, ufs->source, &ufs->site, err);
    s3->change_site.ca_bundle = ufs->site.ca_bundle;
    s3->change_site.proxy = ufs->site.proxy;
    s3->change_site.takes_changes = true;
    return rc;
}

static int s3_probe(struct ufs *ufs, struct error *err)
{
    const char *prefix = ufs->source->prefix;
    const char *endpoint = source_endpoint(ufs->source);
    struct paging paging = {.exchange.impatient = true, .path = prefix, .max_keys = 1};

    int rc = s3_paging_fetch(&paging, ufs, "", err);
    bool is_empty = paging.page.count == 0;
    s3_page_free(&paging.page);

    if (rc < 0 && paging.exchange.reply.status == 0)
        return error_wrap(err, "%s does not answer; check --endpoint and the network",
                          endpoint ? endpoint : "AWS");
    if (rc < 0)
        return rc;
    if (is_empty && *prefix)
        return error_set(err, -ENOENT, "no key begins with \"%s/\"; name a folder that exists%s",
                         prefix,
                         ufs->source->settings.rw ? ", or mount its parent and mkdir it" : "");
    return 0;
}

static void s3_close(struct ufs *ufs)
{
    s3_bucket_free(&s3_of(ufs)->bucket);
}

static int s3_reload(struct ufs *ufs, struct error *err)
{
    if (s3_of(ufs)->bucket.keeper)
        keeper_renew(s3_of(ufs)->bucket.keeper);
    return 0;
}

const struct ufs_ops s3_ops = {
    .state_size = sizeof(struct s3),
    .open = s3_open,
    .probe = s3_probe,
    .reload = s3_reload,
    .close = s3_close,
    .stat = s3_stat,
    .stat_file = s3_stat_file,
    .list = s3_list,
    .read = s3_read,
    .change = &s3_change_ops,
};
