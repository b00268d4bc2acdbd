/*
 * Starts and stops a cluster, and answers where calls go. The line-up is drawn afresh whenever a
 * peer has changed, used or not, since calls wait for a worker from the moment of the last loss.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/waits.h"
#include "client/cluster_state.h"

#define SILENCE_DEFAULT_MS 2000
#define WAITERS_CHECK_MS 250
#define NUDGES_PER_SILENCE 8
#define CPUS_PER_THREAD 8U
#define THREADS_DEFAULT_MAX 8U

/* Returns with the lock held. */
static struct lineup *lock_lineup(struct cluster *cluster)
{
    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    return &cluster->lineup;
}

void cluster_redraw(struct cluster *cluster)
{
    lineup_draw(&cluster->lineup, cluster->peers, cluster->count);
    cluster->generation++;
    if (cluster->lineup.census.up > 0)
        cluster->emptied_ms = 0;
    else if (cluster->emptied_ms == 0)
        cluster->emptied_ms = clock_now_ms();
    if (!TAILQ_EMPTY(&cluster->waiters))
        event_active(cluster->checker, 0, 0);
    if (cluster->changed)
        cluster->changed(cluster->watcher);
}

void cluster_watch(struct cluster *cluster, void (*changed)(void *arg), void *arg)
{
    lock_lineup(cluster);
    cluster->changed = changed;
    cluster->watcher = arg;
    pthread_mutex_unlock(&cluster->lock);
}

static void check_waiters(evutil_socket_t none, short what, void *arg)
{
    const struct timeval delay = timeval_from_ms(WAITERS_CHECK_MS);
    struct waiters all = TAILQ_HEAD_INITIALIZER(all);
    struct cluster *cluster = arg;

    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    TAILQ_CONCAT(&all, &cluster->waiters, link);
    pthread_mutex_unlock(&cluster->lock);
    if (!TAILQ_EMPTY(&all) && !cluster->is_stopped)
        evtimer_add(cluster->checker, &delay);
    for (struct cluster_waiter *waiter = TAILQ_FIRST(&all), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        cluster_wait(cluster, waiter);
    }
}

void cluster_wait(struct cluster *cluster, struct cluster_waiter *waiter)
{
    const struct timeval delay = timeval_from_ms(WAITERS_CHECK_MS);
    int64_t now_ms = clock_now_ms();
    int code = 0;

    lock_lineup(cluster);
    if (waiter->end_ms == 0)
        waiter->end_ms =
            (cluster->emptied_ms ? cluster->emptied_ms : now_ms) + cluster->config.patience_ms;
    if (cluster->is_stopped)
        code = -ECANCELED;
    else if (now_ms >= waiter->end_ms || !cluster->checker)
        code = -ENOTCONN;
    bool waits = code == 0 && waiter->seen == cluster->generation;
    if (waits) {
        TAILQ_INSERT_TAIL(&cluster->waiters, waiter, link);
        if (!evtimer_pending(cluster->checker, NULL))
            evtimer_add(cluster->checker, &delay);
    }
    pthread_mutex_unlock(&cluster->lock);
    if (!waits)
        waiter->wake(waiter, code);
}

static void nudge_later(struct cluster *cluster)
{
    const struct timeval delay = timeval_from_ms(cluster->config.silence_ms / NUDGES_PER_SILENCE);

    evtimer_add(cluster->nudger, &delay);
}

/*
 * A channel notices silence only while it awaits something. So while the cluster is in use all are
 * kept awaiting, or a reader would wait for each worker of a lost rack in turn.
 */
static void nudge_all(evutil_socket_t none, short what, void *arg)
{
    struct cluster *cluster = arg;

    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    for (size_t i = 0; !cluster->is_stopped && i < cluster->count; i++)
        peer_nudge(cluster->peers[i]);
    if (--cluster->nudges_left > 0 && !cluster->is_stopped)
        nudge_later(cluster);
    pthread_mutex_unlock(&cluster->lock);
}

/* Under the lock. */
static void note_use(struct cluster *cluster)
{
    if (cluster->count < 2 || cluster->is_stopped)
        return;
    if (cluster->nudges_left == 0)
        nudge_later(cluster);
    cluster->nudges_left = NUDGES_PER_SILENCE;
}

void cluster_note_change(void *arg)
{
    struct cluster *cluster = arg;

    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    cluster_redraw(cluster);
    pthread_mutex_unlock(&cluster->lock);
}

