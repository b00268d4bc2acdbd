#include "fs/inquiry.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "fs/control.h"

static const struct {
    const char *ask;
    inquiry_answerer *answer;
    bool needs_trust;
} inquiries[] = {
    {"metrics", inquiry_metrics, false}, {"errors", inquiry_errors, false},
    {"trace", inquiry_trace, true},      {"log-level", inquiry_log_level, true},
    {"process", inquiry_process, false}, {"restart", inquiry_restart, true},
};

int inquiry_answer(const json_t *question, const struct asker *asker, json_t **answer,
                   struct error *err)
{
    const char *ask = json_string_value(json_object_get(question, "ask"));

    if (!ask)
        return error_set(err, -EINVAL, "malformed inquiry");
    for (size_t i = 0; i < ARRAY_SIZE(inquiries); i++) {
        if (strcmp(ask, inquiries[i].ask) != 0)
            continue;
        if (inquiries[i].needs_trust && !asker->is_trusted)
            return control_refuse(ask, err);
        int rc = inquiries[i].answer(question, asker, answer, err);
        return rc == 0 && !*answer ? error_no_memory(err) : rc;
    }
    return error_set(err, -ENOSYS, "warmfs " WARMFS_VERSION " cannot be asked for %s", ask);
}

static void add_series(void *all, const struct series *series)
{
    json_t *labels = json_object();
    json_t *buckets = series->buckets ? json_array() : NULL;

    for (const char *const *label = series->labels; *label; label += 2)
        json_object_set_new(labels, label[0], json_string(label[1]));
    for (size_t i = 0; series->buckets && i < TIMING_BUCKETS; i++)
        json_array_append_new(buckets, json_integer((json_int_t)series->buckets[i]));
    json_array_append_new(all,
                          json_pack("{s:s, s:o, s:f, s:o*}", "name", series->metric->name, "labels",
                                    labels, "value", series->value, "buckets", buckets));
}

int inquiry_metrics(const json_t *question, const struct asker *asker, json_t **answer,
                    struct error *err)
{
    struct sheet sheet = {0};

    int rc = metrics_collect(&sheet, err);
    if (rc == 0) {
        double time = (double)clock_now_ns() / NS_PER_S;
        json_t *bounds = json_array();
        json_t *series = json_array();

        for (size_t i = 0; i < TIMING_BOUNDS; i++)
            json_array_append_new(bounds, json_real((double)timing_bounds_ns[i] / NS_PER_S));
        sheet_visit(&sheet, add_series, series);
        *answer = json_pack("{s:f, s:o, s:o}", "time", time, "bounds", bounds, "series", series);
    }
    sheet_free(&sheet);
    return rc;
}

int inquiry_log_level(const json_t *question, const struct asker *asker, json_t **answer,
                      struct error *err)
{
    const char *wanted = json_string_value(json_object_get(question, "set"));

    if (wanted && log_set_levels(wanted, err) < 0)
        return err->code;
    if (wanted)
        log_info("the log's levels have been set: %s", wanted);

    json_t *levels = json_object();
    for (enum log_module module = 0; module < LOG_MODULES; module++)
        json_object_set_new(levels, log_module_names[module],
                            json_string(log_level_names[log_level_of(module)]));
    *answer = json_pack("{s:o}", "levels", levels);
    return 0;
}

int inquiry_process(const json_t *question, const struct asker *asker, json_t **answer,
                    struct error *err)
{
    const struct succession *succession = asker->succession;

    if (!succession)
        return error_set(err, -ENOSYS, "this process cannot be restarted");
    *answer =
        json_pack("{s:i, s:s, s:I, s:b, s:o}", "pid", getpid(), "version", WARMFS_VERSION,
                  "generation", (json_int_t)estate_generation(succession->estate), "serving",
                  succession->has_served, "restart_failure",
                  *succession->failure && asker->is_trusted ? control_text(succession->failure)
                                                            : json_null());
    return 0;
}

int inquiry_restart(const json_t *question, const struct asker *asker, json_t **answer,
                    struct error *err)
{
    struct succession *succession = asker->succession;

    if (succession &&
        control_count(question, "generation") == estate_generation(succession->estate) &&
        succession_restart(succession, err) < 0)
        return err->code;
    return inquiry_process(question, asker, answer, err);
}
