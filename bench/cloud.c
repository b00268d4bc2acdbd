#include "bench/cloud.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/thread.h"
#include "bench/interrupt.h"
#include "cli/progress.h"

#define LISTINGS_AT_ONCE 32

struct listing {
    struct query query;
    struct latch answered;
    char *cursor;
};

/* Folders are counted in the order of their finding, so that every run takes the same files. */
struct search {
    struct cloud *cloud;
    uint32_t source;
    uint64_t limit_bytes;
    struct strings folders;
    struct listing listings[LISTINGS_AT_ONCE]; /* folder n uses n % LISTINGS_AT_ONCE */
    struct progress progress;
};

struct fetch {
    struct ufs_read read;
    void (*take)(void *arg, const void *bytes, size_t size);
    void *arg;
    struct latch done;
};

int cloud_open(struct cloud *cloud, const struct sources *sources, unsigned readers,
               struct error *err)
{
    *cloud = (struct cloud){.sources = sources};
    cloud->stores = calloc(sources->count, sizeof(struct ufs *));
    if (!cloud->stores)
        return error_no_memory(err);

    /* Every processor and a place for every reader, so that nothing of ours holds the cloud back.
     */
    const struct ufs_limits limits = {.threads = thread_cpu_count(),
                                      .transfers = MAX(2 * readers, 512U)};
    int rc = ufs_engine_start(&limits, &cloud->engine, err);
    for (size_t i = 0; rc == 0 && i < sources->count; i++)
        rc = ufs_open(cloud->engine, &sources->items[i], &cloud->stores[i], err);
    return rc;
}

void cloud_close(struct cloud *cloud)
{
    if (cloud->engine) {
        ufs_engine_stop(cloud->engine);
        for (size_t i = 0; i < cloud->sources->count && cloud->stores[i]; i++)
            ufs_close(cloud->stores[i]);
        ufs_engine_free(cloud->engine);
    }
    for (size_t i = 0; i < cloud->file_count; i++)
        free(cloud->files[i].path);
    free(cloud->files);
    free(cloud->stores);
}

static int take_file(struct search *search, const char *path, const struct entry *entry,
                     struct error *err)
{
    struct cloud *cloud = search->cloud;
    uint64_t room = search->limit_bytes - cloud->bytes;
    struct cloud_file file = {
        .size = entry->size, .length = MIN(entry->size, room), .source = search->source};

    cloud->limited = entry->size > room;
    if (cloud->limited && cloud->bytes >= room)
        return 0;
    struct cloud_file *files =
        array_make_room(cloud->files, cloud->file_count, &cloud->file_capacity, sizeof *files);
    if (!files)
        return error_no_memory(err);
    cloud->files = files;
    if (asprintf(&file.path, "%s%c%s", path, '\0', entry->version) < 0)
        return error_no_memory(err);
    file.version = file.path + strlen(path) + 1;
    cloud->files[cloud->file_count++] = file;
    cloud->bytes += file.length;
    return 0;
}

static int take_page(struct search *search, const struct query *query, struct error *err)
{
    struct reader reader = reader_over(query->entries.data, query->entries.size);
    char path[PATH_LENGTH_MAX + 1];
    struct entry entry;
    int rc = 0;

    while (rc == 0 && !search->cloud->limited && entry_get(&reader, &entry)) {
        path_join(path, query->path, entry.name); /* a list gives only names that fit */
        rc = S_ISDIR(entry.mode) ? strings_add(&search->folders, err, "%s", path)
                                 : take_file(search, path, &entry, err);
    }
    progress_show(&search->progress, search->cloud->file_count);
    return rc < 0 ? rc : interrupt_check(err);
}

static void on_answer(struct query *query)
{
    latch_open(&CONTAINER_OF(query, struct listing, query)->answered);
}

