/*
 * A point is set up, rehearsed with every byte checked, and drained. Only then do the nodes meet
 * and the clocks start, so neither connecting nor that check is in its time or its CPU.
 */
#include "bench/net/measure.h"

#include "base/clock.h"
#include "bench/interrupt.h"
#include "bench/net/flow.h"
#include "bench/run/result_json.h"

const char *const measure_sums[] = {"reader_cpu_seconds", "worker_cpu_seconds",
                                    "background_mb_per_s", NULL};

struct sitting {
    const struct rig_config *config;
    struct rig *rig;
    struct rig_usage before, after;
    bool has_usage;
    struct flow_outcome outcome; /* with the first failure of all */

    struct point bulk;
    struct rig *bulk_rig;
    struct flow *bulk_flow;
    struct flow_outcome bulk_outcome;
};

static int run_flow(struct sitting *sitting, struct flow_config config)
{
    struct flow *flow;

    config.rig = sitting->rig;
    return flow_start(&config, &flow, &sitting->outcome.error)
               ?: flow_finish(flow, &sitting->outcome);
}

/* A second reader, with its own threads and connections, that reads from the same testbeds. */
static int start_background(struct sitting *sitting)
{
    struct rig_config config = *sitting->config;
    struct error *err = &sitting->outcome.error;

    sitting->bulk = sweep_base(config.settings, SWEEP_SIZE, config.point->kind);
    sitting->bulk.rdma.experiment = config.point->rdma.experiment;
    config.point = &sitting->bulk;
    config.pool = sitting->rig->pool;
    if (rig_open(&config, &sitting->bulk_rig, err) < 0)
        return err->code;
    return flow_start(&(struct flow_config){sitting->bulk_rig, .duration_ms = FOREVER_MS,
                                            .checks_all = config.settings->verify ||
                                                          sitting->bulk.kind == TRANSPORT_SHM},
                      &sitting->bulk_flow, err);
}

static void stop_background(struct sitting *sitting)
{
    if (!sitting->bulk_flow)
        return;
    flow_stop(sitting->bulk_flow);
    if (flow_finish(sitting->bulk_flow, &sitting->bulk_outcome) < 0 &&
        sitting->outcome.error.code == 0)
        sitting->outcome = sitting->bulk_outcome;
}

/* The product goes on without what a device lacks, and a figure so obtained would mislead. */
static int check_support(const struct point *point, const struct rig_usage *usage,
                         struct error *err)
{
    bool reader_pages = usage->reader.evidence.on_demand;
    bool workers_page = usage->workers.evidence.on_demand;
    uint64_t class = usage->reader.evidence.traffic_class;

    if (point->sweep == SWEEP_PAGING && point->rdma.paging == RDMA_PAGING_ON &&
        !(reader_pages && workers_page))
        return error_set(err, -ENOTSUP, "there is no on-demand paging in the device at %s",
                         reader_pages   ? "the worker's end"
                         : workers_page ? "the reader's end"
                                        : "either end");
    /* The two low bits are ECN's. */
    if (point->sweep == SWEEP_TOS && point->rdma.tos > 0 && class >> 2 != point->rdma.tos >> 2)
        return error_set(err, -ENOTSUP, "the queue pairs took traffic class %ju instead",
                         (uintmax_t) class);
    return 0;
}

static void rehearse(struct sitting *sitting, struct error *unsupported)
{
    const struct rig_config *config = sitting->config;
    struct error *err = &sitting->outcome.error;

    if (rig_open(config, &sitting->rig, err) < 0 ||
        run_flow(sitting, (struct flow_config){.duration_ms = config->settings->warmup_ms,
                                               .checks_all = true}) < 0 ||
        rig_read_usage(sitting->rig, &sitting->before, err) < 0 ||
        check_support(config->point, &sitting->before, unsupported) < 0)
        return;
    if (config->point->is_loaded)
        start_background(sitting);
}

/* After the nodes have met, since a queue that polls takes CPU while they wait. */
static void on_began(void *arg)
{
    struct sitting *sitting = arg;

    if (sitting->outcome.error.code == 0)
        rig_read_usage(sitting->rig, &sitting->before, &sitting->outcome.error);
}

static json_t *describe_verbs(const struct rdma_evidence *before, const struct rdma_evidence *after)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:b, s:o}",                     //
                     "writes", result_count(after->writes - before->writes),    //
                     "sends", result_count(after->sends - before->sends),       //
                     "inlined", result_count(after->inlined - before->inlined), //
                     "registrations", result_count(after->registrations - before->registrations),
                     "sleeps", result_count(after->sleeps - before->sleeps), //
                     "on_demand", after->on_demand > 0,                      //
                     "traffic_class", result_count(after->traffic_class));
}

