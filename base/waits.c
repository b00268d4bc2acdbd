#include "base/waits.h"

#include <stdalign.h>

#include "base/clock.h"

static const struct metric waits = {"warmfs_waits_total", METRIC_COUNTER,
                                    "Waits for a lock or for room."};
static const struct metric waited = {"warmfs_wait_seconds_total", METRIC_COUNTER,
                                     "Time spent waiting for a lock or for room."};

static const char *const names[WAIT_KINDS] = {
    [WAIT_CACHE_LOCK] = "cache_lock",
    [WAIT_DISK_LOCK] = "disk_lock",
    [WAIT_CATALOG_LOCK] = "catalog_lock",
    [WAIT_CLUSTER_LOCK] = "cluster_lock",
    [WAIT_READAHEAD_LOCK] = "readahead_lock",
    [WAIT_POOL_LOCK] = "pool_lock",
    [WAIT_PATH_CLAIM] = "path_claim",
    [WAIT_BUFFER] = "buffer",
    [WAIT_CREDIT] = "credit",
    [WAIT_CACHE_ROOM] = "cache_room",
    [WAIT_ORIGIN_TRANSFER] = "origin_transfer",
    [WAIT_STAGING_ROOM] = "staging_room",
};

static struct {
    alignas(64) _Atomic uint64_t count;
    _Atomic uint64_t ns;
} totals[WAIT_KINDS];

void waits_note(enum wait_kind kind, int64_t ns)
{
    tally(&totals[kind].count, 1);
    tally(&totals[kind].ns, (uint64_t)MAX(ns, 0));
}

void waits_block(pthread_mutex_t *lock, enum wait_kind kind)
{
    int64_t began_ns = clock_now_ns();

    pthread_mutex_lock(lock);
    waits_note(kind, clock_now_ns() - began_ns);
}

void waits_collect(struct sheet *sheet)
{
    for (size_t i = 0; i < WAIT_KINDS; i++) {
        sheet_put_count(sheet, &waits, LABELS("resource", names[i]), totals[i].count);
        sheet_put_ns(sheet, &waited, LABELS("resource", names[i]), totals[i].ns);
    }
}
