#include <string.h>

#include "base/metrics.h"
#include "base/thread.h"
#include "base/waits.h"
#include "tests/support/support.h"

static const struct metric apples = {"apples_total", METRIC_COUNTER, "Apples."};
static const struct metric apples_left = {"apples_left", METRIC_GAUGE, "What is left."};
static const struct metric picking = {"picking_seconds", METRIC_HISTOGRAM, "How long."};

/* Frees the sheet. The text lasts until the next call. */
static const char *print(struct sheet *sheet)
{
    static char text[16 * KIB];
    struct writer out = writer_over(text, sizeof text);

    sheet_print(sheet, &out);
    put_u8(&out, 0);
    cr_assert(!out.failed && !sheet->failed);
    sheet_free(sheet);
    return text;
}

static const char *collected(void)
{
    struct sheet sheet = {0};
    struct error err;

    assert_ok(metrics_collect(&sheet, &err), err);
    return print(&sheet);
}

Test(sheet, series_add_up_and_each_family_stands_together)
{
    struct sheet sheet = {0};

    sheet_put_count(&sheet, &apples, LABELS("kind", "red"), 2);
    sheet_put(&sheet, &apples_left, NULL, 0.5);
    sheet_put_count(&sheet, &apples, LABELS("kind", "green"), 123456789012345);
    sheet_put_count(&sheet, &apples, LABELS("kind", "red"), 3);
    cr_assert_str_eq(print(&sheet), "# HELP apples_left What is left.\n"
                                    "# TYPE apples_left gauge\n"
                                    "apples_left 0.5\n"
                                    "# HELP apples_total Apples.\n"
                                    "# TYPE apples_total counter\n"
                                    "apples_total{kind=\"green\"} 123456789012345\n"
                                    "apples_total{kind=\"red\"} 5\n");
}

Test(sheet, a_label_cannot_leave_its_quotes)
{
    struct sheet sheet = {0};

    sheet_put(&sheet, &apples, LABELS("kind", "a\"} 1\n\\\xff", "tree", ""), 1);
    cr_assert(
        strstr(print(&sheet), "\napples_total{kind=\"a\\\"} 1\\\\x0a\\\\\\\\xff\",tree=\"\"} 1\n"));
}

Test(sheet, buckets_are_cumulative_and_hold_their_bound)
{
    static const char *const lines[] = {"picking_seconds_bucket{le=\"1e-06\"} 2\n",
                                        "picking_seconds_bucket{le=\"0.001\"} 4\n",
                                        "picking_seconds_bucket{le=\"0.002\"} 6\n",
                                        "picking_seconds_bucket{le=\"70\"} 6\n",
                                        "picking_seconds_bucket{le=\"+Inf\"} 8\n",
                                        "picking_seconds_sum 200.004000002\n",
                                        "picking_seconds_count 8\n"};
    struct timing timing = {0};
    struct sheet sheet = {0};

    timing_add(&timing, -5);
    timing_add(&timing, NS_PER_MS);
    timing_add(&timing, NS_PER_MS + 1);
    timing_add(&timing, 100 * NS_PER_S);
    sheet_put_timing(&sheet, &picking, NULL, &timing);
    sheet_put_timing(&sheet, &picking, NULL, &timing);

    const char *text = print(&sheet);
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
        cr_assert(strstr(text, lines[i]), "no %s in %s", lines[i], text);
}

static void count_apples(struct collector *collector, struct sheet *sheet)
{
    sheet_put(sheet, &apples, NULL, 1);
}

Test(metrics, collectors_count_only_while_registered)
{
    struct collector one = {0};
    struct collector other = {0};

    metrics_register(&one, count_apples);
    metrics_register(&other, count_apples);
    cr_assert(strstr(collected(), "\napples_total 2\n"));
    metrics_unregister(&one);
    metrics_unregister(&one);
    cr_assert(strstr(collected(), "\napples_total 1\n"));
    metrics_unregister(&other);
    cr_assert_null(strstr(collected(), "apples"));
}

static void *take_lock(void *lock)
{
    waits_lock(lock, WAIT_POOL_LOCK);
    pthread_mutex_unlock(lock);
    return NULL;
}

/* Whether a thread meets the lock while this one holds it is up to the scheduler. */
static bool contention_is_counted(pthread_mutex_t *lock)
{
    pthread_t thread;
    struct error err;

    pthread_mutex_lock(lock);
    assert_ok(thread_start(&thread, "test", take_lock, lock, &err), err);
    clock_sleep_ms(20);
    pthread_mutex_unlock(lock);
    pthread_join(thread, NULL);
    return strstr(collected(), "warmfs_waits_total{resource=\"pool_lock\"} 1\n");
}

Test(metrics, only_a_lock_that_is_held_counts_as_a_wait)
{
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    take_lock(&lock);
    cr_assert(strstr(collected(), "warmfs_waits_total{resource=\"pool_lock\"} 0\n"));
    wait_until(contention_is_counted(&lock));
    cr_assert_null(strstr(collected(), "warmfs_wait_seconds_total{resource=\"pool_lock\"} 0\n"));
}
