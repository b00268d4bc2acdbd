#include "client/job_copies.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "client/internal.h"

#define TIGHT_SHARE 8 /* of the room, at most, is left over */
#define NO_WORKER_WAIT_MS 10000
#define NO_WORKER_CHECK_MS 20
#define RECAST_PAUSE_MS 100 /* a worker that is stopping says so before it is seen to be down */

void copies_send(struct loading *loading, const struct copy *copy)
{
    uint8_t memory[CALL_BODY_MAX];
    struct writer item = writer_over(memory, sizeof memory);

    range_put(&item, &copy->block);
    courier_add(&loading->job->courier, copy->depot, &copy->docket, &item);
}

int copies_check(struct loading *loading, struct error *err)
{
    if (job_check(loading->job, err) < 0)
        return err->code;
    if (loading->missing.failed || loading->loose.failed || loading->failed.failed)
        return error_no_memory(err);
    if (loading->fatal.code < 0) {
        *err = loading->fatal;
        return err->code;
    }
    if (loading->must_rank_again || courier_is_outdated(&loading->job->courier))
        return error_set(err, -EAGAIN, "the workers keep coming and going");
    return 0;
}

static int visit_file(struct loading *loading, const struct planned_file *planned, uint64_t *number,
                      copy_visitor *visit, struct error *err)
{
    const struct node *file = &planned->copy.node;
    struct range block = {client_file_ref(loading->job->client, file)};

    for (; block.offset < block.file.size; block.offset += BLOCK_BYTES) {
        const struct block_id id = block_id_at(file->key, block.offset);
        struct depot *ranked[SOURCE_REPLICAS_MAX];

        ranked[0] = NULL;
        size_t count =
            courier_rank(&loading->job->courier, &id, file->source, ranked, planned->replicas);
        block.length = block_size(&id, block.file.size);
        for (size_t rank = 0; rank < MAX(count, 1U); rank++) {
            block.is_replica = rank > 0;
            const struct copy copy = {
                {*number + rank, file->ino, (uint32_t)block.length, file->source},
                block,
                ranked[rank]};
            if (copies_check(loading, err) < 0 || visit(loading, &copy, err) < 0)
                return err->code;
        }
        *number += planned->replicas;
    }
    return 0;
}

int copies_pass(struct loading *loading, enum op op, copy_visitor *visit, courier_heard *heard,
                struct error *err)
{
    struct job *job = loading->job;
    struct planned_file file;
    uint64_t number = 0;

    courier_begin(&job->courier, op, &(struct order_head){.mark = loading->ticket}, heard, loading);
    int rc = spool_rewind(&job->files, err);
    while (rc == 0 && (rc = job_next_file(job, &file, err)) > 0)
        rc = visit_file(loading, &file, &number, visit, err);
    courier_end(&job->courier, !job->is_cancelled);
    return rc < 0 ? rc : copies_check(loading, err);
}

void copies_fail(struct loading *loading, const struct docket *docket, const char *cause)
{
    bits_add(&loading->failed, docket->number);
    for (size_t i = 0; i < loading->cause_count; i++)
        if (loading->causes[i].ino == docket->ino)
            return;
    if (loading->cause_count < ARRAY_SIZE(loading->causes))
        loading->causes[loading->cause_count++] =
            (typeof(*loading->causes)){docket->ino, strdup(cause)};
}

void copies_forget_failures(struct loading *loading)
{
    while (loading->cause_count > 0)
        free(loading->causes[--loading->cause_count].text);
    bits_clear(&loading->failed);
    loading->last_changed = 0;
}

static int ask_about(struct loading *loading, const struct copy *copy, struct error *err)
{
    bits_add(&loading->missing, copy->docket.number);
    if (copy->depot)
        copies_send(loading, copy);
    else
        copies_fail(loading, &copy->docket, "no worker that is up serves its source");
    return 0;
}

