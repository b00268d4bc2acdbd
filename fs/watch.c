/*
 * libfuse's request has no room for anything of ours, so each one in flight has a slot in a table,
 * found by its address. A thread's requests mostly have the same few addresses, and so their slots
 * stay in its processor's cache.
 */
#include "fs/watch.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/metrics.h"
#include "base/trace.h"
#include "client/tree_path.h"
#include "fs/callers.h"
#include "fs/readership.h"

/* Four times the kernel's background requests. One that finds no slot is not timed or traced. */
#define SLOT_BITS 14
#define SLOTS (1U << SLOT_BITS)
#define PROBES 64
#define CACHE_LINE_BYTES 64

struct slot {
    _Atomic(fuse_req_t) request; /* NULL if it is free */
    _Atomic int64_t begun_ns;    /* then 0 */
    _Atomic bool is_read;

    /* The rest is the request's own. */
    struct arrival arrival;
    char name[NAME_LENGTH_MAX + 1];
};

struct op_counts {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t arrivals;
    _Atomic uint64_t errors, bytes;
    struct timing timing;
};

struct watch {
    struct op_counts shards[METRICS_SHARDS][WATCHED_OP_COUNT];
    struct client *client;
    struct slot *slots;
    struct readership readership;
    struct callers callers;
};

#define OP_NAME(name) #name,
static const char *const op_names[] = {WATCHED_OPS(OP_NAME)};

struct watch *watch_create(struct client *client)
{
    struct watch *watch = aligned_alloc(alignof(struct watch), sizeof *watch);
    struct slot *slots = calloc(SLOTS, sizeof *slots);

    if (!watch || !slots) {
        free(watch);
        free(slots);
        return NULL;
    }
    memset(watch, 0, sizeof *watch);
    watch->client = client;
    watch->slots = slots;
    callers_init(&watch->callers);
    return watch;
}

void watch_free(struct watch *watch)
{
    if (watch)
        free(watch->slots);
    free(watch);
}

static struct slot *slot_at(const struct watch *watch, fuse_req_t request, unsigned probe)
{
    uint64_t hash = (uintptr_t)request * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SLOT_BITS);

    return &watch->slots[(hash + probe) % SLOTS];
}

static struct slot *claim_slot(struct watch *watch, fuse_req_t request)
{
    for (unsigned probe = 0; probe < PROBES; probe++) {
        struct slot *slot = slot_at(watch, request, probe);

        if (atomic_compare_exchange_strong_explicit(&slot->request, &(fuse_req_t){NULL}, request,
                                                    memory_order_acquire, memory_order_relaxed))
            return slot;
    }
    return NULL;
}

static struct slot *find_slot(const struct watch *watch, fuse_req_t request)
{
    for (unsigned probe = 0; probe < PROBES; probe++) {
        struct slot *slot = slot_at(watch, request, probe);

        if (atomic_load_explicit(&slot->request, memory_order_relaxed) == request)
            return slot;
    }
    return NULL;
}

void watch_begin(struct watch *watch, fuse_req_t request, const struct arrival *arrival)
{
    int64_t now_ns = clock_now_ns();
    struct slot *slot = claim_slot(watch, request);

    tally(&watch->shards[metrics_shard()][arrival->op].arrivals, 1);
    if (arrival->op == WATCHED_read)
        readership_note(&watch->readership, arrival->ino, now_ns);
    if (!slot)
        return;
    const char *name = arrival->name ?: "";
    *(char *)mempcpy(slot->name, name, strnlen(name, NAME_LENGTH_MAX)) = '\0';
    slot->arrival = *arrival;
    slot->arrival.name = slot->name;
    atomic_store_explicit(&slot->is_read, arrival->op == WATCHED_read, memory_order_relaxed);
    atomic_store_explicit(&slot->begun_ns, now_ns, memory_order_relaxed);
}

/* The file that it was about if that is known, and else its directory. */
static uint64_t subject_of(const struct watch *watch, const struct arrival *arrival)
{
    struct node_copy found;
    struct error ignored; /* then it is not known */

    if (path_name_is_valid(arrival->name) &&
        namespace_find(client_names(watch->client), arrival->ino, arrival->name, &found, &ignored) >
            0)
        return found.node.ino;
    return arrival->ino;
}

