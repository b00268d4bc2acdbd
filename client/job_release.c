/*
 * Unpin and free. Both go to every worker, since placement may have been different when the blocks
 * came. Unpin goes by path alone, so it needs no origin and reaches what is no longer there.
 */
#include "client/internal.h"
#include "client/job_state.h"

#define PEERS_AT_ONCE 64

struct freeing {
    struct job *job;
    struct bits pinned; /* files, by their places in the list */
};

static bool is_in_cast(const struct courier *courier, struct peer *peer)
{
    const struct peer_status status = peer_status(peer);

    for (size_t i = 0; i < courier->count; i++)
        if (courier->depots[i].peer == peer ||
            (status.is_up && courier->depots[i].instance == status.identity.instance))
            return true;
    return false;
}

/* A member that is not in the cast is a failure. */
static int draw_everyone(struct job *job, struct error *err)
{
    struct courier *courier = &job->courier;
    struct peer *peers[PEERS_AT_ONCE];
    size_t members = 0;

    if (courier_draw(courier, err) < 0)
        return err->code;
    for (size_t count; (count = cluster_peers(courier->cluster, members, peers, PEERS_AT_ONCE));
         members += count) {
        for (size_t i = 0; i < count; i++) {
            struct error cause = peer_route(peers[i]).trouble;

            if (cause.code == 0)
                error_set(&cause, -ENOTCONN, "it has only just come back");
            error_wrap(&cause, "it is down, and keeps what it has");
            if (!is_in_cast(courier, peers[i])) {
                job->status.counts.workers_down++;
                job_fail_worker(job, peers[i], cause.text);
            }
            peer_let_go(peers[i]);
        }
    }
    if (members == 0)
        cluster_explain(courier->cluster, -ENOTCONN, err);
    return members == 0 ? err->code : 0;
}

static void tell_everyone(struct courier *courier, const struct docket *docket,
                          const struct writer *item)
{
    for (size_t i = 0; i < courier->count; i++)
        if (!courier->depots[i].has_failed)
            courier_add(courier, &courier->depots[i], docket, item);
}

/* Returns whether it went well. A worker that has failed once is told no more. */
static bool check_outcome(struct job *job, struct depot *depot, const struct outcome *outcome)
{
    if (outcome->code < 0 && !depot->has_failed) {
        depot->has_failed = true;
        job_fail_worker(job, depot->peer, outcome->cause);
    }
    return outcome->code == 0;
}

static void heard_unpin(void *owner, struct depot *depot, const struct docket *docket,
                        const struct outcome *outcome)
{
    struct job *job = owner;

    if (check_outcome(job, depot, outcome))
        job->status.counts.released_bytes += outcome->bytes;
}

/* A path too long for its store has no pins. */
static void unpin_below(struct job *job, const struct node *top, const char *path)
{
    char whole[PATH_LENGTH_MAX + 1];
    uint8_t memory[CALL_BODY_MAX];
    struct writer item = writer_over(memory, sizeof memory);

    if (path_join(whole, top->path, path) < 0 || !path_is_valid(whole))
        return;
    place_put(&item, &(struct place){job->client->served[top->source].store, whole});
    tell_everyone(&job->courier, &(struct docket){0}, &item);
}

static int unpin_path(struct job *job, uint64_t anchor, const char *path, struct error *err)
{
    struct client *client = job->client;
    struct node_copy top;

    if (namespace_get(client->names, anchor, &top, err) < 0)
        return err->code;
    if (client_source(client, &top.node)) {
        unpin_below(job, &top.node, path);
        return 0;
    }
    for (uint32_t i = 0; i < client->branch_count; i++) {
        const struct source *source = client->branches[i].source;
        const char *rest = *path ? path_below(source->name, path) : "";

        if (rest && namespace_find(client->names, anchor, source->name, &top, err) > 0 &&
            top.node.source == i)
            unpin_below(job, &top.node, rest);
    }
    return 0;
}