static void heard_survey(void *owner, struct depot *depot, const struct docket *docket,
                         const struct outcome *outcome)
{
    struct loading *loading = owner;
    bool is_wanted = !bits_has(&loading->failed, docket->number);
    uint8_t flags = outcome->flags;

    if (outcome->code == -ENXIO) /* readers pass over such a worker too */
        depot->lacks[docket->source] = loading->must_rank_again = true;
    else if (outcome->code < 0 && outcome->code != -ENOTCONN)
        error_set(&loading->fatal, -EIO, "%s", outcome->cause);
    if (outcome->code < 0)
        return;
    if (is_wanted && !(flags & OUTCOME_PINNED)) /* as after an unpin meanwhile */
        loading->has_pinned_all = false;
    depot->wanted_bytes += outcome->bytes;
    depot->resident_bytes += flags & OUTCOME_RESIDENT ? outcome->bytes : 0;
    depot->pinned_bytes += flags & OUTCOME_PINNED ? outcome->bytes : 0;
    if (!(flags & OUTCOME_RESIDENT)) {
        depot->missing_bytes += is_wanted ? docket->size : 0;
        return;
    }
    bits_remove(&loading->missing, docket->number);
    if (!(flags & OUTCOME_KEPT)) {
        bits_add(&loading->loose, docket->number);
        loading->loose_count += is_wanted;
    }
}

/* Keeps the cast while it can. */
static int draw_workers(struct loading *loading, struct error *err)
{
    struct job *job = loading->job;
    struct courier *courier = &job->courier;

    if (courier->count > 0 && !courier_is_outdated(courier))
        return courier_ask_rooms(courier, err);
    clock_sleep_ms(courier->count > 0 ? RECAST_PAUSE_MS * (int64_t)loading->recasts : 0);
    loading->has_pinned_all = false;
    for (int64_t end_ms = clock_now_ms() + NO_WORKER_WAIT_MS;; clock_sleep_ms(NO_WORKER_CHECK_MS)) {
        if (job_check(job, err) < 0 || courier_draw(courier, err) < 0)
            return err->code;
        loading->counts->workers_down = cluster_census(courier->cluster).down;
        if (courier->count > 0 && !courier_is_outdated(courier))
            return 0;
        if (clock_now_ms() > end_ms) {
            cluster_explain(courier->cluster, -ENOTCONN, err);
            return -ENOTCONN;
        }
    }
}

static uint64_t pinned_by_others(const struct depot *depot)
{
    return depot->room.pinned_bytes - MIN(depot->pinned_bytes, depot->room.pinned_bytes);
}

static uint64_t room_at(const struct loading *loading, const struct depot *depot)
{
    uint64_t all = loading->is_pin ? depot->room.pin_bytes_max : depot->room.capacity_bytes;

    return all - MIN(pinned_by_others(depot), all);
}

static void explain_misfit(struct loading *loading, const struct depot *depot, size_t others)
{
    struct error *misfit = &loading->job->status.misfit;
    char worker[ERROR_TEXT_MAX / 2] = "the cache";
    char pins[64] = "";
    char more[64] = "";

    if (cluster_config(loading->job->courier.cluster)->has_members)
        (void)snprintf(worker, sizeof worker, "worker %s", peer_member(depot->peer)->name);
    if (pinned_by_others(depot) > 0)
        (void)snprintf(pins, sizeof pins, " beside %s of other pins",
                       units_size(pinned_by_others(depot)).text);
    if (others > 0)
        (void)snprintf(more, sizeof more, ", and %zu more %s short of room", others,
                       others == 1 ? "worker is" : "workers are");
    error_set(misfit, -ENOSPC, "%s would have to hold %s, but has room %s %s%s%s", worker,
              units_size(depot->wanted_bytes).text, loading->is_pin ? "to pin" : "for",
              units_size(room_at(loading, depot)).text, pins, more);
}

/* A block takes a little more room than its size, by as much as the survey has shown. */
static uint64_t affordable_bytes(const struct depot *depot, uint64_t room)
{
    if (room <= depot->resident_bytes)
        return 0;
    return (uint64_t)((long double)(room - depot->resident_bytes) * depot->missing_bytes /
                      (depot->wanted_bytes - depot->resident_bytes));
}