/* Out of line, to keep its buffers off the stack of every other reply. */
__attribute__((noinline)) static void report(struct watch *watch, const struct slot *slot,
                                             const struct outcome *outcome, int64_t now_ns)
{
    const struct arrival *arrival = &slot->arrival;
    const struct caller caller =
        callers_find(&watch->callers, fuse_req_ctx(slot->request)->pid, now_ns);
    char path[TREE_PATH_BYTES];
    uint64_t file_size = 0;
    struct node_copy found;
    struct error ignored; /* then it has no path */

    *path = '\0';
    if (namespace_get(client_names(watch->client), arrival->ino, &found, &ignored) == 0) {
        tree_path(watch->client, &found.node, arrival->name, path);
        file_size = S_ISREG(found.node.entry.mode) ? found.node.entry.size : 0;
    }
    if (outcome->cause)
        failures_note(&(struct failure){.op = op_names[arrival->op],
                                        .path = path,
                                        .ino = *path ? subject_of(watch, arrival) : 0,
                                        .pid = caller.pid,
                                        .process = caller.name,
                                        .code = outcome->code,
                                        .cause = outcome->cause->text,
                                        .names_others = arrival->op == WATCHED_rename});
    if (trace_is_on())
        trace_emit(
            &(struct trace_event){.op = op_names[arrival->op],
                                  .path = path,
                                  .process = caller.name,
                                  .pid = caller.pid,
                                  .offset = arrival->offset,
                                  .size = outcome->has_bytes ? outcome->bytes : arrival->size,
                                  .file_size = file_size,
                                  .duration_ns = now_ns - slot->begun_ns,
                                  .code = outcome->code,
                                  .server = outcome->server ?: "mount",
                                  .tier = outcome->tier});
}

void watch_end(struct watch *watch, fuse_req_t request, const struct outcome *outcome)
{
    struct slot *slot = find_slot(watch, request);

    if (!slot) {
        if (outcome->cause)
            failures_note(&(struct failure){
                .op = "request", .code = outcome->code, .cause = outcome->cause->text});
        return;
    }
    struct op_counts *counts = &watch->shards[metrics_shard()][slot->arrival.op];
    int64_t now_ns = clock_now_ns();

    timing_add(&counts->timing,
               now_ns - atomic_load_explicit(&slot->begun_ns, memory_order_relaxed));
    if (outcome->has_bytes)
        tally(&counts->bytes, outcome->bytes);
    if (outcome->cause)
        tally(&counts->errors, 1);
    if (outcome->cause || trace_is_on())
        report(watch, slot, outcome, now_ns);
    atomic_store_explicit(&slot->begun_ns, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->request, NULL, memory_order_release);
}

struct watch_counts watch_counts(const struct watch *watch, enum watched_op op)
{
    struct watch_counts total = {0};

    for (unsigned shard = 0; shard < METRICS_SHARDS; shard++) {
        total.arrivals += watch->shards[shard][op].arrivals;
        total.errors += watch->shards[shard][op].errors;
        total.bytes += watch->shards[shard][op].bytes;
    }
    return total;
}

static void collect_op(const struct watch *watch, enum watched_op op, struct sheet *sheet)
{
    static const struct metric seconds = {"warmfs_fuse_request_seconds", METRIC_HISTOGRAM,
                                          "Time from taking a FUSE request to its reply."};
    static const struct metric errors = {"warmfs_fuse_errors_total", METRIC_COUNTER,
                                         "FUSE requests that failed."};
    static const struct metric bytes = {"warmfs_fuse_bytes_total", METRIC_COUNTER,
                                        "Bytes that FUSE requests have read or written."};
    const struct watch_counts counts = watch_counts(watch, op);
    const char *const *labels = LABELS("op", op_names[op]);

    for (unsigned shard = 0; shard < METRICS_SHARDS; shard++)
        sheet_put_timing(sheet, &seconds, labels, &watch->shards[shard][op].timing);
    sheet_put_count(sheet, &errors, labels, counts.errors);
    if (op == WATCHED_read || op == WATCHED_write)
        sheet_put_count(sheet, &bytes, labels, counts.bytes);
}

struct watch_flight watch_flight(const struct watch *watch)
{
    const int64_t now_ns = clock_now_ns();
    struct watch_flight flight = {0};

    for (const struct slot *slot = watch->slots; slot < watch->slots + SLOTS; slot++) {
        int64_t begun_ns = atomic_load_explicit(&slot->begun_ns, memory_order_relaxed);

        if (begun_ns == 0)
            continue;
        flight.count++;
        flight.oldest_ns = MAX(flight.oldest_ns, now_ns - begun_ns);
        if (atomic_load_explicit(&slot->is_read, memory_order_relaxed))
            flight.oldest_read_ns = MAX(flight.oldest_read_ns, now_ns - begun_ns);
    }
    return flight;
}

void watch_collect(const struct watch *watch, bool writes, struct sheet *sheet)
{
    static const struct metric in_flight = {"warmfs_fuse_requests_in_flight", METRIC_GAUGE,
                                            "FUSE requests that are still to be answered."};
    static const struct metric oldest = {"warmfs_fuse_oldest_request_seconds", METRIC_GAUGE,
                                         "The age of the oldest FUSE request in flight."};
    static const struct metric being_read = {"warmfs_files_being_read", METRIC_GAUGE,
                                             "Files read in the last second."};
    const struct watch_flight flight = watch_flight(watch);

    for (enum watched_op op = 0; op < (writes ? WATCHED_OP_COUNT : WATCHED_FIRST_CHANGE); op++)
        collect_op(watch, op, sheet);
    sheet_put_count(sheet, &in_flight, NULL, flight.count);
    sheet_put_ns(sheet, &oldest, NULL, (uint64_t)flight.oldest_ns);
    sheet_put_count(sheet, &being_read, NULL, readership_count(&watch->readership, clock_now_ns()));
}