static int unpin_paths(struct job *job, enum unpin_scope scope, struct error *err)
{
    const char *path;
    uint64_t anchor;

    courier_begin(&job->courier, OP_UNPIN, &(struct order_head){scope, .salt = job->client->salt},
                  heard_unpin, job);
    int rc = spool_rewind(&job->paths, err);
    while (rc == 0 && (rc = job_next_path(job, &anchor, &path, err)) > 0)
        rc = job_check(job, err) < 0 ? err->code : unpin_path(job, anchor, path, err);
    courier_end(&job->courier, rc == 0);
    return rc;
}

int job_unpin(struct job *job, struct error *err)
{
    if (job_await_go(job, err) < 0 || draw_everyone(job, err) < 0)
        return err->code;
    return unpin_paths(job, UNPIN_ALL, err);
}

int job_unpin_older(struct job *job, struct error *err)
{
    return unpin_paths(job, UNPIN_OLDER, err);
}

static void heard_undo(void *owner, struct depot *depot, const struct docket *docket,
                       const struct outcome *outcome)
{
    check_outcome(owner, depot, outcome);
}

void job_unpin_ticket(struct job *job, uint64_t ticket)
{
    struct error ignored; /* those that it has drawn are still told */

    draw_everyone(job, &ignored);
    courier_begin(&job->courier, OP_UNPIN, &(struct order_head){UNPIN_TICKET, ticket}, heard_undo,
                  job);
    tell_everyone(&job->courier, &(struct docket){0}, &(struct writer){0});
    courier_end(&job->courier, true);
}

static void heard_settled(void *owner, struct depot *depot, const struct docket *docket,
                          const struct outcome *outcome)
{
    struct job *job = owner;

    if (outcome->code != -ENOTCONN || job->config.kind == JOB_FREE)
        check_outcome(job, depot, outcome);
}

void job_settle(struct job *job)
{
    courier_begin(&job->courier, OP_SETTLE, &(struct order_head){0}, heard_settled, job);
    tell_everyone(&job->courier, &(struct docket){0}, &(struct writer){0});
    courier_end(&job->courier, true);
}

static void heard_free(void *owner, struct depot *depot, const struct docket *docket,
                       const struct outcome *outcome)
{
    struct freeing *freeing = owner;
    struct job_counts *counts = &freeing->job->status.counts;

    if (!check_outcome(freeing->job, depot, outcome))
        return;
    counts->freed_bytes += outcome->bytes;
    if (outcome->flags & OUTCOME_PINNED)
        counts->pinned_files += bits_add(&freeing->pinned, docket->number);
}

static void free_file(struct job *job, const struct node *file, uint64_t number)
{
    struct range range = {client_file_ref(job->client, file)};

    job->config.freed(job->config.owner, file->ino);
    for (; range.offset < range.file.size; range.offset += range.length) {
        uint8_t memory[CALL_BODY_MAX];
        struct writer item = writer_over(memory, sizeof memory);

        range.length = MIN(range.file.size - range.offset, LOAD_RANGE_BYTES_MAX);
        range_put(&item, &range);
        tell_everyone(&job->courier, &(struct docket){number}, &item);
    }
}

int job_free(struct job *job, struct error *err)
{
    struct freeing freeing = {job};
    struct planned_file file;

    if (job_list_files(job, err) < 0 || job_await_go(job, err) < 0 || draw_everyone(job, err) < 0)
        return err->code;
    courier_begin(&job->courier, OP_FREE, &(struct order_head){0}, heard_free, &freeing);
    int rc = spool_rewind(&job->files, err);
    for (uint64_t number = 0; rc == 0 && (rc = job_next_file(job, &file, err)) > 0; number++) {
        free_file(job, &file.copy.node, number);
        rc = job_check(job, err);
    }
    courier_end(&job->courier, rc == 0);
    if (rc == 0)
        job_settle(job);
    bits_clear(&freeing.pinned);
    return rc;
}