/* Sets what each worker may still be given, and how much that is in all. */
static void judge_fit(struct loading *loading)
{
    const struct courier *courier = &loading->job->courier;
    const struct depot *worst = NULL;
    uint64_t worst_excess = 0;
    uint64_t affordable = 0;
    size_t short_count = 0;

    loading->missing_bytes = 0;
    loading->is_tight = false;
    for (struct depot *depot = courier->depots; depot < courier->depots + courier->count; depot++) {
        uint64_t room = room_at(loading, depot);
        uint64_t excess = depot->wanted_bytes - MIN(room, depot->wanted_bytes);

        depot->spare_bytes = excess > 0 ? affordable_bytes(depot, room) : depot->missing_bytes;
        loading->missing_bytes += depot->missing_bytes;
        affordable += depot->spare_bytes;
        loading->is_tight |= depot->wanted_bytes > room - room / TIGHT_SHARE;
        short_count += excess > 0;
        if (excess > worst_excess) {
            worst_excess = excess;
            worst = depot;
        }
    }
    loading->fits = !worst;
    loading->job->status.misfit.code = 0;
    if (worst)
        explain_misfit(loading, worst, short_count - 1);
    loading->counts->due_bytes = loading->counts->fetched_bytes +
                                 (is_streaming(loading) ? loading->missing_bytes : affordable);
}

static uint64_t missing_bytes_of(const struct loading *loading, const struct planned_file *file,
                                 uint64_t *number, bool *has_failed)
{
    uint64_t size = file->copy.node.entry.size;
    uint64_t bytes = 0;

    for (uint64_t offset = 0; offset < size; offset += BLOCK_BYTES) {
        bool is_missing = false;

        for (unsigned rank = 0; rank < file->replicas; rank++, ++*number) {
            is_missing |= bits_has(&loading->missing, *number) ||
                          (loading->has_pinned && bits_has(&loading->loose, *number));
            *has_failed |= bits_has(&loading->failed, *number);
        }
        bytes += is_missing ? MIN(BLOCK_BYTES, size - offset) : 0;
    }
    return bytes;
}

/* Files with causes of their own come first among those that are named. */
static void fail_file(struct loading *loading, uint64_t ino, bool has_failed, size_t *causes_left)
{
    struct job *job = loading->job;
    const char *cause = "other data keeps taking its place in the cache";

    if (has_failed)
        cause = "it could not be fetched";
    else if (loading->surrender.code < 0)
        cause = "the load ended before its turn";
    else if (!loading->fits)
        cause = "there is no room for it";
    for (size_t i = 0; has_failed && i < loading->cause_count; i++) {
        if (loading->causes[i].ino == ino && loading->causes[i].text) {
            job_fail_path(job, ino, "", loading->causes[i].text);
            --*causes_left;
            return;
        }
    }
    if (job->named_count + *causes_left < JOB_FAILURES_NAMED)
        job_fail_path(job, ino, "", cause);
    else
        loading->counts->failures++;
}

int copies_add_up(struct loading *loading, bool is_verdict, struct error *err)
{
    struct job_counts *counts = loading->counts;
    size_t causes_left = loading->cause_count;
    uint64_t missing_bytes = 0;
    uint64_t missing_files = 0;
    uint64_t number = 0;
    struct planned_file file;

    int rc = spool_rewind(&loading->job->files, err);
    while (rc == 0 && (rc = job_next_file(loading->job, &file, err)) > 0) {
        bool has_failed = false;
        uint64_t bytes = missing_bytes_of(loading, &file, &number, &has_failed);

        missing_bytes += bytes;
        missing_files += bytes > 0;
        if (bytes > 0 && is_verdict)
            fail_file(loading, file.copy.node.ino, has_failed, &causes_left);
        rc = job_check(loading->job, err);
    }
    counts->resident_bytes = counts->bytes - missing_bytes;
    counts->missing_files = missing_files;
    return rc;
}

static int survey_once(struct loading *loading, struct error *err)
{
    struct courier *courier = &loading->job->courier;

    for (struct depot *depot = courier->depots; depot < courier->depots + courier->count; depot++)
        depot->wanted_bytes = depot->resident_bytes = depot->pinned_bytes = depot->missing_bytes =
            0;
    bits_clear(&loading->missing);
    bits_clear(&loading->loose);
    loading->loose_count = 0;
    loading->must_rank_again = false;
    return copies_pass(loading, OP_SURVEY, ask_about, heard_survey, err);
}

/* Each new ranking passes over one more worker, so only new casts need a bound. */
int copies_survey(struct loading *loading, struct error *err)
{
    int rc;

    do {
        rc = draw_workers(loading, err);
        if (rc < 0)
            return rc;
        do
            rc = survey_once(loading, err);
        while (rc == -EAGAIN && !courier_is_outdated(&loading->job->courier));
    } while (rc == -EAGAIN && ++loading->recasts < RECASTS_MAX);
    if (rc == 0)
        judge_fit(loading);
    return rc;
}
