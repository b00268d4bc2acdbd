/*
 * Decides when each exchange makes its attempts: the bound on transfers, back-off and the deadline.
 *
 * An exchange belongs to one driver, a thread with its own connections. It waits for a place, then
 * alternates between an attempt and a pause until it ends. It keeps its place while it pauses, so a
 * store that asks us to slow down gets fewer requests.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/waits.h"
#include "ufs/http_transfer.h"

#define PAUSE_FIRST_MS INT64_C(50)
#define PAUSE_MAX_MS INT64_C(4000)
#define THROTTLED_PAUSE_MS 40
#define WITHDRAWAL_POLL_MS INT64_C(200)
#define IMPATIENT_DEADLINE_MS INT64_C(8000)
#define IMPATIENT_FAILURES_MAX 4

TAILQ_HEAD(exchange_list, http_exchange);

struct http_driver {
    struct http_pool *pool;
    struct loop *loop;
    _Atomic unsigned load; /* exchanges that it has been given and not yet ended */

    /* The loop's own. */
    struct http_multi *multi;
    struct exchange_list waiting;
    struct exchange_list placed;
    int free_places;
    unsigned jitter_seed;
};

struct http_pool {
    struct origin_meter *meter;
    int64_t deadline_ms;
    pthread_mutex_t lock; /* makes "not stopped, so post" one step */
    bool stopped;
    unsigned driver_count;
    struct http_driver drivers[];
};

static int64_t patience_ms(const struct http_exchange *exchange)
{
    int64_t deadline_ms = exchange->pool.driver->pool->deadline_ms;

    return exchange->impatient ? MIN(deadline_ms, IMPATIENT_DEADLINE_MS) : deadline_ms;
}

static int64_t time_left_ms(const struct http_exchange *exchange)
{
    return exchange->pool.progress_ms + patience_ms(exchange) - clock_now_ms();
}

static void wake_in(struct http_exchange *exchange, int64_t delay_ms)
{
    struct timeval delay = timeval_from_ms(delay_ms);

    event_add(exchange->pool.timer, &delay);
}

static void await_silence(struct http_exchange *exchange, int64_t delay_ms)
{
    wake_in(exchange, exchange->withdrawn ? MIN(delay_ms, WITHDRAWAL_POLL_MS) : delay_ms);
}

/* Ends an exchange that has a place. */
static void finish(struct http_exchange *exchange, int code)
{
    struct http_driver *driver = exchange->pool.driver;

    if (exchange->pool.timer)
        event_free(exchange->pool.timer);
    if (exchange->pool.checker)
        event_free(exchange->pool.checker);
    TAILQ_REMOVE(&driver->placed, exchange, pool.link);
    driver->free_places++;
    driver->load--;
    exchange->error.code = code == -EAGAIN || code == -ENOMEM ? -EIO : code;
    exchange->hooks->done(exchange);
}

/* Waiting behind requests that are served is progress. */
static void await_turn(struct http_exchange *exchange)
{
    int64_t served_ms = exchange->site->throttle.served_ms;
    int64_t held_ms = MAX(exchange->site->throttle.held_until_ms - clock_now_ms(), 0);

    exchange->pool.progress_ms = MAX(exchange->pool.progress_ms, served_ms);
    if (time_left_ms(exchange) > held_ms)
        wake_in(exchange,
                held_ms + 1 + rand_r(&exchange->pool.driver->jitter_seed) % THROTTLED_PAUSE_MS);
    else
        finish(exchange, error_set(&exchange->error, -EIO,
                                   "the server has asked us to slow down, and serves nothing"));
}

static void attempt(struct http_exchange *exchange)
{
    struct http_driver *driver = exchange->pool.driver;
    int64_t share_ms = patience_ms(exchange) / 3;

    if (clock_now_ms() < exchange->site->throttle.held_until_ms ||
        !throttle_enter(&exchange->site->throttle)) {
        await_turn(exchange);
        return;
    }
    int rc = http_transfer_begin(driver->multi, exchange, &exchange->pool.transfer);
    if (rc < 0) {
        finish(exchange, rc);
        return;
    }
    driver->pool->meter->requests++;
    /* A silent connection is dropped early once. If the store is just slow, the next try waits. */
    bool drops_early = exchange->failures == 0 && !exchange->impatient && !exchange->is_laborious;
    exchange->pool.silence_ms = drops_early ? share_ms : MAX(time_left_ms(exchange), share_ms / 4);
    await_silence(exchange, exchange->pool.silence_ms);
}

static int64_t choose_pause_ms(struct http_exchange *exchange)
{
    int64_t ceiling_ms = MIN(PAUSE_FIRST_MS << MIN(exchange->failures, 16U), PAUSE_MAX_MS);
    int64_t pause_ms =
        ceiling_ms / 2 + rand_r(&exchange->pool.driver->jitter_seed) % ceiling_ms / 2;
    int64_t asked_s = MIN(exchange->reply.retry_after_s, INT64_C(86400));

    return asked_s > 0 ? asked_s * 1000 + pause_ms : pause_ms;
}