static int start_network(struct cluster *cluster, struct error *err)
{
    struct cluster_config *config = &cluster->config;

    if (config->threads == 0)
        config->threads = MIN(MAX(thread_cpu_count() / CPUS_PER_THREAD, 1U), THREADS_DEFAULT_MAX);
    int rc = pool_create(config->buffer_bytes, &cluster->pool, err);
    if (rc == 0 && config->has_berths)
        pool_allow_berths(cluster->pool);
    for (unsigned i = 0; rc == 0 && i < config->threads; i++)
        rc = loop_start("warmfs-channel", &cluster->loops[i], err);
    if (rc < 0)
        return rc;
    cluster->checker = evtimer_new(loop_base(cluster->loops[0]), check_waiters, cluster);
    cluster->nudger = evtimer_new(loop_base(cluster->loops[0]), nudge_all, cluster);
    if (config->own)
        cluster->own = cluster_embed_own(cluster, &(struct member){"embedded"}, "");
    if (!cluster->checker || !cluster->nudger || (config->own && !cluster->own))
        return error_no_memory(err);
    return cluster_change_members(cluster, &(struct member){0}, 0, err);
}

static int start_peers(struct cluster *cluster, struct error *err)
{
    struct worker *own = cluster->config.own;

    if (own && !(cluster->shortcut = shortcut_create_embedded(own)))
        return error_no_memory(err);
    return cluster->config.has_members
               ? start_network(cluster, err)
               : cluster_change_members(cluster, &(struct member){"embedded"}, 1, err);
}

int cluster_start(const struct cluster_config *config, struct cluster **out, struct error *err)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);

    if (!cluster)
        return error_no_memory(err);
    cluster->config = *config;
    if (config->silence_ms == 0)
        cluster->config.silence_ms = SILENCE_DEFAULT_MS;
    pthread_mutex_init(&cluster->change_lock, NULL);
    pthread_mutex_init(&cluster->lock, NULL);
    TAILQ_INIT(&cluster->waiters);
    (void)!getentropy(&cluster->seed, sizeof cluster->seed); /* it only spreads the load */

    int rc = start_peers(cluster, err);
    if (rc < 0) {
        cluster_stop(cluster);
        cluster_free(cluster);
        return rc;
    }
    if (!config->is_unlisted)
        metrics_register(&cluster->collector, cluster_collect);
    *out = cluster;
    return 0;
}

static void cancel_waiters(void *arg)
{
    struct cluster *cluster = arg;

    if (cluster->nudger)
        event_del(cluster->nudger);
    event_del(cluster->checker);
    check_waiters(-1, 0, cluster);
}

void cluster_stop(struct cluster *cluster)
{
    if (!cluster)
        return;
    pthread_mutex_lock(&cluster->change_lock);
    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    cluster->is_stopped = true;
    pthread_mutex_unlock(&cluster->lock);
    for (size_t i = 0; i < cluster->count; i++)
        peer_stop(cluster->peers[i]);
    if (cluster->checker)
        loop_call(cluster->loops[0], cancel_waiters, cluster);
    pthread_mutex_unlock(&cluster->change_lock);
}

static void await_unheld(const struct peer *peer)
{
    while (peer && peer_is_held(peer))
        clock_sleep_ms(1);
}

void cluster_drain(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->count; i++)
        await_unheld(cluster->peers[i]);
    for (size_t i = 0; i < cluster->retired_count; i++)
        await_unheld(cluster->retired[i]);
    await_unheld(cluster->last_resort);
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    metrics_unregister(&cluster->collector);
    for (size_t i = 0; i < cluster->count; i++)
        peer_free(cluster->peers[i]);
    for (size_t i = 0; i < cluster->retired_count; i++)
        peer_free(cluster->retired[i]);
    peer_free(cluster->own);
    peer_free(cluster->last_resort);
    shortcut_destroy(cluster->shortcut);
    if (cluster->checker)
        event_free(cluster->checker);
    if (cluster->nudger)
        event_free(cluster->nudger);
    for (size_t i = 0; i < ARRAY_SIZE(cluster->loops); i++)
        loop_stop(cluster->loops[i]);
    pool_destroy(cluster->pool);
    lineup_free(&cluster->lineup);
    free(cluster->peers);
    free(cluster->retired);
    free(cluster);
}

int cluster_set_last_resort(struct cluster *cluster, struct service *service, struct error *err)
{
    cluster->last_resort =
        peer_embed(&(struct member){"fallback"}, service, (struct identity){0}, "");
    return cluster->last_resort ? 0 : error_no_memory(err);
}

struct peer *cluster_own(struct cluster *cluster)
{
    return cluster->own ? peer_hold(cluster->own) : NULL;
}

struct peer *cluster_last_resort(struct cluster *cluster)
{
    bool is_allowed = cluster->last_resort && cluster_census(cluster).refusing == 0;

