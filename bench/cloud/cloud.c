#include "bench/cloud/cloud.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/file_ref.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "bench/interrupt.h"
#include "cli/progress.h"

#define LISTINGS_AT_ONCE 32
#define SPARES_MAX 200000
#define FILE_OVERHEAD_BYTES KIB /* in a cache, at most */
#define READ_AHEAD_BYTES_MAX (256 * MIB)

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
    bool minds_room;
    uint64_t room_bytes;  /* that is left */
    bool has_small_files; /* taken from the folder in hand, whose others a mount then reads ahead */
    struct strings folders;
    struct listing listings[LISTINGS_AT_ONCE]; /* folder n uses n % LISTINGS_AT_ONCE */
    struct trial *trial;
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
    for (size_t i = 0; i < cloud->file_count + cloud->spare_count; i++)
        free(cloud->files[i].path);
    free(cloud->files);
    free(cloud->stores);
}

static int name_file(struct cloud_file *file, const char *path, const char *version,
                     struct error *err)
{
    if (asprintf(&file->path, "%s%c%s", path, '\0', version) < 0)
        return error_no_memory(err);
    file->version = file->path + strlen(path) + 1;
    return 0;
}

/* One with no `length` in a limited cloud is a spare. */
static int add_file(struct search *search, const char *path, const struct entry *entry,
                    uint64_t length, struct error *err)
{
    struct cloud *cloud = search->cloud;
    size_t count = cloud->file_count + cloud->spare_count;
    struct cloud_file file = {.size = entry->size, .length = length, .source = search->source};

    struct cloud_file *files =
        array_make_room(cloud->files, count, &cloud->file_capacity, sizeof *files);
    if (!files)
        return error_no_memory(err);
    cloud->files = files;
    if (name_file(&file, path, entry->version, err) < 0)
        return err->code;
    cloud->files[count] = file;
    ++*(cloud->limited && length == 0 ? &cloud->spare_count : &cloud->file_count);
    cloud->bytes += length;
    return 0;
}

static void use_room(struct search *search, uint64_t bytes)
{
    if (!search->minds_room)
        return;
    search->cloud->may_overflow |= bytes + FILE_OVERHEAD_BYTES > search->room_bytes;
    search->room_bytes -= MIN(bytes + FILE_OVERHEAD_BYTES, search->room_bytes);
}

static int take_spare(struct search *search, const char *path, const struct entry *entry,
                      struct error *err)
{
    if (entry->size > BLOCK_BYTES || !search->has_small_files)
        return 0;
    use_room(search, entry->size);
    search->cloud->may_overflow |= search->cloud->spare_count == SPARES_MAX;
    return add_file(search, path, entry, 0, err);
}

static int take_file(struct search *search, const char *path, const struct entry *entry,
                     struct error *err)
{
    struct cloud *cloud = search->cloud;
    uint64_t allowed = search->limit_bytes - cloud->bytes;

    if (cloud->limited)
        return take_spare(search, path, entry, err);
    cloud->lacks_room =
        search->minds_room && entry->size + FILE_OVERHEAD_BYTES > search->room_bytes;
    cloud->limited = entry->size > allowed || cloud->lacks_room;
    if (!cloud->limited) {
        search->has_small_files |= search->minds_room && entry->size <= BLOCK_BYTES;
        use_room(search, entry->size);
        return add_file(search, path, entry, entry->size, err);
    }
    /* Blocks are fetched whole, and the kernel may ask for one more than is read. */
    uint64_t fitting = round_down(search->room_bytes, BLOCK_BYTES);
    fitting = cloud->lacks_room ? fitting - MIN(fitting, BLOCK_BYTES) : UINT64_MAX;
    cloud->lacks_room = fitting < allowed;
    allowed = MIN(allowed, fitting);
    if (cloud->bytes >= allowed)
        return take_spare(search, path, entry, err);
    use_room(search, MIN(entry->size, allowed + READ_AHEAD_BYTES_MAX + 2 * BLOCK_BYTES));
    return add_file(search, path, entry, allowed, err);
}

/* The folder in which a limit is met is followed to its end for its spares. */
static bool wants_more_of_folder(const struct search *search)
{
    return !search->cloud->limited || (search->has_small_files && !search->cloud->may_overflow);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct entry *)left)->name, ((const struct entry *)right)->name);
}

