#include "transport/rdma_usage.h"

#include <pthread.h>

#include "base/metrics.h"

static struct {
    pthread_once_t once;
    struct collector collector;
    _Atomic int64_t bytes;
    _Atomic int connections;
} usage = {PTHREAD_ONCE_INIT};

static void collect(struct collector *collector, struct sheet *sheet)
{
    static const struct metric bytes = {"warmfs_rdma_registered_bytes", METRIC_GAUGE,
                                        "Cache and buffers registered, once for each device."};
    static const struct metric connections = {"warmfs_rdma_connections", METRIC_GAUGE,
                                              "Queue pairs of this process."};

    sheet_put(sheet, &bytes, NULL, (double)usage.bytes);
    sheet_put(sheet, &connections, NULL, usage.connections);
}

static void begin(void)
{
    metrics_register(&usage.collector, collect);
}

void rdma_usage_add_bytes(int64_t bytes)
{
    pthread_once(&usage.once, begin);
    usage.bytes += bytes;
}

void rdma_usage_add_connections(int count)
{
    pthread_once(&usage.once, begin);
    usage.connections += count;
}
