#include "client/fallback.h"

#include <limits.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/log.h"
#include "base/memory.h"
#include "client/internal.h"

#define CACHE_BYTES (32 * BLOCK_BYTES)
#define CACHE_SHARE_OF_MEMORY 8
#define RETRY_MS 10000
#define WARNING_PERIOD_MS 60000

/* Whether the origin of one branch can be used. */
struct access {
    const struct source *source; /* as it was tried; NULL until then */
    int64_t tried_ms;
    bool has_bytes;
    bool has_names;
};

struct fallback {
    struct service service;
    struct collector collector;
    struct client *client;
    char state_dir[PATH_MAX];
    struct crew *opener;               /* one thread; only it sets `worker` and `accesses` */
    struct worker *_Atomic own_worker; /* if it has had to start one */
    struct worker *_Atomic worker;
    _Atomic uint64_t reads, read_bytes, queries;
    _Atomic int64_t warned_ms;

    pthread_mutex_t lock; /* over the rest */
    bool is_stopped;
    struct access accesses[SOURCES_MAX];
};

struct detour {
    struct call call;
    struct call *original;
    struct fallback *fallback;
    uint32_t branch;
    struct task task;
    bool has_names;
};

static void decline(struct call *call)
{
    error_set(&call->error, -ENOTCONN, "this mount cannot read the origin itself");
    call_fail(call);
}

static void count_use(struct fallback *fallback, const struct call *call)
{
    int64_t now_ms = clock_now_ms();
    int64_t warned_ms = fallback->warned_ms;

    fallback->queries += call->op != OP_READ;
    fallback->reads += call->op == OP_READ && call->size > 0;
    fallback->read_bytes += call->op == OP_READ ? call->size : 0;
    if ((warned_ms == 0 || now_ms - warned_ms >= WARNING_PERIOD_MS) &&
        atomic_compare_exchange_strong(&fallback->warned_ms, &warned_ms, now_ms))
        log_warn("no worker can be asked, so this mount falls back on the origin, which may cost "
                 "money; --origin-fallback off forbids that");
}

static void on_answer(struct call *call)
{
    struct detour *detour = CONTAINER_OF(call, struct detour, call);
    struct call *original = detour->original;

    count_use(detour->fallback, call);
    if (call->error.code == -EACCES || (call->error.code == -ESTALE && !detour->has_names))
        call->error.code = -ENOTCONN; /* a worker may fare better */
    if (call->error.code < 0)
        error_wrap(&call->error, "no worker can be asked, and from this mount");
    original->data = call->data;
    original->size = call->size;
    original->lease = call->lease;
    original->error = call->error;
    original->account = call->account;
    original->checksum = call->checksum;
    free(detour);
    original->done(original);
}

static void pass_on(struct detour *detour, struct access access)
{
    struct call *original = detour->original;

    detour->has_names = access.has_names;
    if (original->op == OP_READ ? access.has_bytes : access.has_names) {
        service_submit(worker_service(detour->fallback->worker), &detour->call);
    } else {
        free(detour);
        decline(original);
    }
}

static int start_worker(struct fallback *fallback, struct error *err)
{
    static const struct sources none;
    struct worker *worker = NULL;
    uint64_t affordable_bytes = MAX(memory_allowed_bytes() / CACHE_SHARE_OF_MEMORY, BLOCK_BYTES);
    const struct worker_config config = {&none, MIN(CACHE_BYTES, affordable_bytes),
                                         *fallback->state_dir ? fallback->state_dir : NULL};

    int rc = worker_start(&config, &worker, err);
    fallback->worker = fallback->own_worker = worker;
    return rc;
}

static int open_origin(struct fallback *fallback, uint32_t index, const struct source *source,
                       struct error *err)
{
    const char *store = fallback->client->served[index].store;

    if (strcmp(source->store, store) != 0)
        return error_set(err, -EINVAL, "the workers use %s; give the mount that --endpoint", store);
    if (!fallback->worker && start_worker(fallback, err) < 0)
        return err->code;
    return fallback->own_worker ? worker_add_source(fallback->own_worker, source, err) : 0;
}

/* A directory of the same name may hold other files on this host. */
static int check_same_names(struct fallback *fallback, const struct branch *branch,
                            const struct source *source, struct error *err)
{
    struct cluster *alone = NULL;
    char *version = NULL;
    struct entry top;

    if (branch->view != source_view_digest(source))
        return error_set(err, -EINVAL,
                         "the mount and the workers differ in --manifest, --header, "
                         "--bearer-token-file or --allow-links-into");
    if (source->kind != SOURCE_LOCAL)
        return 0;
    int rc = cluster_start(&(struct cluster_config){.own = fallback->worker, .is_unlisted = true},
                           &alone, err);
    if (rc == 0)
        rc = branches_stat_top(alone, source->store, source, 1, &top, &version, err);
    if (rc == 0 && !branches_are_one_directory(version, branch->top_version))
        rc = error_set(err, -EINVAL, "this host's directory is not the workers'");
    cluster_stop(alone);
    cluster_free(alone);
    free(version);
    return rc;
}

