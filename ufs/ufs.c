/* The engine, and all that is the same for every kind of under-store. */
#include <errno.h>
#include <libxml/parser.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/log.h"
#include "ufs/backend.h"
#include "ufs/manifest.h"
#include "ufs/opener.h"
#include "ufs/survey.h"

#define TRANSFERS_DEFAULT 512U
#define DEADLINE_DEFAULT_MS INT64_C(30000)
#define SETTLE_DEFAULT_MS INT64_C(60000) /* Linux writes dirty pages back within 35 s */
#define HTTP_THREADS_MIN \
    2U /* they take the page faults of a filling cache, which one cannot keep up with */
#define HTTP_THREADS_MAX 16U
#define BLOCKING_THREADS_MAX 64U

struct ufs_engine {
    struct http_pool *http;
    struct crew *crew;
    struct http_pool *change_http; /* these two start, under `lock`, with the first `rw` source */
    struct crew *change_crew;
    struct crew *openers; /* likewise with the first that is opened later */
    struct http_limits http_limits;
    struct part_limits parts;
    unsigned blocking_threads;
    int64_t settle_ms;
    char state_dir[PATH_MAX];
    pthread_mutex_t stoppers_lock; /* held while they run, so their completions may take `lock` */
    LIST_HEAD(, ufs_stopper) stoppers;
    pthread_mutex_t lock; /* makes "not stopping, so post to the crew" one step */
    _Atomic bool stopping;
    struct origin_meter meter;
    _Atomic uint64_t raced_bytes;
};

static struct part_limits choose_parts(const struct part_limits *given)
{
    return (struct part_limits){.bytes = given->bytes ? given->bytes : 16 * MIB,
                                .bytes_max = given->bytes_max ? given->bytes_max : 5 * GIB,
                                .count_max = given->count_max ? given->count_max : 10000,
                                .copy_bytes = given->copy_bytes ? given->copy_bytes : 256 * MIB,
                                .in_flight = given->in_flight ? given->in_flight : 16};
}

int ufs_engine_start(const struct ufs_limits *limits, struct ufs_engine **out, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unsigned default_threads = MIN(MAX(thread_cpu_count() / 2, HTTP_THREADS_MIN), HTTP_THREADS_MAX);
    const struct http_limits http_limits = {
        .threads = limits->threads ? limits->threads : default_threads,
        .transfers = limits->transfers ? limits->transfers : TRANSFERS_DEFAULT,
        .deadline_ms = limits->deadline_ms ? limits->deadline_ms : DEADLINE_DEFAULT_MS,
    };
    struct ufs_engine *engine = calloc(1, sizeof *engine);

    if (!engine)
        return error_no_memory(err);
    engine->settle_ms = limits->settle_ms ? limits->settle_ms : SETTLE_DEFAULT_MS;
    (void)snprintf(engine->state_dir, sizeof engine->state_dir, "%s", limits->state_dir ?: "");
    engine->http_limits = http_limits;
    engine->parts = choose_parts(&limits->parts);
    engine->blocking_threads = MIN(http_limits.transfers, BLOCKING_THREADS_MAX);
    pthread_once(&once, xmlInitParser);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_mutex_init(&engine->stoppers_lock, NULL);
    int rc = crew_start("warmfs-disk", engine->blocking_threads, &engine->crew, err);
    if (rc == 0) {
        rc = http_pool_start(&http_limits, &engine->meter, &engine->http, err);
        if (rc < 0)
            crew_stop(engine->crew);
    }
    if (rc < 0) {
        free(engine);
        return rc;
    }
    origin_meter_register(&engine->meter);
    *out = engine;
    return 0;
}

void ufs_engine_stop(struct ufs_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    bool was_stopping = atomic_exchange(&engine->stopping, true);
    pthread_mutex_unlock(&engine->lock);
    if (was_stopping)
        return;
    pthread_mutex_lock(&engine->stoppers_lock);
    for (struct ufs_stopper *at = LIST_FIRST(&engine->stoppers); at; at = LIST_NEXT(at, link))
        at->stop(at);
    pthread_mutex_unlock(&engine->stoppers_lock);
    http_pool_stop(engine->http);
    if (engine->change_http)
        http_pool_stop(engine->change_http);
    crew_stop(engine->openers);
    crew_stop(engine->crew);
    crew_stop(engine->change_crew);
}

