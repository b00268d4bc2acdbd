#include "worker/restorer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"

#define FETCHES_AT_ONCE 64
#define FAILURES_IN_A_ROW_MAX 64 /* then the origin is taken to be down */
#define RETRY_FIRST_MS INT64_C(500)
#define RETRY_MAX_MS INT64_C(30000)
#define NEVER INT64_MAX

struct attempt {
    struct fetch fetch;
    struct restorer *restorer;
    SLIST_ENTRY(attempt) link;
    struct error error;
    uint8_t strings[CALL_BODY_MAX];
};

SLIST_HEAD(attempts, attempt);

/* One look through the pins. */
struct round {
    struct attempts idle;
    struct attempts hopeless; /* to be released together */
    unsigned in_flight, failures_in_a_row;
    uint64_t fetched_bytes, failures, released;
    struct error failure, release_cause;
    struct attempt attempts[FETCHES_AT_ONCE];
};

struct restorer {
    struct fetcher_config config;
    struct fetcher *fetcher;
    pthread_t thread;
    _Atomic bool is_stopped;
    struct ledger_cursor cursor; /* a round that is cut short leaves it for the next */
    bool is_replaying;           /* it sees only to what the disk has held over */
    bool has_failed;             /* since the cursor was at the start */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    int64_t due_ms;
    struct attempts ended;
};

static void attempt_ended(struct fetch *fetch, const struct error *err)
{
    struct attempt *attempt = CONTAINER_OF(fetch, struct attempt, fetch);
    struct restorer *restorer = attempt->restorer;

    attempt->error.code = 0;
    if (err)
        attempt->error = *err;
    pthread_mutex_lock(&restorer->lock);
    SLIST_INSERT_HEAD(&restorer->ended, attempt, link);
    pthread_cond_signal(&restorer->changed);
    pthread_mutex_unlock(&restorer->lock);
}

static void await_attempt(struct restorer *restorer, struct round *round)
{
    pthread_mutex_lock(&restorer->lock);
    while (SLIST_EMPTY(&restorer->ended))
        pthread_cond_wait(&restorer->changed, &restorer->lock);
    struct attempt *attempt = SLIST_FIRST(&restorer->ended);
    SLIST_REMOVE_HEAD(&restorer->ended, link);
    pthread_mutex_unlock(&restorer->lock);

    int code = attempt->error.code;
    bool is_hopeless = code == -ESTALE || code == -ENOENT || code == -ENXIO;
    round->in_flight--;
    SLIST_INSERT_HEAD(is_hopeless ? &round->hopeless : &round->idle, attempt, link);
    if (code < 0 && !is_hopeless) {
        round->failures++;
        round->failures_in_a_row++;
        round->failure = attempt->error;
    } else if (code == 0) {
        round->failures_in_a_row = 0;
        round->fetched_bytes += attempt->fetch.block.length;
    }
}

static void release_hopeless(struct restorer *restorer, struct round *round)
{
    ledger_begin(restorer->config.ledger);
    for (struct attempt *attempt; (attempt = SLIST_FIRST(&round->hopeless));) {
        SLIST_REMOVE_HEAD(&round->hopeless, link);
        SLIST_INSERT_HEAD(&round->idle, attempt, link);
        ledger_remove(restorer->config.ledger, &attempt->fetch.block);
        round->released++;
        round->release_cause = attempt->error;
        error_wrap(&round->release_cause, "%s", attempt->fetch.block.file.path);
    }
    round->failures += ledger_end(restorer->config.ledger, &round->failure) < 0;
}

static struct attempt *await_idle(struct restorer *restorer, struct round *round)
{
    while (SLIST_EMPTY(&round->idle)) {
        if (round->in_flight > FETCHES_AT_ONCE / 2)
            await_attempt(restorer, round);
        else
            release_hopeless(restorer, round);
    }
    return SLIST_FIRST(&round->idle);
}

/* Sees to the attempt's block, unless it is kept already. */
static void restore(struct restorer *restorer, struct round *round, struct attempt *attempt)
{
    const struct fetcher_config *config = &restorer->config;
    const struct range *block = &attempt->fetch.block;
    const struct block_id id = ledger_id_of(block);
    unsigned holding = tiers_holding(config->tiers, &id);

    if (restorer->is_replaying && holding == 0)
        return;
    if (stores_find(config->stores, block->file.store, block->file.path, &attempt->error)) {
        if (holding & TIER_KEPT)
            return;
        struct tiers_room room = tiers_room(config->tiers);
        if (room.kept_bytes + tiers_cost(config->tiers, (uint32_t)block->length) >
            room.keep_bytes) {
            round->failures++;
            error_set(&round->failure, -ENOSPC,
                      "more is pinned than fits; raise --cache-size, or unpin some");
            return;
        }
    }
    SLIST_REMOVE_HEAD(&round->idle, link);
    round->in_flight++;
    fetcher_add(restorer->fetcher, &attempt->fetch);
}