static struct access try_access(struct fallback *fallback, uint32_t index, bool is_news)
{
    const struct branch *branch = &fallback->client->branches[index];
    struct access access = {branch->source};
    struct error err;

    access.has_bytes = open_origin(fallback, index, access.source, &err) == 0;
    access.has_names =
        access.has_bytes && check_same_names(fallback, branch, access.source, &err) == 0;
    access.tried_ms = clock_now_ms();
    if (!access.has_names && is_news)
        log_warn("cannot fall back on the origin%s: %s", access.has_bytes ? " for names" : "",
                 err.text);
    return access;
}

/* Under the lock, or on the opener. */
static bool is_settled(const struct fallback *fallback, uint32_t index)
{
    const struct access *access = &fallback->accesses[index];

    return access->source == fallback->client->branches[index].source &&
           (access->has_bytes || clock_now_ms() - access->tried_ms < RETRY_MS);
}

static void open_then_pass_on(struct task *task)
{
    struct detour *detour = CONTAINER_OF(task, struct detour, task);
    struct fallback *fallback = detour->fallback;
    struct access *access = &fallback->accesses[detour->branch];

    if (!is_settled(fallback, detour->branch) && !cluster_is_stopped(fallback->client->cluster)) {
        struct access tried = try_access(fallback, detour->branch, !access->source);
        pthread_mutex_lock(&fallback->lock);
        *access = tried;
        pthread_mutex_unlock(&fallback->lock);
    }
    pass_on(detour, *access);
}

/* The latest branch that holds what the call is about, or -1. */
static int branch_of(const struct client *client, const struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct place place;
    int index = place_get(&body, &place) ? (int)client->branch_count : 0;

    while (index-- > 0) {
        const struct source *source = client->branches[index].source;

        if (strcmp(client->served[index].store, place.store) == 0 &&
            path_below(source->prefix, place.path))
            break;
    }
    return index;
}

static void submit(struct service *service, struct call *call)
{
    struct fallback *fallback = CONTAINER_OF(service, struct fallback, service);
    int index = branch_of(fallback->client, call);
    struct detour *detour = index >= 0 ? malloc(sizeof *detour) : NULL;

    if (!detour) {
        decline(call);
        return;
    }
    *detour = (struct detour){*call, call, fallback, (uint32_t)index, {open_then_pass_on}};
    detour->call.done = on_answer;

    pthread_mutex_lock(&fallback->lock);
    struct access access = fallback->accesses[index];
    bool must_open = !fallback->is_stopped && !is_settled(fallback, detour->branch);
    if (must_open)
        crew_post(fallback->opener, &detour->task);
    pthread_mutex_unlock(&fallback->lock);
    if (!must_open)
        pass_on(detour, access);
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    static const struct metric reads = {"warmfs_fallback_reads_total", METRIC_COUNTER,
                                        "Reads that went to the origin for want of a worker."};
    static const struct metric bytes = {"warmfs_fallback_bytes_total", METRIC_COUNTER,
                                        "Bytes of those reads."};
    const struct fallback *fallback = CONTAINER_OF(collector, struct fallback, collector);

    sheet_put_count(sheet, &reads, NULL, fallback->reads);
    sheet_put_count(sheet, &bytes, NULL, fallback->read_bytes);
}

int fallback_start(struct client *client, const char *state_dir, struct fallback **out,
                   struct error *err)
{
    struct fallback *fallback = calloc(1, sizeof *fallback);

    if (!fallback)
        return error_no_memory(err);
    fallback->service.submit = submit;
    fallback->client = client;
    fallback->worker = cluster_config(client->cluster)->own;
    if (state_dir)
        (void)snprintf(fallback->state_dir, sizeof fallback->state_dir, "%s/fallback", state_dir);
    pthread_mutex_init(&fallback->lock, NULL);
    if (crew_start("warmfs-origin", 1, &fallback->opener, err) < 0) {
        free(fallback);
        return err->code;
    }
    metrics_register(&fallback->collector, collect);
    *out = fallback;
    return cluster_set_last_resort(client->cluster, &fallback->service, err);
}

void fallback_stop(struct fallback *fallback)
{
    if (!fallback)
        return;
    pthread_mutex_lock(&fallback->lock);
    fallback->is_stopped = true;
    pthread_mutex_unlock(&fallback->lock);
    crew_stop(fallback->opener);
    worker_stop(fallback->own_worker);
}

void fallback_free(struct fallback *fallback)
{
    if (!fallback)
        return;
    metrics_unregister(&fallback->collector);
    worker_free(fallback->own_worker);
    free(fallback);
}

struct fallback_counters fallback_counters(const struct fallback *fallback)
{
    if (!fallback)
        return (struct fallback_counters){0};
    const struct worker *own = fallback->own_worker;
    return (struct fallback_counters){fallback->reads, fallback->read_bytes, fallback->queries,
                                      own ? worker_origin_bytes(own) : 0};
}
