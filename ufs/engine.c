/* The threads, connections and counters that all of a process's under-stores share. */
#include <libxml/parser.h>
#include <limits.h>
#include <stdlib.h>

#include "base/crew.h"
#include "ufs/backend.h"
#include "ufs/manifest.h"

#define TRANSFERS_DEFAULT 512U
#define DEADLINE_DEFAULT_MS INT64_C(30000)
#define SETTLE_DEFAULT_MS INT64_C(60000) /* Linux writes dirty pages back within 35 s */
#define HTTP_THREADS_MIN 2U              /* one cannot keep up with a filling cache's page faults */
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
    return (struct part_limits){.bytes = given->bytes ?: 16 * MIB,
                                .bytes_max = given->bytes_max ?: 5 * GIB,
                                .count_max = given->count_max ?: 10000,
                                .copy_bytes = given->copy_bytes ?: 256 * MIB,
                                .in_flight = given->in_flight ?: 16};
}

int ufs_engine_start(const struct ufs_limits *limits, struct ufs_engine **out, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unsigned default_threads =
        (unsigned)clamp(thread_cpu_count() / 2, HTTP_THREADS_MIN, HTTP_THREADS_MAX);
    const struct http_limits http_limits = {
        .threads = limits->threads ?: default_threads,
        .transfers = limits->transfers ?: TRANSFERS_DEFAULT,
        .deadline_ms = limits->deadline_ms ?: DEADLINE_DEFAULT_MS,
    };
    struct ufs_engine *engine = calloc(1, sizeof *engine);

    if (!engine)
        return error_no_memory(err);
    engine->settle_ms = limits->settle_ms ?: SETTLE_DEFAULT_MS;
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

int ufs_engine_allow_changes(struct ufs_engine *engine, struct error *err)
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

int ufs_engine_allow_late_opens(struct ufs_engine *engine, struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&engine->lock);
    if (!engine->openers && !engine->stopping)
        rc = crew_start("warmfs-open", BLOCKING_THREADS_MAX, &engine->openers, err);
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