void ufs_engine_free(struct ufs_engine *engine)
{
    metrics_unregister(&engine->meter.collector);
    http_pool_free(engine->http);
    if (engine->change_http)
        http_pool_free(engine->change_http);
    pthread_mutex_destroy(&engine->lock);
    pthread_mutex_destroy(&engine->stoppers_lock);
    free(engine);
}

struct ufs_counters ufs_engine_counters(const struct ufs_engine *engine)
{
    const struct origin_meter *meter = &engine->meter;
    struct ufs_counters counters = {.requests = meter->requests,
                                    .retries = meter->retries,
                                    .bytes = meter->bytes,
                                    .raced_bytes = engine->raced_bytes,
                                    .throttled = meter->throttled,
                                    .denied = meter->faults[ORIGIN_DENIED],
                                    .in_flight = meter->in_flight,
                                    .first_byte_ns = meter->first_byte.sum_ns};

    for (int fault = 0; fault < ORIGIN_FAULTS; fault++)
        counters.errors += meter->faults[fault];
    for (int bucket = 0; bucket < TIMING_BUCKETS; bucket++)
        counters.first_bytes += meter->first_byte.buckets[bucket];
    return counters;
}

void ufs_http_start(const struct ufs *ufs, struct http_exchange *exchange)
{
    if (!exchange->site)
        exchange->site = (struct http_site *)&ufs->site;
    if (ufs->manifest && manifest_is_opening(ufs->manifest))
        exchange->impatient = true;
    http_start(ufs->engine->http, exchange);
}

bool ufs_post_blocking(const struct ufs *ufs, struct task *task)
{
    struct ufs_engine *engine = ufs->engine;

    pthread_mutex_lock(&engine->lock);
    bool running = !engine->stopping;
    if (running) {
        engine->meter.requests++;
        crew_post(engine->crew, task);
    }
    pthread_mutex_unlock(&engine->lock);
    return running;
}

static int prepare_for_changes(struct ufs_engine *engine, struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&engine->lock);
    if (engine->stopping)
        rc = error_set(err, -ECANCELED, "shutting down");
    if (rc == 0 && !engine->change_crew)
        rc = crew_start("warmfs-send", engine->parts.in_flight, &engine->change_crew, err);
    if (rc == 0 && !engine->change_http)
        rc = http_pool_start(&engine->http_limits, &engine->meter, &engine->change_http, err);
    pthread_mutex_unlock(&engine->lock);
    return rc;
}

void ufs_http_start_change(const struct ufs *ufs, struct http_exchange *exchange)
{
    http_start(ufs->engine->change_http, exchange);
}

static bool post(struct ufs_engine *engine, struct crew *crew, struct task *task)
{
    pthread_mutex_lock(&engine->lock);
    bool running = !engine->stopping;
    if (running)
        crew_post(crew, task);
    pthread_mutex_unlock(&engine->lock);
    return running;
}

bool ufs_post_change(const struct ufs *ufs, struct task *task)
{
    return post(ufs->engine, ufs->engine->change_crew, task);
}

bool ufs_post_opening(const struct ufs *ufs, struct task *task)
{
    return post(ufs->engine, ufs->engine->openers, task);
}

const struct part_limits *ufs_part_limits(const struct ufs *ufs)
{
    return &ufs->engine->parts;
}

void ufs_add_stopper(const struct ufs *ufs, struct ufs_stopper *stopper)
{
    struct ufs_engine *engine = ufs->engine;

    pthread_mutex_lock(&engine->stoppers_lock);
    LIST_INSERT_HEAD(&engine->stoppers, stopper, link);
    if (engine->stopping)
        stopper->stop(stopper);
    pthread_mutex_unlock(&engine->stoppers_lock);
}

void ufs_remove_stopper(const struct ufs *ufs, struct ufs_stopper *stopper)
{
    pthread_mutex_lock(&ufs->engine->stoppers_lock);
    LIST_REMOVE(stopper, link);
    pthread_mutex_unlock(&ufs->engine->stoppers_lock);
}

void ufs_count_request(const struct ufs *ufs)
{
    ufs->engine->meter.requests++;
}

struct origin_meter *ufs_meter(const struct ufs *ufs)
{
    return &ufs->engine->meter;
}

void ufs_count_race(const struct ufs *ufs, uint64_t bytes)
{
    ufs->engine->raced_bytes += bytes;
}

unsigned ufs_blocking_threads(const struct ufs *ufs)
{
    return ufs->engine->blocking_threads;
}

