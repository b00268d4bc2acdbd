/*
 * Tables say which series goes to which field. Series that share a field are added up, and those
 * that no table names are passed over, so a process of another release can be read.
 */
#include "cli/readings.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "cli/json_fields.h"
#include "cli/readings_series.h"

enum measure {
    LEVEL,        /* a gauge, or a counter since the start */
    FORMER_LEVEL, /* the same, at the start of the interval */
    RATE,         /* of a counter, or of a histogram's sum */
    COUNT,        /* the rate of a histogram's count */
};

struct field {
    const char *metric;
    enum measure measure;
    size_t offset;             /* of a double */
    const char *label, *value; /* if given, only series with this label count */
};

#define WHOLE(member) offsetof(struct activity, member)
#define ROW(kind, member) offsetof(struct kind##_activity, member)

static const struct field whole_fields[] = {
    {"start_time_seconds", LEVEL, WHOLE(start_time_s)},
    {"cpu_seconds_total", RATE, WHOLE(cpu_load)},
    {"processors", LEVEL, WHOLE(processors)},
    {"resident_bytes", LEVEL, WHOLE(resident_bytes)},
    {"fuse_requests_in_flight", LEVEL, WHOLE(in_flight)},
    {"fuse_oldest_request_seconds", LEVEL, WHOLE(oldest_s)},
    {"files_being_read", LEVEL, WHOLE(files_being_read)},
    {"files_being_written", LEVEL, WHOLE(files_being_written)},
    {"fallback_reads_total", RATE, WHOLE(fallback_reads)},
    {"fallback_bytes_total", RATE, WHOLE(fallback_bytes)},
    {"rdma_connections", LEVEL, WHOLE(rdma_connections)},
    {"worker_part_seconds_total", RATE, WHOLE(own_split.queue), "part", "queue"},
    {"worker_part_seconds_total", RATE, WHOLE(own_split.service), "part", "service"},
    {"worker_part_seconds_total", RATE, WHOLE(own_split.origin), "part", "origin"},
    {"cache_capacity_bytes", LEVEL, WHOLE(supply.capacity_bytes), "tier", "ram"},
    {"cache_used_bytes", LEVEL, WHOLE(supply.used_bytes), "tier", "ram"},
    {"cache_evictions_total", RATE, WHOLE(supply.evictions), "tier", "ram"},
    {"cache_filled_bytes_total", RATE, WHOLE(supply.filled_bytes)},
    {"cache_refilled_bytes_total", RATE, WHOLE(supply.refilled_bytes)},
    {"origin_requests_total", RATE, WHOLE(supply.requests)},
    {"origin_retries_total", RATE, WHOLE(supply.retries)},
    {"origin_throttled_total", RATE, WHOLE(supply.throttled)},
    {"origin_errors_total", RATE, WHOLE(supply.denied), "cause", "denied"},
    {"origin_errors_total", RATE, WHOLE(supply.errors)},
    {"origin_bytes_total", RATE, WHOLE(supply.bytes)},
    {"origin_requests_in_flight", LEVEL, WHOLE(supply.in_flight)},
    {"origin_sent_bytes_total", RATE, WHOLE(supply.sent_bytes)},
    {"origin_requests_in_flight", LEVEL, WHOLE(own_origin_in_flight)},
    {"origin_requests_in_flight", FORMER_LEVEL, WHOLE(former_origin_in_flight)},
    {"origin_first_byte_seconds", COUNT, WHOLE(supply.first_bytes)},
    {"origin_first_byte_seconds", RATE, WHOLE(supply.first_byte_load)},
    {0},
};

static const struct field fuse_op_fields[] = {
    {"fuse_request_seconds", COUNT, ROW(op, requests)},
    {"fuse_request_seconds", RATE, ROW(op, load)},
    {"fuse_errors_total", RATE, ROW(op, errors)},
    {"fuse_errors_total", LEVEL, ROW(op, errors_ever)},
    {"fuse_bytes_total", RATE, ROW(op, bytes)},
    {0},
};

static const struct field worker_op_fields[] = {
    {"worker_request_seconds", COUNT, ROW(op, requests)},
    {"worker_request_seconds", RATE, ROW(op, load)},
    {"worker_errors_total", RATE, ROW(op, errors)},
    {"worker_errors_total", LEVEL, ROW(op, errors_ever)},
    {0},
};

static const struct field tier_fields[] = {
    {"tier_hits_total", RATE, ROW(tier, hits)},
    {"tier_bytes_total", RATE, ROW(tier, bytes)},
    {0},
};