static void pause_or_give_up(struct http_exchange *exchange)
{
    int64_t pause_ms = choose_pause_ms(exchange);
    unsigned failures = ++exchange->failures;

    if (pause_ms >= time_left_ms(exchange) ||
        (exchange->impatient && failures >= IMPATIENT_FAILURES_MAX)) {
        if (failures > 1)
            error_wrap(&exchange->error, "after %u attempts", failures);
        finish(exchange, -EIO);
        return;
    }
    log_debug("trying again in %d ms: %s", (int)pause_ms, exchange->error.text);
    exchange->pool.driver->pool->meter->retries++;
    wake_in(exchange, pause_ms);
}

static void after_attempt(struct http_exchange *exchange, int verdict, int64_t heard_ms)
{
    exchange->pool.transfer = NULL;
    if (exchange->advanced || verdict == HTTP_NEXT) {
        exchange->advanced = false;
        exchange->pool.progress_ms = heard_ms;
        exchange->failures = 0;
    }
    if (verdict == HTTP_NEXT)
        attempt(exchange);
    else if (verdict == -EAGAIN)
        pause_or_give_up(exchange);
    else
        finish(exchange, verdict);
}

static void on_timer(evutil_socket_t none, short what, void *arg);

static void fill_places(struct http_driver *driver);

static void schedule_check(struct http_exchange *exchange)
{
    struct timeval delay = timeval_from_ms(exchange->check_ms);

    if (exchange->check_ms > 0 && exchange->pool.checker)
        event_add(exchange->pool.checker, &delay);
}

void http_resume(struct http_exchange *exchange)
{
    exchange->pool.resuming = true;
}

static void on_check(evutil_socket_t none, short what, void *arg)
{
    struct http_exchange *exchange = arg;
    struct http_driver *driver = exchange->pool.driver;

    exchange->pool.resuming = false;
    if (exchange->pool.transfer) /* a store that has asked us to wait gets no second request */
        exchange->hooks->check(exchange);
    schedule_check(exchange);
    int verdict =
        exchange->pool.resuming ? http_transfer_resume(exchange->pool.transfer) : HTTP_PAUSE;
    if (verdict != HTTP_PAUSE)
        after_attempt(exchange, verdict, clock_now_ms());
    fill_places(driver);
}

static struct http_exchange *place(struct http_exchange *exchange)
{
    struct http_driver *driver = exchange->pool.driver;

    TAILQ_REMOVE(&driver->waiting, exchange, pool.link);
    TAILQ_INSERT_TAIL(&driver->placed, exchange, pool.link);
    driver->free_places--;
    exchange->began_ms = clock_now_ms();
    if (exchange->pool.queued_ns != 0)
        waits_note(WAIT_ORIGIN_TRANSFER, clock_now_ns() - exchange->pool.queued_ns);
    return exchange;
}

static void fill_places(struct http_driver *driver)
{
    while (driver->free_places > 0 && !TAILQ_EMPTY(&driver->waiting)) {
        struct http_exchange *exchange = place(TAILQ_FIRST(&driver->waiting));
        /* Waiting behind transfers that move is progress; waiting behind stuck ones is not. */
        exchange->pool.progress_ms =
            MAX(exchange->pool.progress_ms, http_multi_served_ms(driver->multi));
        exchange->pool.timer = evtimer_new(loop_base(driver->loop), on_timer, exchange);
        if (exchange->hooks->check)
            exchange->pool.checker = evtimer_new(loop_base(driver->loop), on_check, exchange);
        schedule_check(exchange);
        if (!exchange->pool.timer || (exchange->hooks->check && !exchange->pool.checker))
            finish(exchange, error_no_memory(&exchange->error));
        else if (time_left_ms(exchange) <= 0)
            finish(exchange, error_set(&exchange->error, -EIO,
                                       "timed out behind other requests that got no answer"));
        else
            attempt(exchange);
    }
}

static void check_silence(struct http_exchange *exchange)
{
    int64_t heard_ms = http_transfer_heard_ms(exchange->pool.transfer);
    int64_t silent_ms = clock_now_ms() - heard_ms;

    if (silent_ms < exchange->pool.silence_ms) {
        await_silence(exchange, exchange->pool.silence_ms - silent_ms);
        return;
    }
    http_transfer_abandon(exchange->pool.transfer);
    error_set(&exchange->error, -EAGAIN, "no answer for %.1f s", (double)silent_ms / 1000);
    after_attempt(exchange, -EAGAIN, heard_ms);
}

static void on_timer(evutil_socket_t none, short what, void *arg)
{
    struct http_exchange *exchange = arg;
    struct http_driver *driver = exchange->pool.driver;

    if (exchange->withdrawn && *exchange->withdrawn)
        http_cancel(exchange);
    else if (exchange->pool.transfer)
        check_silence(exchange);
    else
        attempt(exchange);
    fill_places(driver);
}

