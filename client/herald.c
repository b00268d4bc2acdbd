#include "client/herald.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/internal.h"
#include "client/job.h"
#include "client/scatter.h"

#define ANNOUNCE_WAIT_MS 1000
#define FIRST_WORKER_WAIT_MS 5000
#define DUE_MAX 65536
#define RENAME_WAIT_MS 300 /* a temporary name is about to change, and with it the blocks' keys */
#define WATCH_MS 100
#define FAREWELL_MS 5000

struct announcement {
    struct query query; /* only one of these two is sent */
    struct scatter scatter;
    struct latch answered;
    _Atomic int holds; /* the waiter's and the answer's */
    char path[];
};

struct herald {
    struct herald_config config;
    pthread_t warmer;
    _Atomic int64_t end_ms; /* once it is stopping */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    struct writer due; /* inodes */
    bool has_dropped;
};

static void let_go(struct announcement *announcement)
{
    if (--announcement->holds == 0) {
        query_clear(&announcement->query);
        free(announcement);
    }
}

static void conclude(struct announcement *announcement)
{
    latch_open(&announcement->answered);
    let_go(announcement);
}

static void on_answer(struct query *query)
{
    conclude(CONTAINER_OF(query, struct announcement, query));
}

static void on_all_answers(struct scatter *scatter)
{
    conclude(CONTAINER_OF(scatter, struct announcement, scatter));
}

/* An heir serves before it has reached its workers, and would tell the wrong one, or none. */
static bool has_audience(struct cluster *cluster)
{
    const struct cluster_config *config = cluster_config(cluster);
    int64_t start_ms = clock_now_ms();

    if (!(config->has_members || config->advertised)) /* its own worker then keeps no names */
        return false;
    for (;; clock_sleep_ms(1)) {
        struct census census = cluster_census(cluster);
        int64_t limit_ms = census.up > 0 ? ANNOUNCE_WAIT_MS : FIRST_WORKER_WAIT_MS;

        if (census.untried == 0 || clock_now_ms() - start_ms >= limit_ms)
            return census.up > 0;
    }
}

/* NULL if there is nobody to tell, or no memory. */
static struct announcement *begin(struct client *client, uint32_t source, const char *path)
{
    struct announcement *announcement =
        has_audience(client->cluster) ? malloc(sizeof *announcement + strlen(path) + 1) : NULL;

    if (!announcement)
        return NULL;
    *announcement = (struct announcement){
        {QUERY_STAT, client->served[source].store, announcement->path, "", 0, on_answer},
        {OP_DOUBT, CALL_SLOW, .done = on_all_answers},
        LATCH_INIT,
        2};
    memcpy(announcement->path, path, strlen(path) + 1);
    return announcement;
}

static void await(struct announcement *announcement)
{
    (void)latch_wait_ms(&announcement->answered, ANNOUNCE_WAIT_MS);
    let_go(announcement);
}

void herald_announce(struct herald *herald, uint32_t source, const char *path)
{
    struct client *client = herald->config.client;
    struct announcement *announcement = begin(client, source, path);

    if (!announcement)
        return;
    client_query(client->cluster, &announcement->query);
    await(announcement);
}

void herald_cast_doubt(struct herald *herald, uint32_t source, const char *path)
{
    struct client *client = herald->config.client;
    struct announcement *announcement = begin(client, source, path);
    struct writer body = {0};
    struct peer *peer;

    if (!announcement)
        return;
    place_put(&body, &(struct place){announcement->query.store, path});
    for (size_t i = 0; (peer = cluster_worker(client->cluster, i)); i++)
        scatter_add(&announcement->scatter, peer, &body);
    scatter_end(&announcement->scatter);
    writer_free(&body);
    await(announcement);
}

void herald_warm(struct herald *herald, uint64_t ino)
{
    if (!herald->config.warms)
        return;
    pthread_mutex_lock(&herald->lock);
    if (herald->due.size < DUE_MAX * sizeof ino)
        put_u64(&herald->due, ino);
    else
        herald->has_dropped = true;
    herald->due.failed = false; /* a lack of memory costs this file, and not all that follow */
    pthread_cond_signal(&herald->changed);
    pthread_mutex_unlock(&herald->lock);
}

static bool is_out_of_time(const struct herald *herald)
{
    return herald->end_ms != 0 && clock_now_ms() >= herald->end_ms;
}

