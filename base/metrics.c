#include "base/metrics.h"

#include "base/log.h"
#include "base/process.h"
#include "base/trace.h"
#include "base/waits.h"

static const struct metric memory_used = {"warmfs_memory_used_bytes", METRIC_GAUGE,
                                          "Memory in use, by pool."};
static const struct metric memory_limit = {"warmfs_memory_limit_bytes", METRIC_GAUGE,
                                           "The most memory that a pool may use."};
static const struct metric suppressed = {"warmfs_log_suppressed_total", METRIC_COUNTER,
                                         "Log messages that the rate limit held back."};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, collector) collectors;

void metrics_register(struct collector *collector,
                      void (*collect)(struct collector *collector, struct sheet *sheet))
{
    if (process_is_guest())
        return;
    pthread_mutex_lock(&lock);
    collector->collect = collect;
    collector->is_registered = true;
    LIST_INSERT_HEAD(&collectors, collector, link);
    pthread_mutex_unlock(&lock);
}

void metrics_unregister(struct collector *collector)
{
    if (process_is_guest())
        return;
    pthread_mutex_lock(&lock);
    if (collector->is_registered)
        LIST_REMOVE(collector, link);
    collector->is_registered = false;
    pthread_mutex_unlock(&lock);
}

int metrics_collect(struct sheet *sheet, struct error *err)
{
    pthread_mutex_lock(&lock);
    for (struct collector *one = LIST_FIRST(&collectors); one; one = LIST_NEXT(one, link))
        one->collect(one, sheet);
    pthread_mutex_unlock(&lock);
    waits_collect(sheet);
    trace_collect(sheet);
    sheet_put_count(sheet, &suppressed, NULL, log_suppressed());
    return sheet->failed ? error_no_memory(err) : 0;
}

void metrics_put_memory(struct sheet *sheet, const char *pool, uint64_t used_bytes,
                        uint64_t limit_bytes)
{
    sheet_put_count(sheet, &memory_used, LABELS("pool", pool), used_bytes);
    sheet_put_count(sheet, &memory_limit, LABELS("pool", pool), limit_bytes);
}

unsigned metrics_shard(void)
{
    static _Atomic unsigned threads;
    static _Thread_local unsigned number; /* from 1 */

    if (number == 0)
        number = ++threads;
    return number % METRICS_SHARDS;
}