/* Takes `cursor`, which is NULL for the first page. */
static void ask(struct search *search, size_t folder, char *cursor)
{
    struct listing *listing = &search->listings[folder % LISTINGS_AT_ONCE];

    *listing = (struct listing){
        .query = {.kind = QUERY_LIST,
                  .store = search->cloud->sources->items[search->source].store,
                  .path = search->folders.items[folder],
                  .cursor = cursor ? cursor : "",
                  .done = on_answer},
        .answered = LATCH_INIT,
    };
    listing->cursor = cursor;
    ufs_query(search->cloud->stores[search->source], &listing->query);
}

static void await(const struct cloud *cloud, struct latch *latch)
{
    while (!latch_wait_ms(latch, PROGRESS_PERIOD_MS))
        if (interrupt_pending())
            ufs_engine_stop(cloud->engine);
}

/* With `wanted` false, it only waits for the page that was asked for. */
static int finish_folder(struct search *search, size_t folder, bool wanted, struct error *err)
{
    struct listing *listing = &search->listings[folder % LISTINGS_AT_ONCE];
    struct query *query = &listing->query;

    for (;;) {
        int rc = 0;
        await(search->cloud, &listing->answered);
        if (wanted && query->error.code < 0) {
            *err = query->error;
            rc = err->code;
        } else if (wanted) {
            rc = take_page(search, query, err);
        }
        bool goes_on = wanted && rc == 0 && !search->cloud->limited && query->next_cursor;
        char *cursor = goes_on ? query->next_cursor : NULL;
        if (goes_on)
            query->next_cursor = NULL;
        query_clear(query);
        free(listing->cursor);
        if (!goes_on)
            return rc;
        ask(search, folder, cursor);
    }
}

static int search_source(struct search *search, struct error *err)
{
    const char *prefix = search->cloud->sources->items[search->source].prefix;
    size_t asked = 0;

    int rc = strings_add(&search->folders, err, "%s", prefix);
    for (size_t folder = 0;; folder++) {
        bool wanted = rc == 0 && !search->cloud->limited;
        for (; wanted && asked < MIN(search->folders.count, folder + LISTINGS_AT_ONCE); asked++)
            ask(search, asked, NULL);
        if (folder == asked)
            break;
        int folder_rc = finish_folder(search, folder, wanted, err);
        rc = rc < 0 ? rc : folder_rc;
    }
    strings_free(&search->folders);
    return rc;
}

int cloud_find_files(struct cloud *cloud, uint64_t limit_bytes, struct error *err)
{
    struct search search = {.cloud = cloud,
                            .limit_bytes = limit_bytes,
                            .progress = progress_start("listing", PROGRESS_FILES, 0)};
    int rc = 0;

    for (; rc == 0 && !cloud->limited && search.source < cloud->sources->count; search.source++)
        rc = search_source(&search, err);
    progress_end(&search.progress);
    if (rc == 0 && cloud->bytes == 0)
        rc = error_set(err, -ENOENT, "the source has no bytes to read; name one with files in it");
    return rc;
}

static void on_bytes(struct ufs_read *read, const void *bytes, size_t size)
{
    const struct fetch *fetch = CONTAINER_OF(read, struct fetch, read);

    fetch->take(fetch->arg, bytes, size);
}

static void on_done(struct ufs_read *read)
{
    latch_open(&CONTAINER_OF(read, struct fetch, read)->done);
}

int cloud_read(const struct cloud *cloud, const struct cloud_file *file,
               void (*take)(void *arg, const void *bytes, size_t size), void *arg,
               struct error *err)
{
    const char *store = cloud->sources->items[file->source].store;
    struct fetch fetch = {.read = {.file = {store, file->path, file->version, file->size},
                                   .length = file->length,
                                   .progress = on_bytes,
                                   .done = on_done},
                          .take = take,
                          .arg = arg,
                          .done = LATCH_INIT};

    ufs_read(cloud->stores[file->source], &fetch.read);
    await(cloud, &fetch.done);
    if (fetch.read.error.code < 0)
        *err = fetch.read.error;
    return fetch.read.error.code;
}
