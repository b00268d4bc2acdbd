#include "transport/served.h"

#include "base/failures.h"
#include "base/trace.h"
#include "transport/orders.h"

enum subject { SUBJECT_NONE, SUBJECT_PLACE, SUBJECT_RANGE, SUBJECT_ORDER };

/* Those without a name only look on, and are left out. */
static const struct {
    const char *name;
    enum subject subject; /* what its body begins with */
} ops[SERVED_OPS] = {
    [OP_RESOLVE] = {"resolve", SUBJECT_PLACE},
    [OP_STAT] = {"stat", SUBJECT_PLACE},
    [OP_LIST] = {"list", SUBJECT_PLACE},
    [OP_READ] = {"read", SUBJECT_RANGE},
    [OP_LOAD] = {"load", SUBJECT_RANGE},
    [OP_RESIDENT] = {"resident"},
    [OP_PREFETCH] = {"prefetch", SUBJECT_RANGE},
    [OP_SEAT] = {"seat"},
    [OP_RELOAD] = {"reload"},
    [OP_ROOM] = {"room"},
    [OP_SURVEY] = {"survey", SUBJECT_ORDER},
    [OP_FETCH] = {"fetch", SUBJECT_ORDER},
    [OP_PIN] = {"pin", SUBJECT_ORDER},
    [OP_UNPIN] = {"unpin", SUBJECT_ORDER},
    [OP_FREE] = {"free", SUBJECT_ORDER},
    [OP_SETTLE] = {"settle"},
};

static void collect_calls(const struct served *served, struct sheet *sheet)
{
    static const struct metric durations = {"warmfs_worker_request_seconds", METRIC_HISTOGRAM,
                                            "Calls from other processes, from arrival to answer."};
    static const struct metric errors = {"warmfs_worker_errors_total", METRIC_COUNTER,
                                         "Calls from other processes that failed."};

    for (int op = 0; op < SERVED_OPS; op++) {
        if (ops[op].name) {
            sheet_put_timing(sheet, &durations, LABELS("op", ops[op].name), &served->durations[op]);
            sheet_put_count(sheet, &errors, LABELS("op", ops[op].name), served->errors[op]);
        }
    }
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    static const struct metric parts = {"warmfs_worker_part_seconds_total", METRIC_COUNTER,
                                        "The time of reads, stats and lists for others, split."};
    static const struct metric connections = {"warmfs_worker_connections", METRIC_GAUGE,
                                              "Links from other processes."};
    const struct served *served = CONTAINER_OF(collector, struct served, collector);

    collect_calls(served, sheet);
    for (int part = PART_QUEUE; part < TIME_PARTS; part++)
        sheet_put_ns(sheet, &parts, LABELS("part", time_part_names[part]), served->part_ns[part]);
    for (int kind = TRANSPORT_RDMA; kind <= TRANSPORT_TCP; kind++)
        sheet_put_count(sheet, &connections, LABELS("transport", transport_names[kind]),
                        served->connections[kind]);
    tier_counts_put(sheet, &served->tiers);
}

void served_register(struct served *served)
{
    metrics_register(&served->collector, collect);
}

/* A miss is three calls, and the one that waits stands for them all. */
static bool count_read(struct served *served, const struct call *call)
{
    struct range range;
    enum read_mode mode;

    if (call->error.code < 0 || !read_get(call, &range, &mode))
        return true;
    if (mode == READ_AWAITED || (mode == READ_IF_CACHED && call->size == 0))
        return false;
    tally(&served->tiers.hits[call->account.from], 1);
    tally(&served->tiers.bytes[call->account.from], range.length);
    return true;
}

/* The first thing that the call names. */
static void describe(const struct call *call, char url[FILE_URL_MAX], struct trace_event *event)
{
    struct reader body = reader_over(call->body, call->body_size);
    enum subject subject = ops[call->op].subject;
    struct order_head head;
    struct place place;
    struct range range;

    *url = '\0';
    if (subject == SUBJECT_NONE || (subject == SUBJECT_ORDER && !order_head_get(&body, &head)))
        return;
    struct reader again = body;
    if (place_get(&body, &place))
        file_url(url, place.store, place.path);
    if (subject != SUBJECT_PLACE && call->op != OP_UNPIN && range_get(&again, &range)) {
        event->offset = range.offset;
        event->size = range.length;
        event->file_size = range.file.size;
    }
}

static void report(const struct call *call, const char *caller)
{
    char url[FILE_URL_MAX];
    struct trace_event event = {.op = ops[call->op].name,
                                .path = url,
                                .process = caller,
                                .duration_ns = account_total_ns(&call->account),
                                .code = call->error.code,
                                .server = "",
                                .tier = provenance_names[call->account.from]};

    describe(call, url, &event);
    if (call_has_failed(call))
        failures_note(&(struct failure){.op = event.op,
                                        .path = url,
                                        .code = event.code,
                                        .cause = call->error.text,
                                        .process = caller});
    if (trace_is_on())
        trace_emit(&event);
}

void served_note(struct served *served, const struct call *call, const char *caller)
{
    if (call->op >= SERVED_OPS || !ops[call->op].name)
        return;
    for (int part = PART_QUEUE; op_is_awaited(call->op) && part < TIME_PARTS; part++)
        if (call->account.ns[part] > 0)
            tally(&served->part_ns[part], (uint64_t)call->account.ns[part]);
    if (call->op == OP_READ && !count_read(served, call))
        return;
    timing_add(&served->durations[call->op], account_total_ns(&call->account));
    if (call_has_failed(call))
        tally(&served->errors[call->op], 1);
    if (call_has_failed(call) || trace_is_on())
        report(call, caller);
}