static const struct field wait_fields[] = {
    {"waits_total", RATE, ROW(wait, waits)},
    {"wait_seconds_total", RATE, ROW(wait, load)},
    {0},
};

static const struct field pool_fields[] = {
    {"memory_used_bytes", LEVEL, ROW(pool, used_bytes)},
    {"memory_limit_bytes", LEVEL, ROW(pool, limit_bytes)},
    {0},
};

static const struct field port_fields[] = {
    {"rdma_port_up", LEVEL, ROW(port, up)},
    {"rdma_port_rate_bytes_per_second", LEVEL, ROW(port, link_bytes)},
    {"rdma_port_bytes_total", RATE, ROW(port, sent_bytes), "direction", "sent"},
    {"rdma_port_bytes_total", RATE, ROW(port, received_bytes), "direction", "received"},
    {"rdma_port_errors_total", RATE, ROW(port, errors)},
    {"rdma_port_retransmits_total", RATE, ROW(port, retransmits)},
    {0},
};

static const struct field peer_fields[] = {
    {"peer_up", LEVEL, ROW(worker, up)},
    {"peer_losses_total", RATE, ROW(worker, losses)},
    {"peer_requests_total", RATE, ROW(worker, requests)},
    {"peer_errors_total", RATE, ROW(worker, errors)},
    {"peer_bytes_total", RATE, ROW(worker, bytes)},
    {"peer_requests_in_flight", LEVEL, ROW(worker, in_flight)},
    {"peer_request_seconds_total", RATE, ROW(worker, split.network), "part", "network"},
    {"peer_request_seconds_total", RATE, ROW(worker, split.queue), "part", "queue"},
    {"peer_request_seconds_total", RATE, ROW(worker, split.service), "part", "service"},
    {"peer_request_seconds_total", RATE, ROW(worker, split.origin), "part", "origin"},
    {0},
};

#define SUPPLY(member) offsetof(struct supply, member)

/* What CONTROL_COUNTERS gives of each worker. */
static const struct field counter_fields[] = {
    {"capacity_bytes", LEVEL, SUPPLY(capacity_bytes)},
    {"used_bytes", LEVEL, SUPPLY(used_bytes)},
    {"evictions", RATE, SUPPLY(evictions)},
    {"filled_bytes", RATE, SUPPLY(filled_bytes)},
    {"refilled_bytes", RATE, SUPPLY(refilled_bytes)},
    {"origin_requests", RATE, SUPPLY(requests)},
    {"origin_retries", RATE, SUPPLY(retries)},
    {"origin_throttled", RATE, SUPPLY(throttled)},
    {"origin_denied", RATE, SUPPLY(denied)},
    {"origin_errors", RATE, SUPPLY(errors)},
    {"origin_bytes", RATE, SUPPLY(bytes)},
    {"origin_in_flight", LEVEL, SUPPLY(in_flight)},
    {"origin_first_bytes", RATE, SUPPLY(first_bytes)},
    {"origin_first_byte_ns", RATE, SUPPLY(first_byte_load)},
    {0},
};

/* Rows of one kind, as they are gathered. */
struct rows {
    const struct field *fields;
    const char *label, *sublabel; /* what names a row */
    size_t row_size;

    void *items;
    size_t count, capacity;
    json_t *places; /* by name */
};

enum { OPS, TIERS, WAITS, POOLS, PORTS, WORKERS, ROW_KINDS };

struct digest {
    struct activity *activity;
    struct rows rows[ROW_KINDS];
    bool failed; /* out of memory */
};

bool readings_are_of_one_process(const struct reading *before, const struct reading *after)
{
    return number_at(series_find(before->metrics, "start_time_seconds"), "value") ==
           number_at(series_find(after->metrics, "start_time_seconds"), "value");
}

static double *field_in(void *object, const struct field *field)
{
    return (double *)(void *)((char *)object + field->offset);
}

static bool takes(const struct field *field, const struct sample *sample)
{
    return strcmp(field->metric, sample->name) == 0 &&
           (!field->label || strcmp(text_at(sample->labels, field->label), field->value) == 0);
}

static void add_to_field(void *object, const struct field *field, const struct sample *sample,
                         double seconds)
{
    const double measures[] = {
        [LEVEL] = sample->level,
        [FORMER_LEVEL] = sample->former_level,
        [RATE] = sample->growth / seconds,
        [COUNT] = sample_count(sample) / seconds,
    };

    *field_in(object, field) += measures[field->measure];
}