/* A page comes in any order, and every node must take the same files. The caller frees `out`. */
static int sort_page(const struct query *query, struct entry **out, size_t *count,
                     struct error *err)
{
    struct reader reader = reader_over(query->entries.data, query->entries.size);
    size_t capacity = 0;

    for (struct entry entry; entry_get(&reader, &entry); (*out)[(*count)++] = entry) {
        struct entry *entries = array_make_room(*out, *count, &capacity, sizeof entry);

        if (!entries)
            return error_no_memory(err);
        *out = entries;
    }
    if (*count > 0)
        qsort(*out, *count, sizeof **out, compare_names);
    return 0;
}

static int take_page(struct search *search, const struct query *query, struct error *err)
{
    char path[PATH_LENGTH_MAX + 1];
    struct entry *entries = NULL;
    size_t count = 0;

    int rc = sort_page(query, &entries, &count, err);
    for (size_t i = 0; rc == 0 && i < count && wants_more_of_folder(search); i++) {
        if (i > 0 && compare_names(&entries[i - 1], &entries[i]) == 0)
            continue;
        if (S_ISDIR(entries[i].mode) && text_starts_with(entries[i].name, CLOUD_SCRATCH_PREFIX))
            continue;
        path_join(path, query->path, entries[i].name); /* a list gives only names that fit */
        rc = S_ISDIR(entries[i].mode) ? strings_add(&search->folders, err, "%s", path)
                                      : take_file(search, path, &entries[i], err);
    }
    free(entries);
    (void)snprintf(path, sizeof path, "%zu files", search->cloud->file_count);
    trial_show(search->trial, "listing", -1, path);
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

    search->has_small_files = false;
    for (;;) {
        int rc = 0;
        await(search->cloud, &listing->answered);
        if (wanted && query->error.code < 0) {
            *err = query->error;
            rc = err->code;
        } else if (wanted) {
            rc = take_page(search, query, err);
        }
        bool goes_on = wanted && rc == 0 && wants_more_of_folder(search) && query->next_cursor;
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

int cloud_find_files(struct cloud *cloud, struct trial *trial, uint64_t limit_bytes,
                     uint64_t room_bytes, struct error *err)
{
    struct search search = {.cloud = cloud,
                            .limit_bytes = limit_bytes,
                            .minds_room = room_bytes != CLOUD_ANY_ROOM,
                            .room_bytes = room_bytes,
                            .trial = trial};
    int rc = 0;

    for (; rc == 0 && !cloud->limited && search.source < cloud->sources->count; search.source++)
        rc = search_source(&search, err);
    trial_show(trial, NULL, 0, "");
    if (rc == 0 && cloud->bytes == 0 && cloud->lacks_room)
        rc = error_set(err, -ENOSPC,
                       "a worker is full, and the run evicts nothing unasked; add --evict to "
                       "displace up to %s (--limit) of the workers' idlest unpinned data, or "
                       "measure the source without --workers",
                       units_size(limit_bytes).text);
    if (rc == 0 && cloud->bytes == 0)
        rc = error_set(err, -ENOENT, "the source has no bytes to read; name one with files in it");
    return rc;
}

void cloud_locate(const struct cloud *cloud, const struct cloud_file *file, const char *mount_point,
                  char out[CLOUD_PATH_BYTES])
{
    const struct source *source = &cloud->sources->items[file->source];

    (void)snprintf(out, CLOUD_PATH_BYTES, "%s/%s%s%s", mount_point, source->name ?: "",
                   source->name ? "/" : "", path_below(source->prefix, file->path));
}

int cloud_stat(const struct cloud *cloud, uint32_t source, const char *path, struct cloud_file *out,
               struct error *err)
{
    struct listing asked = {
        {QUERY_STAT, cloud->sources->items[source].store, path, "", .done = on_answer}, LATCH_INIT};
    struct entry entry;

    ufs_query(cloud->stores[source], &asked.query);
    await(cloud, &asked.answered);
    struct reader answer = reader_over(asked.query.entries.data, asked.query.entries.size);
    int rc = asked.query.error.code;
    if (rc < 0) {
        *err = asked.query.error;
    } else if (entry_get(&answer, &entry)) {
        *out = (struct cloud_file){.size = entry.size, .length = entry.size, .source = source};
        rc = name_file(out, path, entry.version, err);
    } else {
        rc = error_set(err, -EIO, "the store says nothing of %s", path);
    }
    query_clear(&asked.query);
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
