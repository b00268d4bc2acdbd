/* A report as JSON. docs/monitoring.md lists the keys. */
#include "cli/top_views.h"
#include "fs/control.h"

#define TOP_SCHEMA 1

static json_t *describe_finding(const struct finding *finding)
{
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:s}",            //
                     "blame", finding->blame,                     //
                     "cause", finding->cause,                     //
                     "subject", control_text(finding->subject),   //
                     "summary", control_text(finding->summary),   //
                     "evidence", control_text(finding->evidence), //
                     "advice", finding->advice);
}

static json_t *describe_op(const struct op_activity *op)
{
    return json_pack("{s:f, s:f, s:f, s:f, s:f, s:f, s:f}",   //
                     "requests_per_s", op->requests,          //
                     "errors_per_s", op->errors,              //
                     "bytes_per_s", op->bytes,                //
                     "mean_s", ratio(op->load, op->requests), //
                     "p50_s", op->p50_s, "p95_s", op->p95_s, "p99_s", op->p99_s);
}

static json_t *describe_tier(const struct tier_activity *tier)
{
    return json_pack("{s:f, s:f}", "hits_per_s", tier->hits, "bytes_per_s", tier->bytes);
}

static json_t *describe_wait(const struct wait_activity *wait)
{
    return json_pack("{s:f, s:f}", "waits_per_s", wait->waits, "mean_s",
                     ratio(wait->load, wait->waits));
}

static json_t *whole(double number)
{
    return json_integer(number > 0 && number < 0x1p63 ? (json_int_t)number : 0);
}

static json_t *describe_pool(const struct pool_activity *pool)
{
    return json_pack("{s:o, s:o}", "used_bytes", whole(pool->used_bytes), "limit_bytes",
                     whole(pool->limit_bytes));
}

static json_t *describe_port(const struct port_activity *port)
{
    return json_pack("{s:b, s:f, s:f, s:f, s:f, s:f, s:o}",        //
                     "up", port->up > 0,                           //
                     "link_bytes_per_s", port->link_bytes,         //
                     "sent_bytes_per_s", port->sent_bytes,         //
                     "received_bytes_per_s", port->received_bytes, //
                     "errors_per_s", port->errors,                 //
                     "retransmits_per_s", port->retransmits,       //
                     "celsius", port->celsius > 0 ? json_real(port->celsius) : json_null());
}

static json_t *describe_worker(const struct worker_activity *worker)
{
    return json_pack("{s:b, s:s, s:f, s:f, s:f, s:o, s:f, s:f, s:f, s:f}",        //
                     "up", worker->up > 0, "transport", worker->transport,        //
                     "requests_per_s", worker->requests,                          //
                     "errors_per_s", worker->errors,                              //
                     "bytes_per_s", worker->bytes,                                //
                     "in_flight", whole(worker->in_flight),                       //
                     "network_s", ratio(worker->split.network, worker->requests), //
                     "queue_s", ratio(worker->split.queue, worker->requests),     //
                     "service_s", ratio(worker->split.service, worker->requests), //
                     "origin_s", ratio(worker->split.origin, worker->requests));
}

static json_t *describe_cache(const struct supply *supply)
{
    return json_pack("{s:o, s:o, s:f, s:f, s:f}",                     //
                     "capacity_bytes", whole(supply->capacity_bytes), //
                     "used_bytes", whole(supply->used_bytes),         //
                     "evictions_per_s", supply->evictions,            //
                     "filled_bytes_per_s", supply->filled_bytes,      //
                     "refilled_bytes_per_s", supply->refilled_bytes);
}

static json_t *describe_origin(const struct supply *supply)
{
    return json_pack("{s:f, s:f, s:f, s:f, s:f, s:f, s:f, s:o, s:f}", //
                     "requests_per_s", supply->requests,              //
                     "retries_per_s", supply->retries,                //
                     "throttled_per_s", supply->throttled,            //
                     "denied_per_s", supply->denied,                  //
                     "errors_per_s", supply->errors,                  //
                     "bytes_per_s", supply->bytes,                    //
                     "sent_bytes_per_s", supply->sent_bytes,          //
                     "in_flight", whole(supply->in_flight),           //
                     "first_byte_s", ratio(supply->first_byte_load, supply->first_bytes));
}

/* An object with a key for each row. */
#define DESCRIBE_ROWS(rows, describe)                                                         \
    ({                                                                                        \
        json_t *object_ = json_object();                                                      \
        for (size_t i_ = 0; i_ < (rows).count; i_++)                                          \
            json_object_set_new(object_, (rows).items[i_].name, describe(&(rows).items[i_])); \
        object_;                                                                              \
    })

static json_t *describe_activity(const struct activity *activity)
{
    const struct supply *supply = &activity->supply;
    bool is_known = supply->capacity_bytes > 0;

    return json_pack("{s:s, s:s, s:f, s:f, s:o, s:o, s:o, s:f, s:o, s:o, s:f,"
                     " s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",                   //
                     "role", activity->is_worker ? "worker" : "mount",             //
                     "version", activity->version, "seconds", activity->seconds,   //
                     "cpu", activity->cpu_load,                                    //
                     "processors", whole(activity->processors),                    //
                     "resident_bytes", whole(activity->resident_bytes),            //
                     "in_flight", whole(activity->in_flight),                      //
                     "oldest_s", activity->oldest_s,                               //
                     "files_being_read", whole(activity->files_being_read),        //
                     "files_being_written", whole(activity->files_being_written),  //
                     "fallback_bytes_per_s", activity->fallback_bytes,             //
                     "operations", DESCRIBE_ROWS(activity->ops, describe_op),      //
                     "workers", DESCRIBE_ROWS(activity->workers, describe_worker), //
                     "ports", DESCRIBE_ROWS(activity->ports, describe_port),       //
                     "tiers", DESCRIBE_ROWS(activity->tiers, describe_tier),       //
                     "waits", DESCRIBE_ROWS(activity->waits, describe_wait),       //
                     "memory", DESCRIBE_ROWS(activity->pools, describe_pool),      //
                     "cache", is_known ? describe_cache(supply) : json_null(),     //
                     "origin", is_known ? describe_origin(supply) : json_null());
}

int top_print_json(const struct report *report, FILE *out, struct error *err)
{
    static const char *const states[] = {
        [WATCH_STARTING] = "starting", [WATCH_LIVE] = "live",     [WATCH_RESTARTED] = "restarted",
        [WATCH_RESUMED] = "resumed",   [WATCH_FROZEN] = "frozen", [WATCH_DOWN] = "down",
    };
    const struct verdict *verdict = &report->verdict;
    json_t *also = json_array();

    for (size_t i = 1; i < verdict->count; i++)
        json_array_append_new(also, describe_finding(&verdict->findings[i]));
    json_t *object = json_pack(
        "{s:i, s:o, s:f, s:s, s:o, s:o}", "schema", TOP_SCHEMA, "target",
        control_text(report->target), "time", report->time_s, "state", states[report->state],
        "verdict", verdict->count > 0 ? describe_finding(verdict->findings) : json_null(), "also",
        also);
    bool is_whole =
        object && (report->state != WATCH_LIVE ||
                   json_object_update_new(object, describe_activity(&report->activity)) == 0);
    if (is_whole) {
        (void)json_dumpf(object, out, JSON_REAL_PRECISION(13));
        (void)fputc('\n', out);
    }
    json_decref(object);
    return is_whole ? 0 : error_no_memory(err);
}