/* NULL if there is none. It moves when another is added. */
static void *find_row(const struct rows *rows, const char *name)
{
    const json_t *place = json_object_get(rows->places, name);

    return place ? (char *)rows->items + (size_t)json_integer_value(place) * rows->row_size : NULL;
}

static void *add_row(struct rows *rows, const char *name)
{
    void *items = array_make_room(rows->items, rows->count, &rows->capacity, rows->row_size);

    if (!items)
        return NULL;
    rows->items = items;
    if (json_object_set_new_nocheck(rows->places, name, json_integer((json_int_t)rows->count)) < 0)
        return NULL;
    char *row = memset((char *)items + rows->count++ * rows->row_size, 0, rows->row_size);
    text_escape(row, ACTIVITY_NAME_MAX + 1, name);
    return row;
}

static void *row_of(struct digest *digest, struct rows *rows, const struct sample *sample)
{
    char name[4 * ACTIVITY_NAME_MAX];

    (void)snprintf(name, sizeof name, "%s%s%s", text_at(sample->labels, rows->label),
                   rows->sublabel ? "/" : "",
                   rows->sublabel ? text_at(sample->labels, rows->sublabel) : "");
    void *row = find_row(rows, name);
    if (!row)
        row = add_row(rows, name);
    digest->failed |= !row;
    return row;
}

static bool is_a_commands_question(const struct sample *sample)
{
    const char *op = text_at(sample->labels, "op");

    return strcmp(op, "inquire") == 0 || strcmp(op, "info") == 0;
}

static void take_into_rows(struct digest *digest, struct rows *rows, const struct sample *sample)
{
    for (const struct field *field = rows->fields; field->metric; field++) {
        void *row = takes(field, sample) ? row_of(digest, rows, sample) : NULL;

        if (row)
            add_to_field(row, field, sample, digest->activity->seconds);
        if (row && rows == &digest->rows[OPS] && field->measure == COUNT) {
            struct op_activity *op = row;

            op->p50_s = sample_quantile(sample, 0.50);
            op->p95_s = sample_quantile(sample, 0.95);
            op->p99_s = sample_quantile(sample, 0.99);
        }
    }
}

/* Series come in order of name, so a device's ports are known by now. */
static void take_temperature(const struct rows *rows, const struct sample *sample)
{
    const char *device = text_at(sample->labels, "device");
    struct port_activity *ports = rows->items;

    for (size_t i = 0; i < rows->count; i++)
        if (text_starts_with(ports[i].name, device) && ports[i].name[strlen(device)] == '/')
            ports[i].celsius = sample->level;
}

static void take_sample(void *arg, const struct sample *sample)
{
    struct digest *digest = arg;

    if (is_a_commands_question(sample))
        return;
    for (const struct field *field = whole_fields; field->metric; field++)
        if (takes(field, sample))
            add_to_field(digest->activity, field, sample, digest->activity->seconds);
    for (size_t kind = 0; kind < ROW_KINDS; kind++)
        take_into_rows(digest, &digest->rows[kind], sample);
    if (strcmp(sample->name, "rdma_temperature_celsius") == 0)
        take_temperature(&digest->rows[PORTS], sample);
    if (strcmp(sample->name, "peer_info") == 0) {
        struct worker_activity *worker = row_of(digest, &digest->rows[WORKERS], sample);

        if (worker)
            text_escape(worker->transport, sizeof worker->transport,
                        text_at(sample->labels, "transport"));
    }
}

/* `old` is NULL unless the worker was up then too, since its counts did not start with top. */
static void add_supply(struct supply *supply, const json_t *old, const json_t *now, double seconds)
{
    for (const struct field *field = counter_fields; field->metric; field++) {
        double level = number_at(now, field->metric);

        if (field->measure == LEVEL)
            *field_in(supply, field) += level;
        else if (old)
            *field_in(supply, field) +=
                ratio(counter_growth(number_at(old, field->metric), level), seconds);
    }
}

