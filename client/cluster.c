/*
 * Keeps a peer for each member, and draws the line-up afresh when it is next needed after any of
 * them has changed. A peer that has left is stopped at once, and freed at a later change of
 * members, when no call holds it.
 */
#include "client/cluster.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "client/lineup.h"

#define SILENCE_DEFAULT_MS 2000
#define PATIENCE_DEFAULT_MS 20000
#define REDIAL_PATIENCE_MS 100 /* a connection that was only reset is back within this */
#define WAITERS_CHECK_MS 250
#define CPUS_PER_THREAD 8U
#define THREADS_DEFAULT_MAX 8U

TAILQ_HEAD(waiters, cluster_waiter);

struct cluster {
    struct cluster_config config;
    uint64_t seed;
    struct pool *pool;
    struct loop *loops[CLUSTER_THREADS_MAX];
    struct event *checker; /* on the first loop; NULL without members */
    struct peer *own;
    struct peer *last_resort;

    pthread_mutex_t change_lock; /* one change of members at a time; over these */
    unsigned started_count;
    struct peer **retired;
    size_t retired_count, retired_capacity;

    pthread_mutex_t lock; /* over the rest; `peers` changes under both */
    _Atomic bool is_stopped;
    struct peer **peers; /* in order of name */
    size_t count;
    struct lineup lineup;
    _Atomic uint64_t generation;
    uint64_t drawn_generation;
    int64_t emptied_ms; /* when the last worker was found to be lost; 0 while one is up */
    struct waiters waiters;
};

/* Returns with the lock held. */
static struct lineup *lock_lineup(struct cluster *cluster)
{
    pthread_mutex_lock(&cluster->lock);
    uint64_t generation = cluster->generation;
    if (cluster->drawn_generation != generation) {
        cluster->drawn_generation = generation;
        lineup_draw(&cluster->lineup, cluster->peers, cluster->count);
        if (cluster->lineup.census.up > 0)
            cluster->emptied_ms = 0;
        else if (cluster->emptied_ms == 0)
            cluster->emptied_ms = clock_now_ms();
    }
    return &cluster->lineup;
}