static void on_ended(struct http_exchange *exchange, int verdict)
{
    struct http_driver *driver = exchange->pool.driver;

    after_attempt(exchange, verdict, clock_now_ms());
    fill_places(driver);
}

static void arrive(struct task *task)
{
    struct http_exchange *exchange = CONTAINER_OF(task, struct http_exchange, pool.task);

    if (exchange->pool.driver->free_places <= 0)
        exchange->pool.queued_ns = clock_now_ns();
    TAILQ_INSERT_TAIL(&exchange->pool.driver->waiting, exchange, pool.link);
    fill_places(exchange->pool.driver);
}

static int cancelled(struct http_exchange *exchange)
{
    return error_set(&exchange->error, -ECANCELED, "shutting down");
}

static void enrol(struct http_exchange *exchange, struct http_driver *driver)
{
    exchange->began_ms = 0;
    exchange->advanced = false;
    exchange->failures = 0;
    exchange->reply = (struct http_reply){0};
    exchange->pool = (typeof(exchange->pool)){
        .task.run = arrive, .driver = driver, .progress_ms = clock_now_ms()};
}

void http_start_beside(const struct http_exchange *running, struct http_exchange *exchange)
{
    struct http_driver *driver = running->pool.driver;

    enrol(exchange, driver);
    driver->load++;
    TAILQ_INSERT_HEAD(&driver->waiting, exchange, pool.link);
}

void http_cancel(struct http_exchange *exchange)
{
    if (exchange->began_ms == 0)
        place(exchange); /* for a moment, and perhaps one too many */
    if (exchange->pool.transfer)
        http_transfer_abandon(exchange->pool.transfer);
    finish(exchange, cancelled(exchange));
}

void http_start(struct http_pool *pool, struct http_exchange *exchange)
{
    struct http_driver *driver = pool->drivers;

    for (unsigned i = 1; i < pool->driver_count; i++)
        if (pool->drivers[i].load < driver->load)
            driver = &pool->drivers[i];
    enrol(exchange, driver);

    pthread_mutex_lock(&pool->lock);
    bool stopped = pool->stopped;
    if (!stopped) {
        driver->load++;
        loop_post(driver->loop, &exchange->pool.task);
    }
    pthread_mutex_unlock(&pool->lock);
    if (stopped) {
        cancelled(exchange);
        exchange->hooks->done(exchange);
    }
}

static void wind_up(void *arg)
{
    struct http_driver *driver = arg;

    while (!TAILQ_EMPTY(&driver->placed))
        http_cancel(TAILQ_FIRST(&driver->placed));
    while (!TAILQ_EMPTY(&driver->waiting))
        http_cancel(TAILQ_FIRST(&driver->waiting));
    http_multi_destroy(driver->multi);
}

void http_pool_stop(struct http_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool was_stopped = pool->stopped;
    pool->stopped = true;
    pthread_mutex_unlock(&pool->lock);

    for (unsigned i = 0; !was_stopped && i < pool->driver_count; i++) {
        loop_call(pool->drivers[i].loop, wind_up, &pool->drivers[i]);
        loop_stop(pool->drivers[i].loop);
    }
}

void http_pool_free(struct http_pool *pool)
{
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

static int start_driver(struct http_pool *pool, unsigned places, struct error *err)
{
    struct http_driver *driver = &pool->drivers[pool->driver_count];

    driver->pool = pool;
    driver->free_places = (int)places;
    driver->jitter_seed = (unsigned)clock_now_ns();
    TAILQ_INIT(&driver->waiting);
    TAILQ_INIT(&driver->placed);
    int rc = loop_start("warmfs-http", &driver->loop, err);
    if (rc < 0)
        return rc;
    rc = http_multi_create(driver->loop, places, pool->meter, on_ended, schedule_check,
                           &driver->multi, err);
    if (rc < 0)
        loop_stop(driver->loop);
    else
        pool->driver_count++;
    return rc;
}

int http_pool_start(const struct http_limits *limits, struct origin_meter *meter,
                    struct http_pool **out, struct error *err)
{
    unsigned threads = MIN(limits->threads, limits->transfers);
    struct http_pool *pool = calloc(1, sizeof *pool + threads * sizeof *pool->drivers);

    if (!pool)
        return error_no_memory(err);
    pool->meter = meter;
    pool->deadline_ms = limits->deadline_ms;
    pthread_mutex_init(&pool->lock, NULL);
    while (pool->driver_count < threads) {
        int rc = start_driver(pool, (limits->transfers + pool->driver_count) / threads, err);
        if (rc < 0) {
            http_pool_stop(pool);
            http_pool_free(pool);
            return rc;
        }
    }
    *out = pool;
    return 0;
}
