/*
 * Load and pin, in rounds. A survey asks every worker about the blocks that are its to hold, and
 * shows whether they fit. What is missing is fetched, and the next survey judges that. So the
 * verdict always comes from a survey, and losing a worker only begins a new round.
 *
 * A pin first has the workers record every block, under the job's ticket. If the job then ends
 * early, they forget what only that ticket has pinned. If it runs to its end, they forget the other
 * pins under its paths: of files that have changed or gone, and of blocks that now belong
 * elsewhere.
 */
#include <sys/random.h>

#include "base/clock.h"
#include "client/job_copies.h"

#define ROUNDS_MAX 32
#define FRUITLESS_ROUNDS_MAX 4  /* in a row, after which no less is missing than at the best */
#define SMALL_BYTES (256 * KIB) /* such blocks fill any gap */
#define RELISTS_MAX 2           /* because files have changed */
#define FAILURES_IN_A_ROW_MAX 1000
#define PACE_STEP_MS 20
#define PACE_CREDIT_NS (250 * NS_PER_MS) /* how much of a lull it may make up for */

static void charge(struct loading *loading, uint32_t bytes)
{
    uint64_t rate = loading->job->bytes_per_s;

    if (rate > 0)
        loading->paced_ns = MAX(loading->paced_ns, clock_now_ns() - PACE_CREDIT_NS) +
                            (int64_t)((uint64_t)bytes * NS_PER_S / rate);
}

static int await_pace(struct loading *loading, struct error *err)
{
    for (int64_t early_ns; (early_ns = loading->paced_ns - clock_now_ns()) > 0;) {
        courier_idle(&loading->job->courier, MIN(early_ns / NS_PER_MS + 1, PACE_STEP_MS));
        if (copies_check(loading, err) < 0)
            return err->code;
    }
    return 0;
}

/* What is there is used, or kept, before anything can take its place. */
static int hold_loose(struct loading *loading, const struct copy *copy, struct error *err)
{
    if (bits_has(&loading->loose, copy->docket.number) &&
        !bits_has(&loading->failed, copy->docket.number))
        copies_send(loading, copy);
    return 0;
}

/* In a list that cannot fit, what was resident may have gone by the time of its turn. */
static int fetch_missing(struct loading *loading, const struct copy *copy, struct error *err)
{
    const struct docket *docket = &copy->docket;
    bool is_missing = bits_has(&loading->missing, docket->number);
    struct depot *depot = copy->depot;

    if (loading->surrender.code < 0)
        return error_set(err, -EIO, "%s", loading->surrender.text);
    if (!depot || bits_has(&loading->failed, docket->number) ||
        docket->size <= loading->size_above || docket->size > loading->size_max)
        return 0;
    if (is_streaming(loading) ? docket->number < loading->resume_at : !is_missing)
        return 0;
    if (!is_streaming(loading)) {
        bool has_room = docket->size <= depot->spare_bytes;

        depot->spare_bytes = has_room ? depot->spare_bytes - docket->size : 0;
        if (!has_room)
            return 0;
    }
    if (is_missing)
        charge(loading, docket->size);
    if (await_pace(loading, err) < 0)
        return err->code;
    copies_send(loading, copy);
    if (is_streaming(loading))
        loading->resume_at = docket->number + 1;
    return 0;
}

static void note_change(struct loading *loading, uint64_t ino)
{
    const struct job_config *config = &loading->job->config;
    struct error ignored; /* the file then fails again, and is named */

    if (ino != loading->last_changed &&
        namespace_set_stale(client_names(config->client), ino, loading->job->planned_ns,
                            &ignored) == 0)
        config->outdated(config->owner, ino);
    loading->last_changed = ino;
}

static void heard_fetch(void *owner, struct depot *depot, const struct docket *docket,
                        const struct outcome *outcome)
{
    struct loading *loading = owner;
    struct job_counts *counts = loading->counts;
    bool was_missing = bits_has(&loading->missing, docket->number);

    if (outcome->code == -ENOTCONN) {
        loading->first_lost = MIN(loading->first_lost, docket->number);
        return;
    }
    loading->failures_in_a_row = outcome->code == -EIO ? loading->failures_in_a_row + 1 : 0;
    if (loading->failures_in_a_row == FAILURES_IN_A_ROW_MAX)
        error_set(&loading->surrender, -EIO, "gave up after %d fetches in a row had failed: %s",
                  FAILURES_IN_A_ROW_MAX, outcome->cause);
    if (outcome->code == -ESTALE)
        note_change(loading, docket->ino);
    if (outcome->code < 0) {
        copies_fail(loading, docket, *outcome->cause ? outcome->cause : "it could not be fetched");
        return;
    }
    if (!was_missing && (outcome->flags & OUTCOME_FETCHED)) {
        charge(loading, docket->size);
        counts->due_bytes += docket->size;
    }
    if (was_missing || (outcome->flags & OUTCOME_FETCHED))
        counts->fetched_bytes += docket->size;
}

static int pin_copy(struct loading *loading, const struct copy *copy, struct error *err)
{
    if (copy->depot)
        copies_send(loading, copy);
    return 0;
}

static void heard_pin(void *owner, struct depot *depot, const struct docket *docket,
                      const struct outcome *outcome)
{
    struct loading *loading = owner;

    if (outcome->code < 0 && outcome->code != -ENOTCONN)
        error_set(&loading->fatal, -EIO, "%s", outcome->cause);
}