static bool permits(void *owner, const struct node *node, int access)
{
    return !node->is_removed;
}

/* The kernel learns of it from the next read that fails. */
static void pass_over_change(void *owner, uint64_t ino)
{
}

static bool is_abandoned(void *owner, int64_t silent_ms)
{
    return false;
}

static int add_files(struct herald *herald, struct job *job, struct reader due, struct error *err)
{
    struct node_copy file;

    while (due.left > 0) {
        uint64_t ino = get_u64(&due);

        herald->config.await_quiet(herald->config.owner, ino);
        if (namespace_get(herald->config.client->names, ino, &file, err) < 0 ||
            (!file.node.is_removed && job_add(job, ino, file.node.path, "", err) < 0))
            return err->code;
    }
    return 0;
}

static int see_through(struct herald *herald, struct job *job, struct error *err)
{
    struct job_status status = {0};

    job_plan(job);
    while (status.phase != JOB_ENDED) {
        if (is_out_of_time(herald))
            return error_set(err, -ECANCELED, "the mount is ending");
        job_watch(job, WATCH_MS, &status);
        if (status.phase == JOB_READY && status.misfit.code < 0)
            return (*err = status.misfit).code;
        if (status.phase == JOB_READY)
            job_go(job, 0);
    }
    const struct job_failure *failure = job_failure(job, 0);
    if (failure)
        return error_set(err, -EIO, "%s: %s", failure->subject, failure->cause);
    return (*err = status.error).code;
}

static int load(struct herald *herald, const struct writer *due, struct error *err)
{
    const struct job_config config = {.client = herald->config.client,
                                      .kind = JOB_LOAD,
                                      .list_bytes_max = UINT64_MAX,
                                      .state_dir = herald->config.state_dir,
                                      .top_name = herald->config.top_name,
                                      .permits = permits,
                                      .outdated = pass_over_change,
                                      .is_abandoned = is_abandoned};
    struct job *job;

    if (job_start(&config, &job, err) < 0)
        return err->code;
    int rc = add_files(herald, job, reader_over(due->data, due->size), err);
    if (rc == 0)
        rc = see_through(herald, job, err);
    job_destroy(job);
    return rc;
}

/* Empty once it is time to stop. */
static struct writer take_due(struct herald *herald)
{
    pthread_mutex_lock(&herald->lock);
    while (herald->due.size == 0 && herald->end_ms == 0)
        pthread_cond_wait(&herald->changed, &herald->lock);
    for (int64_t until_ms = clock_now_ms() + RENAME_WAIT_MS, left_ms = RENAME_WAIT_MS;
         left_ms > 0 && herald->end_ms == 0; left_ms = until_ms - clock_now_ms())
        cond_wait_ms(&herald->changed, &herald->lock, left_ms);
    struct writer due = herald->due;
    bool has_dropped = herald->has_dropped;
    herald->due = (struct writer){0};
    herald->has_dropped = false;
    pthread_mutex_unlock(&herald->lock);
    if (has_dropped)
        log_warn("--warm-writes passes over some files, because %d are waiting", DUE_MAX);
    return due;
}

static void *warm(void *arg)
{
    struct herald *herald = arg;
    struct error err;

    for (struct writer due; (due = take_due(herald)).size > 0; writer_free(&due))
        if (load(herald, &due, &err) < 0)
            log_warn("--warm-writes has not loaded all: %s", err.text);
    return NULL;
}

int herald_start(const struct herald_config *config, struct herald **out, struct error *err)
{
    struct herald *herald = calloc(1, sizeof *herald);

    if (!herald)
        return error_no_memory(err);
    herald->config = *config;
    pthread_mutex_init(&herald->lock, NULL);
    pthread_cond_init(&herald->changed, NULL);
    if (config->warms && thread_start(&herald->warmer, "warmfs-warm", warm, herald, err) < 0) {
        free(herald);
        return err->code;
    }
    *out = herald;
    return 0;
}

void herald_stop(struct herald *herald)
{
    if (herald && herald->config.warms) {
        pthread_mutex_lock(&herald->lock);
        herald->end_ms = clock_now_ms() + FAREWELL_MS;
        pthread_cond_signal(&herald->changed);
        pthread_mutex_unlock(&herald->lock);
        pthread_join(herald->warmer, NULL);
    }
    free(herald);
}
