#include "bench/run/meter.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/units.h"
#include "bench/interrupt.h"
#include "bench/run/result_json.h"

struct lane {
    alignas(128) _Atomic uint64_t bytes, operations; /* only its own thread writes them */
    uint64_t files;
    struct histogram latency;
};

struct meter {
    struct meter_config config;
    struct trial *trial;
    struct lane *lanes;
    atomic_bool is_over;

    pthread_mutex_t lock; /* over the failures, and the score's counts of them */
    json_t *failures;

    /* The meter's thread has these while it runs. */
    pthread_t thread;
    struct latch ended;
    int64_t start_ns;
    struct score score;
};

static int64_t elapsed_ms(const struct meter *meter)
{
    return (clock_now_ns() - meter->start_ns) / NS_PER_MS;
}

/* What has been done since `from_ms` is spread over the points since, for this thread may be late.
 */
static void sample(struct meter *meter, int64_t from_ms, int64_t to_ms)
{
    struct score *score = &meter->score;
    uint64_t bytes = -score->bytes;
    uint64_t operations = -score->operations;

    for (unsigned i = 0; i < meter->config.threads; i++) {
        bytes += meter->lanes[i].bytes;
        operations += meter->lanes[i].operations;
    }
    meter->trial->is_stalled = bytes == 0 && operations == 0;
    score->bytes += bytes;
    score->operations += operations;
    while (to_ms > (from_ms / SCORE_POINT_MS + 1) * SCORE_POINT_MS) {
        int64_t edge_ms = (from_ms / SCORE_POINT_MS + 1) * SCORE_POINT_MS;
        double share = (double)(edge_ms - from_ms) / (double)(to_ms - from_ms);
        uint64_t its_bytes = (uint64_t)((double)bytes * share);
        uint64_t its_operations = (uint64_t)((double)operations * share);

        timeline_add(&score->timeline, from_ms, its_bytes, its_operations);
        bytes -= its_bytes;
        operations -= its_operations;
        from_ms = edge_ms;
    }
    timeline_add(&score->timeline, from_ms, bytes, operations);
}

static double share_done(const struct meter *meter, int64_t now_ms)
{
    const struct meter_config *config = &meter->config;

    if (config->duration_ms > 0)
        return (double)now_ms / (double)config->duration_ms;
    if (config->total_bytes > 0)
        return (double)meter->score.bytes / (double)config->total_bytes;
    if (config->total_operations > 0)
        return (double)meter->score.operations / (double)config->total_operations;
    return -1;
}

static void show(const struct meter *meter, int64_t now_ms)
{
    const struct score *score = &meter->score;
    double seconds = (double)MAX(now_ms, 1) / 1000;
    char text[96];

    if (score->bytes > 0)
        (void)snprintf(text, sizeof text, "%s  %.0f MB/s", units_size(score->bytes).text,
                       (double)score->bytes / 1e6 / seconds);
    else
        (void)snprintf(text, sizeof text, "%ju done, %.0f a second", (uintmax_t)score->operations,
                       (double)score->operations / seconds);
    trial_show(meter->trial, meter->config.name, share_done(meter, now_ms), text);
}

static void *keep_time(void *arg)
{
    struct meter *meter = arg;
    int64_t duration_ms = meter->config.duration_ms ?: FOREVER_MS;
    bool has_ended = false;

    for (int64_t last_ms = 0, now_ms; !has_ended; last_ms = now_ms) {
        int64_t wait_ms = SCORE_POINT_MS - last_ms % SCORE_POINT_MS;

        has_ended = latch_wait_ms(
            &meter->ended, last_ms < duration_ms ? MIN(wait_ms, duration_ms - last_ms) : wait_ms);
        now_ms = elapsed_ms(meter);
        if (now_ms >= duration_ms)
            meter->is_over = true;
        sample(meter, last_ms, now_ms);
        show(meter, now_ms);
    }
    return NULL;
}

static void meter_free(struct meter *meter)
{
    json_decref(meter->failures);
    free(meter->lanes);
    free(meter);
}

int meter_start(struct trial *trial, const struct meter_config *config, struct meter **out,
                struct error *err)
{
    struct meter *meter = calloc(1, sizeof *meter);
    size_t lanes_bytes = config->threads * sizeof(struct lane);

    if (!meter)
        return error_no_memory(err);
    meter->config = *config;
    meter->trial = trial;
    meter->lanes = aligned_alloc(alignof(struct lane), lanes_bytes);
    meter->failures = json_array();
    meter->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    meter->ended = LATCH_INIT;
    if (!meter->lanes || !meter->failures) {
        meter_free(meter);
        return error_no_memory(err);
    }
    memset(meter->lanes, 0, lanes_bytes);
    int rc = trial_meet(trial, NULL, NULL, err);
    if (rc == 0 && config->began)
        config->began(config->arg);
    meter->start_ns = clock_now_ns();
    if (rc == 0)
        rc = thread_start(&meter->thread, "meter", keep_time, meter, err);
    if (rc == 0)
        *out = meter;
    else
        meter_free(meter);
    return rc;
}

bool meter_goes_on(const struct meter *meter)
{
    return !meter->is_over && !interrupt_pending();
}

static void add(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

void meter_add_operation(struct meter *meter, unsigned lane, int64_t duration_ns)
{
    add(&meter->lanes[lane].operations, 1);
    histogram_add(&meter->lanes[lane].latency, duration_ns);
}

void meter_add_bytes(struct meter *meter, unsigned lane, uint64_t bytes)
{
    add(&meter->lanes[lane].bytes, bytes);
}

void meter_add_file(struct meter *meter, unsigned lane)
{
    meter->lanes[lane].files++;
}

void meter_fail(struct meter *meter, const struct error *cause, bool is_mismatch)
{
    pthread_mutex_lock(&meter->lock);
    if (meter->score.errors < SCORE_FAILURES_MAX)
        json_array_append_new(meter->failures, result_text(cause->text));
    meter->score.mismatches += is_mismatch;
    if (++meter->score.errors >= METER_ERRORS_MAX)
        meter->is_over = true;
    pthread_mutex_unlock(&meter->lock);
}

json_t *meter_end(struct meter *meter)
{
    const struct meter_config *config = &meter->config;
    struct score *score = &meter->score;
    int64_t end_ns = clock_now_ns();

    latch_open(&meter->ended);
    pthread_join(meter->thread, NULL);
    meter->trial->is_stalled = false;
    trial_show(meter->trial, NULL, 0, "");
    score->seconds = (double)(end_ns - meter->start_ns) / NS_PER_S;
    score->is_cut_short = interrupt_pending() || score->errors >= METER_ERRORS_MAX;
    for (unsigned i = 0; i < config->threads; i++) {
        score->files += meter->lanes[i].files;
        histogram_merge(&score->latency, &meter->lanes[i].latency);
    }
    json_t *phase = score_describe(score, config->name, config->operation, config->figure);
    json_object_set(phase, "failures", meter->failures);
    meter_free(meter);
    return phase;
}