/*
 * A block needs its room in one piece. So where room is tight the largest go first, while all that
 * they displace is other data. A list's first round keeps its order.
 */
static int fetch_all_missing(struct loading *loading, struct error *err)
{
    bool by_size =
        loading->fits && loading->is_tight && (loading->has_worked || !loading->job->is_in_order);
    int rc = 0;

    for (loading->size_max = BLOCK_BYTES; rc == 0 && loading->size_max > 0;
         loading->size_max = loading->size_above) {
        loading->size_above =
            by_size && loading->size_max > SMALL_BYTES ? loading->size_max / 4 : 0;
        rc = copies_pass(loading, OP_FETCH, fetch_missing, heard_fetch, err);
    }
    return rc;
}

/* What a round does between two surveys. */
static int work(struct loading *loading, struct error *err)
{
    int rc = 0;

    if (loading->is_pin && !loading->has_pinned_all) {
        loading->has_pinned = true;
        rc = copies_pass(loading, OP_PIN, pin_copy, heard_pin, err);
        loading->has_pinned_all = rc == 0;
    }
    if (rc == 0 && loading->loose_count > 0 && !is_streaming(loading))
        rc = copies_pass(loading, OP_FETCH, hold_loose, heard_fetch, err);
    loading->first_lost = UINT64_MAX;
    if (rc == 0 && loading->missing_bytes > 0)
        rc = fetch_all_missing(loading, err);
    if (rc == 0)
        job_settle(loading->job);
    loading->has_worked |= rc == 0;
    loading->resume_at = MIN(loading->resume_at, loading->first_lost);
    return rc;
}

/* What is resident may be the next to be evicted, or not on the disk, until it has been ordered. */
static bool has_work(const struct loading *loading)
{
    return loading->missing_bytes > 0 || (!loading->has_worked && loading->loose_count > 0) ||
           (loading->is_pin && (!loading->has_pinned_all || loading->loose_count > 0));
}

/* A pin that does not fit goes no further. */
static int survey(struct loading *loading, struct error *err)
{
    if (copies_survey(loading, err) < 0 || copies_add_up(loading, false, err) < 0)
        return err->code;
    if (!loading->is_pin || loading->fits)
        return 0;
    *err = loading->job->status.misfit;
    return error_wrap(err, "it does not fit");
}

/* A new cast makes the old versions' pins older than its stamps. */
static int list_again(struct loading *loading, struct error *err)
{
    copies_forget_failures(loading);
    courier_clear(&loading->job->courier);
    return job_list_files(loading->job, err);
}

/* In a cache that is nearly full, a large block displaces its neighbours, and they then fill gaps.
 */
static int go_rounds(struct loading *loading, struct error *err)
{
    uint64_t least_missing = UINT64_MAX;
    unsigned fruitless = 0;
    unsigned relists = 0;

    for (unsigned rounds = 0;
         rounds < ROUNDS_MAX && fruitless < FRUITLESS_ROUNDS_MAX && has_work(loading);) {
        int rc = work(loading, err);
        bool has_surrendered = loading->surrender.code < 0;

        if (rc < 0 && !has_surrendered && (rc != -EAGAIN || ++loading->recasts >= RECASTS_MAX))
            return rc;
        bool relists_now = loading->last_changed != 0 && !has_surrendered &&
                           !is_streaming(loading) && relists++ < RELISTS_MAX;
        if ((relists_now && list_again(loading, err) < 0) || survey(loading, err) < 0)
            return err->code;
        if (has_surrendered || (rc == 0 && !relists_now && !loading->fits))
            break;
        if (rc < 0 || relists_now)
            continue;
        rounds++;
        fruitless = loading->missing_bytes < least_missing ? 0 : fruitless + 1;
        least_missing = MIN(least_missing, loading->missing_bytes);
    }
    return 0;
}

/* What could not be listed may hold pins that are still wanted. */
static int conclude(struct loading *loading, struct error *err)
{
    bool has_seen_all = loading->counts->failures == 0;

    if (loading->counts->missing_files > 0 && copies_add_up(loading, true, err) < 0)
        return err->code;
    if (loading->surrender.code < 0) {
        *err = loading->surrender;
        return err->code;
    }
    if (!loading->has_pinned_all || !has_seen_all)
        return 0;
    loading->has_pinned = false; /* the new pins stand, whatever becomes of the old ones */
    return job_unpin_older(loading->job, err);
}

int job_load(struct job *job, struct error *err)
{
    struct loading loading = {job, &job->status.counts, .is_pin = job->config.kind == JOB_PIN};

    if (getentropy(&loading.ticket, sizeof loading.ticket) < 0)
        return error_sys(err, -errno, "cannot get random bytes");
    loading.ticket |= 1;

    int rc = job_list_files(job, err);
    if (rc == 0)
        rc = survey(&loading, err);
    if (rc == 0)
        rc = job_await_go(job, err);
    loading.paced_ns = clock_now_ns();
    if (rc == 0)
        rc = go_rounds(&loading, err);
    if (rc == 0)
        rc = conclude(&loading, err);
    if (rc < 0 && loading.has_pinned)
        job_unpin_ticket(job, loading.ticket);
    copies_forget_failures(&loading);
    bits_clear(&loading.missing);
    bits_clear(&loading.loose);
    return rc;
}
