/*
 * Keeps a peer for each member. One that has left is stopped at once, and freed at a later change
 * of members, when no call holds it.
 */
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/waits.h"
#include "client/cluster_state.h"

#define REDIAL_PATIENCE_MS 100 /* a connection that was only reset is back within this */

static bool has_address(const struct addresses *addresses, const union address *wanted)
{
    for (unsigned i = 0; i < addresses->count; i++)
        if (address_equal(&addresses->items[i], wanted))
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

struct peer *cluster_embed_own(struct cluster *cluster, const struct member *member,
                               const char *reason)
{
    return peer_embed(member, shortcut_service(cluster->shortcut),
                      worker_identity(cluster->config.own), reason);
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
        .own_service = config->own ? shortcut_service(cluster->shortcut) : NULL,
        .changed = cluster_note_change,
        .owner = cluster};
    struct peer *peer = NULL;
    struct error err;

    if (config->own && config->advertised && has_address(&member->addresses, config->advertised))
        return cluster_embed_own(cluster, member, "it is this process");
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

    waits_lock(&cluster->lock, WAIT_CLUSTER_LOCK);
    lineup.has_warned = cluster->lineup.has_warned;
    lineup_free(&cluster->lineup);
    cluster->lineup = lineup;
    cluster->peers = peers;
    cluster->count = count;
    cluster_redraw(cluster);
    pthread_mutex_unlock(&cluster->lock);

    for (size_t i = 0; i < old_count; i++) {
        if (find_peer(peers, count, peer_member(old[i])) != old[i]) {
            log_info("worker %s has left or moved", peer_member(old[i])->name);
            retire(cluster, old[i]);
        }
    }
    free(old);
}

int cluster_change_members(struct cluster *cluster, const struct member *list, size_t count,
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
                       : cluster_embed_own(cluster, member, "no --workers were given");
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
    if (!cluster->is_stopped && cluster_change_members(cluster, list, count, &err) < 0)
        log_error("cannot follow a change of workers: %s", err.text);
    pthread_mutex_unlock(&cluster->change_lock);
}
