/* A request that waits for a transfer is told apart from one that waits for the origin. */
#include "tests/support/metric.h"
#include "tests/ufs/relay.h"
#include "tests/ufs/store.h"

#define SEED 5
#define FILE_BYTES 1000
#define HELD_MS 100

static struct store store;
static struct found file;
static struct latch released = LATCH_INIT;
static _Atomic bool is_held;

static void prepare(enum store_kind kind, const char *via)
{
    struct error err;

    store_create_with(&store, kind, NULL, (struct ufs_limits){.transfers = 1}, via);
    store_put(&store, "file", SEED, FILE_BYTES);
    assert_ok(store_stat(&store, "file", &file, &err), err);
}

/* While another read has the only transfer, until `release`. */
static void expect_to_queue(void (*release)(void))
{
    double waits = metric_total("waits_total", "origin_transfer");
    struct reading second;
    struct error err;

    reading_start(&second, &store, "file", &file, SEED, 1, FILE_BYTES - 1);
    clock_sleep_ms(HELD_MS);
    cr_assert_eq(metric_total("origin_requests_in_flight", NULL), 1);

    int64_t released_ms = clock_now_ms();
    release();
    assert_ok(reading_finish(&second, &err), err);
    cr_assert_geq(second.read.placed_ms, released_ms);
    cr_assert_eq(metric_total("waits_total", "origin_transfer"), waits + 1);
    wait_until(metric_total("origin_requests_in_flight", NULL) == 0);
}

Test(meter, a_get_waits_for_a_transfer)
{
    struct rule rules[] = {{"GET", "bytes=0-9", HARM_HOLD}, {0}};
    struct reading first;
    struct error err;

    prepare(STORE_S3, relay_start(rules));
    reading_start(&first, &store, "file", &file, SEED, 0, 10);
    wait_until(rules[0].seen == 1);
    expect_to_queue(relay_release);
    assert_ok(reading_finish(&first, &err), err);
    store_finish(&store);
    relay_stop();
}

static void let_go(void)
{
    latch_open(&released);
}

static void linger(struct ufs_read *read, const void *bytes, size_t size)
{
    is_held = true;
    latch_wait(&released);
}

static void ignore(struct ufs_read *read)
{
}

Test(meter, a_read_of_a_directory_waits_for_a_thread)
{
    prepare(STORE_LOCAL, NULL);

    struct ufs_read first = {
        {"file://", path_in(store.folder, "file") + 1, file.version, FILE_BYTES},
        .length = 10,
        .progress = linger,
        .done = ignore};
    ufs_read(store.ufs, &first);
    wait_until(is_held);
    expect_to_queue(let_go);
    store_finish(&store);
}