/* Nodes that share a testbed share its CPU by their bytes, which a background load would skew. */
static void add_usage(const struct sitting *sitting, json_t *phase)
{
    const struct rig_usage *before = &sitting->before;
    const struct rig_usage *after = &sitting->after;
    const struct point *point = sitting->config->point;
    uint64_t served = MAX(after->workers.bytes - before->workers.bytes, sitting->outcome.bytes);
    double workers_s = (double)(after->workers.cpu_ns - before->workers.cpu_ns) / NS_PER_S;

    json_object_set_new(
        phase, "reader_cpu_seconds",
        json_real((double)(after->reader.cpu_ns - before->reader.cpu_ns) / NS_PER_S));
    if (point->is_loaded)
        json_object_set_new(
            phase, "background_mb_per_s",
            json_real((double)sitting->bulk_outcome.bytes / 1e6 / sitting->bulk_outcome.seconds));
    else if (served > 0)
        json_object_set_new(phase, "worker_cpu_seconds",
                            json_real(workers_s * (double)sitting->outcome.bytes / (double)served));
    if (point->kind == TRANSPORT_RDMA)
        json_object_set_new(
            phase, "verbs",
            json_pack("{s:i, s:o, s:o}", "queue_pairs", (int)sitting->rig->routes[0].queue_pairs,
                      "reader", describe_verbs(&before->reader.evidence, &after->reader.evidence),
                      "worker",
                      describe_verbs(&before->workers.evidence, &after->workers.evidence)));
}

static void add_point(const struct rig_config *config, json_t *phase)
{
    const struct point *point = config->point;
    const struct sweep_info *sweep = &sweep_infos[point->sweep];

    json_object_update_new(
        phase,
        json_pack("{s:s, s:s, s:o, s:s, s:o, s:i, s:s?, s:b, s:b}", //
                  "sweep", sweep->name, "series", transport_names[point->kind], "x",
                  point->x < 0 ? json_string(point->label) : json_integer(point->x), "x_label",
                  sweep->x_label, "message_bytes", result_count(point->message_bytes), "depth",
                  (int)point->depth, "flag", *point->flag ? point->flag : NULL, "control",
                  point->is_control, "unvaried", point_is_unvaried(config->settings, point)));
}

static void fail_phase(json_t *phase, const struct flow_outcome *outcome)
{
    json_object_update_new(phase, json_pack("{s:i, s:i, s:[o], s:b}", "errors", 1, "mismatches",
                                            outcome->is_mismatch, "failures",
                                            result_text(outcome->error.text), "complete", false));
}

static int time_point(struct sitting *sitting, const char *name, struct trial *trial,
                      json_t **phase, struct error *err)
{
    const struct net_settings *settings = sitting->config->settings;
    const struct point *point = sitting->config->point;
    const struct meter_config config = {name,
                                        "message",
                                        sweep_infos[point->sweep].is_probe ? "operations_per_s"
                                                                           : "mb_per_s",
                                        sitting->rig ? sitting->rig->thread_count : 1,
                                        .duration_ms = settings->duration_ms,
                                        .began = on_began,
                                        .arg = sitting};
    struct error *fault = &sitting->outcome.error;
    struct meter *meter;

    if (meter_start(trial, &config, &meter, err) < 0)
        return err->code;
    /* Nothing moves over shm until it is read, so there the check stands for a mount's one copy. */
    if (fault->code == 0)
        run_flow(sitting, (struct flow_config){NULL, meter, settings->duration_ms,
                                               settings->verify || point->kind == TRANSPORT_SHM});
    *phase = meter_end(meter);
    if (fault->code == 0)
        sitting->has_usage = rig_read_usage(sitting->rig, &sitting->after, fault) == 0;
    return *phase ? 0 : error_no_memory(err);
}

int measure_point(struct measurement *measurement, struct trial *trial, struct error *err)
{
    struct sitting sitting = {&measurement->rig};
    json_t *phase = NULL;

    trial_show(trial, measurement->name, -1, "warming up");
    rehearse(&sitting, &measurement->unsupported);
    int rc = measurement->unsupported.code < 0
                 ? trial_meet(trial, NULL, NULL, err)
                 : time_point(&sitting, measurement->name, trial, &phase, err);
    stop_background(&sitting);
    /* After Ctrl-C the other ends are leaving too. */
    measurement->has_failed =
        sitting.outcome.is_mismatch || (sitting.outcome.error.code < 0 && !interrupt_pending());
    if (phase) {
        add_point(&measurement->rig, phase);
        json_object_update(phase, measurement->keys);
        if (sitting.has_usage)
            add_usage(&sitting, phase);
        if (measurement->has_failed)
            fail_phase(phase, &sitting.outcome);
        trial_add_phase(trial, phase);
    }
    rig_close(sitting.bulk_rig);
    rig_close(sitting.rig);
    return rc;
}

static json_t *per_gb(const json_t *phase, bool of_reader, bool of_worker)
{
    const json_t *reader = json_object_get(phase, "reader_cpu_seconds");
    const json_t *worker = json_object_get(phase, "worker_cpu_seconds");
    double gb = result_number(phase, "bytes") / 1e9;

    if (gb == 0 || (of_reader && !reader) || (of_worker && !worker))
        return json_null();
    return json_real(((of_reader ? json_number_value(reader) : 0) +
                      (of_worker ? json_number_value(worker) : 0)) /
                     gb);
}

void measure_derive(json_t *phase)
{
    json_object_update_new(phase,
                           json_pack("{s:f, s:o, s:o, s:o}",                                    //
                                     "gbit_per_s", result_number(phase, "mb_per_s") * 8 / 1000, //
                                     "cpu_s_per_gb", per_gb(phase, true, true),                 //
                                     "reader_cpu_s_per_gb", per_gb(phase, true, false),         //
                                     "worker_cpu_s_per_gb", per_gb(phase, false, true)));
}