const char *ufs_state_dir(const struct ufs *ufs)
{
    return ufs->engine->state_dir;
}

int64_t ufs_deadline_ms(const struct ufs *ufs)
{
    return ufs->engine->http_limits.deadline_ms;
}

bool ufs_is_stopping(const struct ufs *ufs)
{
    return ufs->engine->stopping;
}

int64_t ufs_settle_ms(const struct ufs *ufs)
{
    return ufs->engine->settle_ms;
}

int ufs_blame(const struct ufs *ufs, const char *path, struct error *err)
{
    char url[SOURCE_URL_MAX];

    if (err->code == -ENOMEM)
        err->code = -EIO;
    origin_meter_note_error(&ufs->engine->meter, err->code);
    source_format_url(url, ufs->source->store, path);
    return error_wrap(err, "%.400s", url);
}

static int start(struct ufs *ufs, bool probes, struct error *err)
{
    const struct source_settings *settings = &ufs->source->settings;
    const char *bundle = getenv("SSL_CERT_FILE");

    ufs->site.ca_bundle =
        settings->ca_bundle ? settings->ca_bundle : (bundle && *bundle ? bundle : NULL);
    ufs->site.proxy =
        settings->proxy && strcmp(settings->proxy, "none") == 0 ? "" : settings->proxy;
    int rc = ufs->ops->open ? ufs->ops->open(ufs, err) : 0;
    if (rc == 0 && settings->rw)
        rc = prepare_for_changes(ufs->engine, err);
    if (rc < 0)
        return rc;
    if (settings->manifest)
        return manifest_open(ufs, err);
    return probes ? ufs->ops->probe(ufs, err) : 0;
}

static void close_back_end(struct ufs *ufs)
{
    if (ufs->manifest)
        manifest_close(ufs->manifest);
    if (ufs->ops->close)
        ufs->ops->close(ufs);
    ufs->manifest = NULL;
    memset(ufs + 1, 0, ufs->ops->state_size - sizeof *ufs);
}

/* A web folder's probe also learns how its versions are made. */
int ufs_try_opening(struct ufs *ufs, struct error *err)
{
    ufs->is_resumed = true;
    int rc = start(ufs, ufs->source->kind == SOURCE_HTTP, err);
    if (rc < 0)
        close_back_end(ufs);
    return rc;
}

static struct ufs *create(struct ufs_engine *engine, const struct source *source)
{
    static const struct ufs_ops *const kinds[] = {
        [SOURCE_S3] = &s3_ops, [SOURCE_HTTP] = &web_ops, [SOURCE_LOCAL] = &local_ops};
    struct ufs *ufs = calloc(1, kinds[source->kind]->state_size);

    if (ufs)
        *ufs = (struct ufs){.ops = kinds[source->kind], .engine = engine, .source = source};
    return ufs;
}

int ufs_open(struct ufs_engine *engine, const struct source *source, struct ufs **out,
             struct error *err)
{
    struct ufs *ufs = create(engine, source);

    if (!ufs)
        return error_no_memory(err);
    if (start(ufs, true, err) < 0) {
        int rc = ufs_blame(ufs, source->prefix, err);
        ufs_close(ufs);
        return rc;
    }
    *out = ufs;
    return 0;
}

int ufs_open_later(struct ufs_engine *engine, const struct source *source, struct ufs **out,
                   struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&engine->lock);
    if (!engine->openers && !engine->stopping)
        rc = crew_start("warmfs-open", BLOCKING_THREADS_MAX, &engine->openers, err);
    pthread_mutex_unlock(&engine->lock);
    if (rc < 0)
        return rc;

    struct ufs *ufs = create(engine, source);
    if (!ufs || !(ufs->opener = opener_start(ufs))) {
        free(ufs);
        return error_no_memory(err);
    }
    *out = ufs;
    return 0;
}

int ufs_reload(struct ufs *ufs, struct error *err)
{
    if (opener_is_open(ufs->opener) && ufs->ops->reload && ufs->ops->reload(ufs, err) < 0)
        return ufs_blame(ufs, ufs->source->prefix, err);
    return 0;
}

bool ufs_clock_ahead_s(const struct ufs *ufs, int64_t *ahead_s)
{
    *ahead_s = ufs->site.clock_ahead_s;
    return ufs->site.has_told_time;
}