static void report(const struct round *round, bool is_retry)
{
    if (round->fetched_bytes > 0)
        log_info("brought back %s that is pinned", units_size(round->fetched_bytes).text);
    if (round->released > 0)
        log_warn("released the pins of %" PRIu64 " blocks that cannot be had again, such as %s",
                 round->released, round->release_cause.text);
    if (round->failures > 0)
        log_write(is_retry ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
                  "cannot bring back all that is pinned, and will keep trying: %s",
                  round->failure.text);
}

/* Returns whether it has found every pin met. */
static bool go_round(struct restorer *restorer, bool is_retry)
{
    struct round *round = calloc(1, sizeof *round);
    int rc = 1;

    if (!round)
        return false;
    for (size_t i = 0; i < FETCHES_AT_ONCE; i++) {
        round->attempts[i].restorer = restorer;
        round->attempts[i].fetch.done = attempt_ended;
        SLIST_INSERT_HEAD(&round->idle, &round->attempts[i], link);
    }
    while (rc > 0 && !restorer->is_stopped && round->failures_in_a_row < FAILURES_IN_A_ROW_MAX) {
        struct attempt *attempt = await_idle(restorer, round);

        rc = ledger_next(restorer->config.ledger, &restorer->cursor, &attempt->fetch.block,
                         attempt->strings, &round->failure);
        if (rc > 0)
            restore(restorer, round, attempt);
    }
    while (round->in_flight > 0)
        await_attempt(restorer, round);
    release_hopeless(restorer, round);
    round->failures += rc < 0;
    if (!restorer->is_stopped)
        report(round, is_retry);

    bool is_done = rc == 0 && round->failures == 0 && !restorer->has_failed;
    restorer->has_failed = rc > 0;
    if (rc <= 0)
        restorer->cursor.key_size = 0;
    free(round);
    return is_done;
}

static void *run(void *arg)
{
    struct restorer *restorer = arg;
    int64_t retry_ms = 0;

    restorer->is_replaying = true;
    if (ledger_bytes(restorer->config.ledger) > 0)
        go_round(restorer, true);
    restorer->is_replaying = false;
    if (!restorer->is_stopped)
        tiers_end_replay(restorer->config.tiers);

    pthread_mutex_lock(&restorer->lock);
    while (!restorer->is_stopped) {
        int64_t now_ms = clock_now_ms();

        if (restorer->due_ms == NEVER) {
            pthread_cond_wait(&restorer->changed, &restorer->lock);
        } else if (restorer->due_ms > now_ms) {
            cond_wait_ms(&restorer->changed, &restorer->lock, restorer->due_ms - now_ms);
        } else {
            restorer->due_ms = NEVER;
            pthread_mutex_unlock(&restorer->lock);
            bool is_done = go_round(restorer, retry_ms > 0);
            retry_ms = is_done ? 0 : MIN(MAX(2 * retry_ms, RETRY_FIRST_MS), RETRY_MAX_MS);
            pthread_mutex_lock(&restorer->lock);
            if (!is_done && restorer->due_ms == NEVER)
                restorer->due_ms = clock_now_ms() + retry_ms;
        }
    }
    pthread_mutex_unlock(&restorer->lock);
    return NULL;
}

int restorer_start(const struct fetcher_config *config, struct fetcher *fetcher,
                   struct restorer **out, struct error *err)
{
    struct restorer *restorer = calloc(1, sizeof *restorer);

    if (!restorer)
        return error_no_memory(err);
    restorer->config = *config;
    restorer->fetcher = fetcher;
    restorer->due_ms = ledger_bytes(config->ledger) > 0 ? 0 : NEVER;
    pthread_mutex_init(&restorer->lock, NULL);
    pthread_cond_init(&restorer->changed, NULL);

    int rc = thread_start(&restorer->thread, "warmfs-restore", run, restorer, err);
    if (rc < 0)
        free(restorer);
    else
        *out = restorer;
    return rc;
}

void restorer_stop(struct restorer *restorer)
{
    if (!restorer || atomic_exchange(&restorer->is_stopped, true))
        return;
    restorer_schedule(restorer, 0);
    pthread_join(restorer->thread, NULL);
}

void restorer_free(struct restorer *restorer)
{
    free(restorer);
}

void restorer_schedule(struct restorer *restorer, int64_t delay_ms)
{
    int64_t due_ms = clock_now_ms() + delay_ms;

    pthread_mutex_lock(&restorer->lock);
    if (due_ms < restorer->due_ms || restorer->is_stopped)
        pthread_cond_signal(&restorer->changed);
    restorer->due_ms = due_ms;
    pthread_mutex_unlock(&restorer->lock);
}