    return is_allowed ? peer_hold(cluster->last_resort) : NULL;
}

const struct cluster_config *cluster_config(const struct cluster *cluster)
{
    return &cluster->config;
}

struct census cluster_census(struct cluster *cluster)
{
    struct census census = lock_lineup(cluster)->census;

    pthread_mutex_unlock(&cluster->lock);
    return census;
}

void cluster_explain(struct cluster *cluster, int code, struct error *err)
{
    struct peer *witness = NULL;
    struct census census = lock_lineup(cluster)->census;

    for (size_t i = cluster->count; i-- > 0;) {
        struct peer_status status = peer_status(cluster->peers[i]);

        if (census.refusing > 0 ? status.refuses_key : !status.is_up)
            witness = cluster->peers[i];
    }
    if (witness)
        peer_hold(witness);
    pthread_mutex_unlock(&cluster->lock);

    struct error trouble = witness ? peer_route(witness).trouble : (struct error){0};
    if (trouble.code < 0 && census.down > 1)
        error_set(err, code, "%zu workers are down, such as %s: %s", census.down,
                  peer_member(witness)->name, trouble.text);
    else if (trouble.code < 0)
        error_set(err, code, "worker %s: %s", peer_member(witness)->name, trouble.text);
    else if (census.members == 0)
        error_set(err, code, "--workers names no worker just now");
    else
        error_set(err, code, "--workers names %zu just now", census.up);
    peer_let_go(witness);
}

size_t cluster_peers(struct cluster *cluster, size_t first, struct peer **out, size_t room)
{
    size_t count = 0;

    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    for (; count < room && first + count < cluster->count; count++)
        out[count] = peer_hold(cluster->peers[first + count]);
    pthread_mutex_unlock(&cluster->lock);
    return count;
}

struct peer *cluster_worker(struct cluster *cluster, size_t index)
{
    const struct lineup *lineup = lock_lineup(cluster);
    struct peer *peer = index < lineup->census.up ? peer_hold(lineup->workers[index].peer) : NULL;

    pthread_mutex_unlock(&cluster->lock);
    return peer;
}

size_t cluster_contenders(struct cluster *cluster, struct peer **peers, struct contender *out,
                          size_t room)
{
    const struct lineup *lineup = lock_lineup(cluster);
    size_t count = MIN(lineup->census.up, room);

    for (size_t i = 0; i < count; i++) {
        peers[i] = peer_hold(lineup->workers[i].peer);
        out[i] = lineup->contenders[i];
    }
    pthread_mutex_unlock(&cluster->lock);
    return count;
}

struct choice cluster_choose(struct cluster *cluster, uint64_t key, unsigned replicas, double after)
{
    if (!cluster->config.has_members) /* nothing changes, so readers need not meet at the lock */
        return (struct choice){after == 0 ? peer_hold(cluster->peers[0]) : NULL, 1};

    struct choice choice = lineup_choose(lock_lineup(cluster), key, replicas, after, cluster->seed);
    note_use(cluster);
    pthread_mutex_unlock(&cluster->lock);
    return choice;
}

static struct choice choose_block(struct cluster *cluster, struct file_key file, unsigned replicas,
                                  uint64_t offset)
{
    const struct block_id block = block_id_at(file, offset);

    return cluster_choose(cluster, placement_block_key(&block), replicas, 0);
}

struct choice cluster_choose_run(struct cluster *cluster, struct file_key file, unsigned replicas,
                                 uint64_t offset, uint64_t *length)
{
    struct choice first = choose_block(cluster, file, replicas, offset);

    for (uint64_t at = round_down(offset, BLOCK_BYTES) + BLOCK_BYTES; at < offset + *length;
         at += BLOCK_BYTES) {
        struct choice next = choose_block(cluster, file, replicas, at);

        if (next.peer != first.peer || next.is_replica != first.is_replica)
            *length = at - offset;
        peer_let_go(next.peer);
    }
    return first;
}

struct loop *cluster_reply_loop(struct cluster *cluster)
{
    bool has_one = cluster->config.threads == 1 && cluster_census(cluster).near == 0;

    return has_one ? cluster->loops[0] : NULL;
}

struct pool *cluster_pool(struct cluster *cluster)
{
    return cluster->pool;
}

uint64_t cluster_buffer_bytes(struct cluster *cluster)
{
    return cluster->pool ? pool_bytes(cluster->pool) : UINT64_MAX;
}

uint64_t cluster_generation(struct cluster *cluster)
{
    return cluster->generation;
}

bool cluster_is_stopped(const struct cluster *cluster)
{
    return cluster->is_stopped;
}