void ufs_close(struct ufs *ufs)
{
    opener_free(ufs->opener);
    close_back_end(ufs);
    memo_clear(&ufs->memo);
    free(ufs);
}

static int check_path(const struct ufs *ufs, const char *path, struct error *err)
{
    if (!path_is_valid(path) || !path_below(ufs->source->prefix, path))
        return error_set(err, -EACCES, "it lies outside the source");
    return 0;
}

void ufs_query(struct ufs *ufs, struct query *query)
{
    if (query->kind == QUERY_STAT && query->max_age_ms == 0) /* it is thought to have changed */
        survey_forget(ufs, query->path);
    if (check_path(ufs, query->path, &query->error) < 0)
        ufs_query_done(ufs, query, &query->error);
    else if (!opener_is_open(ufs->opener))
        opener_hold_query(ufs->opener, query);
    else if (ufs->manifest)
        manifest_query(ufs->manifest, query);
    else if (query->kind == QUERY_STAT)
        ufs->ops->stat(ufs, query);
    else
        ufs->ops->list(ufs, query);
}

void ufs_query_done(const struct ufs *ufs, struct query *query, const struct error *outcome)
{
    if (outcome->code < 0 && outcome != &query->error)
        query->error = *outcome;
    if (query->error.code == 0 && query->entries.failed)
        error_no_memory(&query->error);
    if (query->error.code < 0)
        ufs_blame(ufs, query->path, &query->error);
    query->done(query);
}

void ufs_read(struct ufs *ufs, struct ufs_read *read)
{
    read->error.code = 0;
    read->placed_ms = 0;
    if (read->offset > read->file.size || read->length > read->file.size - read->offset)
        error_set(&read->error, -EIO, "the read lies beyond the end of the file");
    else
        check_path(ufs, read->file.path, &read->error);

    if (read->error.code < 0 || read->length == 0)
        ufs_read_done(ufs, read, &read->error);
    else if (!opener_is_open(ufs->opener))
        opener_hold_read(ufs->opener, read);
    else
        ufs->ops->read(ufs, read);
}

void ufs_read_advance(const struct ufs *ufs, struct ufs_read *read, const void *bytes, size_t size)
{
    ufs->engine->meter.bytes += size;
    read->progress(read, bytes, size);
}

void ufs_read_done(const struct ufs *ufs, struct ufs_read *read, const struct error *outcome)
{
    if (outcome->code < 0) {
        if (outcome != &read->error)
            read->error = *outcome;
        if (read->error.code == -ENOENT)
            read->error.code = -ESTALE;
        ufs_blame(ufs, read->file.path, &read->error);
    }
    read->done(read);
}

struct entry ufs_file_entry(const char *name, const char *version, uint64_t size, int64_t mtime_s)
{
    bool is_dated = mtime_s > 0 && mtime_s < INT64_MAX / NS_PER_S;

    return (struct entry){.name = name,
                          .version = version,
                          .size = size,
                          .mtime_ns = is_dated ? mtime_s * NS_PER_S : 0,
                          .mode = S_IFREG | 0644,
                          .uid = OWNER_UNKNOWN,
                          .gid = OWNER_UNKNOWN};
}

struct entry ufs_directory_entry(const char *name)
{
    struct entry entry = ufs_file_entry(name, "", 0, 0);

    entry.mode = S_IFDIR | 0755;
    return entry;
}

void ufs_list_hide(const struct ufs *ufs, const struct query *query, const char *name,
                   const char *reason)
{
    char url[SOURCE_URL_MAX];

    source_format_url(url, ufs->source->store, query->path);
    log_warn("%.400s: hiding \"%.300s\": %s", url, name, reason);
}

bool ufs_list_admits(const struct ufs *ufs, const struct query *query, const char *name)
{
    const char *fault = NULL;

    if (!path_name_is_valid(name))
        fault = "a file cannot have that name";
    else if (strlen(query->path) + 1 + strlen(name) > PATH_LENGTH_MAX)
        fault = "its path is too long";
    if (fault)
        ufs_list_hide(ufs, query, name, fault);
    return !fault;
}

void ufs_list_add(const struct ufs *ufs, struct query *query, const struct entry *entry)
{
    if (entry->size > FILE_BYTES_MAX)
        ufs_list_hide(ufs, query, entry->name, "it is too large");
    else if (ufs_list_admits(ufs, query, entry->name))
        entry_put(&query->entries, entry);
}