static void check_waiters(evutil_socket_t none, short what, void *arg)
{
    const struct timeval delay = timeval_from_ms(WAITERS_CHECK_MS);
    struct waiters all = TAILQ_HEAD_INITIALIZER(all);
    struct cluster *cluster = arg;

    pthread_mutex_lock(&cluster->lock);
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

static void note_change(void *arg)
{
    struct cluster *cluster = arg;

    pthread_mutex_lock(&cluster->lock);
    cluster->generation++;
    if (!TAILQ_EMPTY(&cluster->waiters))
        event_active(cluster->checker, 0, 0);
    pthread_mutex_unlock(&cluster->lock);
}

static bool has_address(const struct addresses *addresses, const union address *wanted)
{
    for (unsigned i = 0; i < addresses->count; i++)
        if (strcmp(address_format(&addresses->items[i]).text, address_format(wanted).text) == 0)
            return true;
    return false;
}

/* A host's addresses may come in another order each time. */
static bool is_same_place(const struct member *one, const struct member *other)
{
    bool is_same = one->addresses.count == other->addresses.count;

    for (unsigned i = 0; is_same && i < one->addresses.count; i++)
        is_same = has_address(&other->addresses, &one->addresses.items[i]);
    return is_same;
}

static struct peer *embed_own(struct cluster *cluster, const struct member *member,
                              const char *reason)
{
    struct worker *own = cluster->config.own;

    return peer_embed(member, worker_service(own), worker_identity(own), reason);
}

/* NULL if out of memory. */
static struct peer *start_peer(struct cluster *cluster, const struct member *member)
{
    const struct cluster_config *config = &cluster->config;
    const struct peer_config peer_config = {
        .channel = {.transport = config->transport,
                    .loop = cluster->loops[cluster->started_count++ % config->threads],
                    .pool = cluster->pool,
                    .silence_ms = config->silence_ms,
                    .patience_ms = REDIAL_PATIENCE_MS},
        .own = config->own,
        .changed = note_change,
        .owner = cluster};
    struct peer *peer = NULL;
    struct error err;

    if (config->own && config->advertised && has_address(&member->addresses, config->advertised))
        return embed_own(cluster, member, "it is this process");
    if (peer_start(&peer_config, member, &peer, &err) < 0)
        log_error("cannot use worker %s: %s", member->name, err.text);
    return peer;
}

static int compare_with_peer(const void *member, const void *peer)
{
    return strcmp(((const struct member *)member)->name,
                  peer_member(*(struct peer *const *)peer)->name);
}

static int compare_peers(const void *left, const void *right)
{
    return compare_with_peer(peer_member(*(struct peer *const *)left), right);
}

static struct peer *find_peer(struct peer *const *peers, size_t count, const struct member *member)
{
    struct peer *const *found =
        count > 0 ? bsearch(member, peers, count, sizeof(struct peer *), compare_with_peer) : NULL;

    return found && is_same_place(peer_member(*found), member) ? *found : NULL;
}

/* Out of memory, it is never freed. */
static void retire(struct cluster *cluster, struct peer *peer)
{
    struct peer **retired = array_make_room(cluster->retired, cluster->retired_count,
                                            &cluster->retired_capacity, sizeof(struct peer *));

    peer_stop(peer);
    if (retired) {
        cluster->retired = retired;
        cluster->retired[cluster->retired_count++] = peer;
    }
}

static void free_unheld(struct cluster *cluster)
{
    for (size_t i = cluster->retired_count; i-- > 0;) {
        if (!peer_is_held(cluster->retired[i])) {
            peer_free(cluster->retired[i]);
            cluster->retired[i] = cluster->retired[--cluster->retired_count];
        }
    }
}

/* Takes `peers` and `lineup`. */
static void install(struct cluster *cluster, struct peer **peers, size_t count,
                    struct lineup lineup)
{
    struct peer **old = cluster->peers;
    size_t old_count = cluster->count;

    pthread_mutex_lock(&cluster->lock);
    lineup.has_warned = cluster->lineup.has_warned;
    lineup_free(&cluster->lineup);
    cluster->lineup = lineup;
    cluster->peers = peers;
    cluster->count = count;
    cluster->generation++;
    pthread_mutex_unlock(&cluster->lock);
    note_change(cluster);

    for (size_t i = 0; i < old_count; i++) {
        if (find_peer(peers, count, peer_member(old[i])) != old[i]) {
            log_info("worker %s has left or moved", peer_member(old[i])->name);
            retire(cluster, old[i]);
        }
    }
    free(old);
}

static int change_members(struct cluster *cluster, const struct member *list, size_t count,
                          struct error *err)
{
    struct peer **peers = calloc(count + 1, sizeof(struct peer *));
    struct lineup lineup;
    size_t kept = 0;

    if (lineup_init(&lineup, count, err) < 0 || !peers) {
        lineup_free(&lineup);
        free(peers);
        return error_no_memory(err);
    }
    for (const struct member *member = list; member < list + count; member++) {
        struct peer *peer = find_peer(cluster->peers, cluster->count, member);

        if (!peer && cluster->count > 0)
            log_info("worker %s has joined", member->name);
        if (!peer)
            peer = cluster->config.has_members
                       ? start_peer(cluster, member)
                       : embed_own(cluster, member, "no --workers were given");
        if (peer)
            peers[kept++] = peer;
    }
    qsort(peers, kept, sizeof(struct peer *), compare_peers);
    install(cluster, peers, kept, lineup);
    free_unheld(cluster);
    return kept == count ? 0 : error_no_memory(err);
}

void cluster_set_members(void *arg, const struct member *list, size_t count)
{
    struct cluster *cluster = arg;
    struct error err;

    pthread_mutex_lock(&cluster->change_lock);
    if (!cluster->is_stopped && change_members(cluster, list, count, &err) < 0)
        log_error("cannot follow a change of workers: %s", err.text);
    pthread_mutex_unlock(&cluster->change_lock);
}

static int start_network(struct cluster *cluster, struct error *err)
{
    struct cluster_config *config = &cluster->config;

    if (config->threads == 0)
        config->threads = MIN(MAX(thread_cpu_count() / CPUS_PER_THREAD, 1U), THREADS_DEFAULT_MAX);
    int rc = pool_create(config->buffer_bytes, &cluster->pool, err);
    for (unsigned i = 0; rc == 0 && i < config->threads; i++)
        rc = loop_start("warmfs-channel", &cluster->loops[i], err);
    if (rc < 0)
        return rc;
    cluster->checker = evtimer_new(loop_base(cluster->loops[0]), check_waiters, cluster);
    if (config->own)
        cluster->own = embed_own(cluster, &(struct member){"embedded"}, "");
    if (!cluster->checker || (config->own && !cluster->own))
        return error_no_memory(err);
    return change_members(cluster, &(struct member){0}, 0, err);
}

int cluster_start(const struct cluster_config *config, struct cluster **out, struct error *err)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);

    if (!cluster)
        return error_no_memory(err);
    cluster->config = *config;
    if (config->silence_ms == 0)
        cluster->config.silence_ms = SILENCE_DEFAULT_MS;
    if (config->patience_ms == 0)
        cluster->config.patience_ms = PATIENCE_DEFAULT_MS;
    pthread_mutex_init(&cluster->change_lock, NULL);
    pthread_mutex_init(&cluster->lock, NULL);
    TAILQ_INIT(&cluster->waiters);
    (void)getentropy(&cluster->seed, sizeof cluster->seed); /* it only spreads the load */

    int rc = config->has_members ? start_network(cluster, err)
                                 : change_members(cluster, &(struct member){"embedded"}, 1, err);
    if (rc < 0) {
        cluster_stop(cluster);
        cluster_free(cluster);
        return rc;
    }
    *out = cluster;
    return 0;
}

static void cancel_waiters(void *arg)
{
    struct cluster *cluster = arg;

    event_del(cluster->checker);
    check_waiters(-1, 0, cluster);
}

void cluster_stop(struct cluster *cluster)
{
    if (!cluster)
        return;
    pthread_mutex_lock(&cluster->change_lock);
    pthread_mutex_lock(&cluster->lock);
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
    for (size_t i = 0; i < cluster->count; i++)
        peer_free(cluster->peers[i]);
    for (size_t i = 0; i < cluster->retired_count; i++)
        peer_free(cluster->retired[i]);
    peer_free(cluster->own);
    peer_free(cluster->last_resort);
    if (cluster->checker)
        event_free(cluster->checker);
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
        peer_embed(&(struct member){"origin"}, service, (struct identity){0}, "");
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

    pthread_mutex_lock(&cluster->lock);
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

struct choice cluster_choose(struct cluster *cluster, uint64_t key, unsigned replicas, double after)
{
    if (!cluster->config.has_members) /* nothing changes, so readers need not meet at the lock */
        return (struct choice){after == 0 ? peer_hold(cluster->peers[0]) : NULL, 1};

    struct choice choice = lineup_choose(lock_lineup(cluster), key, replicas, after, cluster->seed);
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