/* Adds to the process's own counts, which cover its writes and any worker inside it. */
static void take_counters(struct digest *digest, const struct reading *before,
                          const struct reading *after)
{
    struct supply *supply = &digest->activity->supply;
    double own_first_byte_load = supply->first_byte_load;
    json_t *were_up = json_object();
    json_t *now;
    size_t i;

    supply->first_byte_load = 0; /* workers count it in nanoseconds */
    json_array_foreach(json_object_get(before->counters, "workers"), i, now)
        if (is_true_at(now, "up"))
            digest->failed |= json_object_set(were_up, text_at(now, "address"), now) < 0;
    json_array_foreach(json_object_get(after->counters, "workers"), i, now) {
        struct worker_activity *worker = find_row(&digest->rows[WORKERS], text_at(now, "address"));

        if (strcmp(text_at(now, "transport"), "embedded") == 0)
            continue;
        if (is_true_at(now, "up")) {
            add_supply(supply, json_object_get(were_up, text_at(now, "address")), now,
                       after->counters_time_s - before->counters_time_s);
        } else if (worker) {
            text_escape(worker->trouble, sizeof worker->trouble, text_at(now, "error"));
            worker->is_silent = is_true_at(now, "timed_out");
        }
    }
    supply->first_byte_load = own_first_byte_load + supply->first_byte_load / 1e9;
    json_decref(were_up);
}

static int greater_first(double a, double b)
{
    return (a < b) - (a > b);
}

static int compare_ops(const void *first, const void *second)
{
    const struct op_activity *a = first;
    const struct op_activity *b = second;

    return greater_first(a->load, b->load) ?: strcmp(a->name, b->name);
}

static int compare_workers(const void *first, const void *second)
{
    const struct worker_activity *a = first;
    const struct worker_activity *b = second;

    return greater_first(b->up, a->up)
               ?: greater_first(split_total(&a->split), split_total(&b->split))
               ?: strcmp(a->name, b->name);
}

static void sort_rows(struct rows *rows, int (*compare)(const void *, const void *))
{
    if (rows->count > 0)
        qsort(rows->items, rows->count, rows->row_size, compare);
}

static void hand_over_rows(struct rows *rows, struct activity *activity)
{
    sort_rows(&rows[OPS], compare_ops);
    sort_rows(&rows[WORKERS], compare_workers);
    activity->ops = (typeof(activity->ops)){rows[OPS].items, rows[OPS].count};
    activity->tiers = (typeof(activity->tiers)){rows[TIERS].items, rows[TIERS].count};
    activity->waits = (typeof(activity->waits)){rows[WAITS].items, rows[WAITS].count};
    activity->pools = (typeof(activity->pools)){rows[POOLS].items, rows[POOLS].count};
    activity->ports = (typeof(activity->ports)){rows[PORTS].items, rows[PORTS].count};
    activity->workers = (typeof(activity->workers)){rows[WORKERS].items, rows[WORKERS].count};
    for (size_t kind = 0; kind < ROW_KINDS; kind++)
        json_decref(rows[kind].places);
}

int activity_between(const struct reading *before, const struct reading *after,
                     struct activity *activity, struct error *err)
{
    const json_t *build = json_object_get(series_find(after->metrics, "build_info"), "labels");

    *activity = (struct activity){
        .is_worker = strcmp(text_at(build, "role"), "worker") == 0,
        .seconds = number_at(after->metrics, "time") - number_at(before->metrics, "time"),
        .counters_late_s = after->counters_late_s,
    };
    if (!build || activity->seconds <= 0)
        return error_set(err, -EBADMSG, "its metrics are malformed");
    text_escape(activity->version, sizeof activity->version, text_at(build, "version"));

    struct digest digest = {
        activity,
        {
            [OPS] = {activity->is_worker ? worker_op_fields : fuse_op_fields, "op", NULL,
                     sizeof(struct op_activity)},
            [TIERS] = {tier_fields, "tier", NULL, sizeof(struct tier_activity)},
            [WAITS] = {wait_fields, "resource", NULL, sizeof(struct wait_activity)},
            [POOLS] = {pool_fields, "pool", NULL, sizeof(struct pool_activity)},
            [PORTS] = {port_fields, "device", "port", sizeof(struct port_activity)},
            [WORKERS] = {peer_fields, "peer", NULL, sizeof(struct worker_activity)},
        },
    };
    for (size_t kind = 0; kind < ROW_KINDS; kind++)
        digest.rows[kind].places = json_object();
    bool is_whole = series_compare(before->metrics, after->metrics, take_sample, &digest);
    take_counters(&digest, before, after);

    /* Workers that are too many to name are added up, and the sum has no state. */
    struct worker_activity *others = find_row(&digest.rows[WORKERS], "others");
    if (others && !*others->transport)
        others->up = 1;
    hand_over_rows(digest.rows, activity);
    return is_whole && !digest.failed ? 0 : error_no_memory(err);
}

void activity_free(struct activity *activity)
{
    free(activity->ops.items);
    free(activity->tiers.items);
    free(activity->waits.items);
    free(activity->pools.items);
    free(activity->ports.items);
    free(activity->workers.items);
    *activity = (struct activity){0};
}
