#include "bench/soak/report.h"

#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "bench/run/result_json.h"

#define MEMORY_ALLOWANCE_BYTES (8 * MIB)
#define DESCRIPTORS_ALLOWANCE 16

struct verdicts {
    const struct terms *terms;
    json_t *processes;
    size_t judged;
    struct error growth; /* the first */
};

static json_t *describe_stall(const struct tally *tally, const struct stall *stall,
                              const char *name)
{
    return json_pack("{s:I, s:s, s:s, s:f, s:s}", "ms", (json_int_t)stall->ms, "mount", name,
                     "turn", turn_names[stall->turn], "at_seconds",
                     stall->ms > 0 ? bulletin_seconds(tally->bulletin, stall->began_ms) : 0.0,
                     "faults", stall->faults.text);
}

static json_t *describe_mount(const struct tally *tally, size_t index, const struct record *record)
{
    const struct role *role = &tally->terms->roles[index];
    json_t *turns = json_object();

    for (size_t turn = 0; turn < TURNS; turn++)
        json_object_set_new(turns, turn_names[turn], result_count(record->turns[turn]));
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I}", "name", role->name,    //
                     "transport", tally->bulletin->places[index].transport, "turns", turns,       //
                     "read_bytes", result_count(record->read_bytes),                              //
                     "fuse_bytes", role->is_hit ? json_null() : result_count(record->fuse_bytes), //
                     "written_bytes", result_count(record->written_bytes),                        //
                     "errors", result_count(record->errors),                                      //
                     "excused_reads", result_count(record->excused_reads),                        //
                     "excused_writes", result_count(record->excused_writes),                      //
                     "longest_stall_ms", (json_int_t)record->longest.ms);
}

static void report_mounts(struct trial *trial, const struct tally *tally,
                          const struct record *records)
{
    const struct terms *terms = tally->terms;
    json_t *mounts = json_array();
    struct record sum = {0};
    const char *slowest = "";

    for (size_t i = 0; i < terms->role_count; i++) {
        if (terms->roles[i].is_worker)
            continue;
        if (records[i].longest.ms >= sum.longest.ms)
            slowest = terms->roles[i].name;
        record_add(&sum, &records[i]);
        json_array_append_new(mounts, describe_mount(tally, i, &records[i]));
    }
    trial_set(trial, "mounts", mounts);
    trial_set(trial, "longest_stall", describe_stall(tally, &sum.longest, slowest));
    trial_set(trial, "kernel_resends", json_boolean(tally->kernel_resends));
    trial_set(trial, "excused_reads", result_count(sum.excused_reads));
    trial_set(trial, "excused_writes", result_count(sum.excused_writes));
    trial_set(trial, "excuses", json_incref(tally->excuses));
    if (!tally->kernel_resends && !terms->is_guest)
        trial_note(trial,
                   "Before Linux 6.9 a call fails if its serving process is replaced under it. "
                   "Reads that did are counted apart, and are no errors: %ju.",
                   (uintmax_t)sum.excused_reads);
    if (sum.excused_writes > 0)
        trial_note(trial,
                   "Changes that failed as their serving process was replaced, and left the store "
                   "whole, are no errors: %ju.",
                   (uintmax_t)sum.excused_writes);
}

static json_t *describe_incident(const struct bulletin *bulletin, const struct incident *incident)
{
    const struct fault *fault = &incident->fault;
    int64_t ended_ms = incident->ended_ms;

    return json_pack("{s:s, s:s, s:I, s:I, s:f, s:o}", "kind", fault_names[fault->kind], //
                     "target", fault_target(fault), "pause_ms", (json_int_t)fault->pause_ms,
                     "span_ms", (json_int_t)fault->span_ms, //
                     "at_seconds", bulletin_seconds(bulletin, incident->began_ms), "took_ms",
                     ended_ms == FOREVER_MS ? json_null()
                                            : json_integer(ended_ms - incident->began_ms));
}

static void report_faults(struct trial *trial, const struct bulletin *bulletin)
{
    static const char *const track_names[TRACKS] = {"workers", "mounts", "origin"};
    json_t *faults = json_array();
    json_t *counts = json_object();

    for (size_t track = 0; track < TRACKS; track++) {
        const struct fault_log *log = &bulletin->logs[track];
        uint64_t count = log->count;
        json_t *kinds = json_object();

        for (uint64_t i = count - MIN(count, (uint64_t)BULLETIN_FAULTS_KEPT); i < count; i++)
            json_array_append_new(
                faults, describe_incident(bulletin, &log->ring[i % BULLETIN_FAULTS_KEPT]));
        for (size_t kind = 0; kind < FAULT_KINDS; kind++)
            if (bulletin->injected[track][kind] > 0)
                json_object_set_new(kinds, fault_names[kind],
                                    result_count(bulletin->injected[track][kind]));
        if (count > 0)
            json_object_set(counts, track_names[track], kinds);
        json_decref(kinds);
    }
    trial_set(trial, "faults", faults);
    trial_set(trial, "fault_counts", counts);
}

/* A process touches the arenas bit by bit, so only more than their size is a leak. */
static uint64_t allowance_of(const struct terms *terms, enum gauge gauge)
{
    if (gauge == GAUGE_SHARED)
        return terms->is_guest ? INT64_MAX : CAST_WORKERS * terms->settings.cache_bytes;
    return gauge == GAUGE_MEMORY ? MEMORY_ALLOWANCE_BYTES : DESCRIPTORS_ALLOWANCE;
}

static void judge(struct verdicts *verdicts, const struct history *history, const char *name,
                  const char *suffix)
{
    const struct terms *terms = verdicts->terms;
    json_t *process = json_pack("{s:s+, s:n, s:[], s:{}, s:o}", "name", name, suffix, "flat",
                                "growing", "thirds", "series", history_describe(history));
    json_t *growing = json_object_get(process, "growing");

    for (enum gauge gauge = 0; gauge < GAUGES; gauge++) {
        struct trend trend =
            history_trend(history, gauge, terms->settle_ms, allowance_of(terms, gauge));

        if (!trend.is_judged)
            break;
        json_object_set_new(json_object_get(process, "thirds"), gauge_keys[gauge],
                            json_pack("[o, o, o]", result_count(trend.first),
                                      result_count(trend.middle), result_count(trend.last)));
        if (trend.grows)
            json_array_append_new(growing, json_string(gauge_keys[gauge]));
        if (trend.grows && verdicts->growth.code == 0)
            error_set(&verdicts->growth, -ENOMEM, "%s%s is not flat: its %s went %ju, %ju, %ju",
                      name, suffix, gauge_keys[gauge], (uintmax_t)trend.first,
                      (uintmax_t)trend.middle, (uintmax_t)trend.last);
        json_object_set_new(process, "flat", json_boolean(json_array_size(growing) == 0));
    }
    verdicts->judged += json_is_boolean(json_object_get(process, "flat"));
    json_array_append_new(verdicts->processes, process);
}

static int report_processes(struct trial *trial, const struct tally *tally, struct error *err)
{
    const struct bulletin *bulletin = tally->bulletin;
    const struct terms *terms = tally->terms;
    struct verdicts verdicts = {terms, json_array()};

    for (size_t i = 0; i < terms->role_count; i++)
        judge(&verdicts, &bulletin->served[i], terms->roles[i].name, "");
    for (size_t i = 0; i < terms->role_count; i++)
        if (!terms->roles[i].is_worker)
            judge(&verdicts, &bulletin->supervisors[i], terms->roles[i].name, " supervisor");
    judge(&verdicts, &bulletin->load, "fsbench", "");
    judge(&verdicts, &bulletin->stage, "fsbench", " stage");

    bool is_judged = verdicts.judged == json_array_size(verdicts.processes);
    trial_set(trial, "processes", verdicts.processes);
    trial_set(trial, "flat",
              verdicts.growth.code < 0 ? json_false()
              : is_judged              ? json_true()
                                       : json_null());
    if (verdicts.judged > 0)
        trial_note(
            trial,
            "The time after --settle is cut in thirds. A process is flat unless each third's "
            "median is above the one before, and all of the last third is more than %s or "
            "%d descriptors above the first's.",
            units_size(MEMORY_ALLOWANCE_BYTES).text, DESCRIPTORS_ALLOWANCE);
    if (!is_judged)
        trial_note(trial, "Memory and descriptors are judged only in a run of twice --settle.");
    *err = verdicts.growth;
    return err->code;
}

int soak_report(struct trial *trial, const struct tally *tally, const struct record *records,
                struct error *err)
{
    const struct origin_counters *origin = &tally->bulletin->origin;

    report_mounts(trial, tally, records);
    report_faults(trial, tally->bulletin);
    trial_set(trial, "simulated",
              tally->terms->is_guest
                  ? json_null()
                  : json_pack("{s:I, s:o}", "delay_ms", (json_int_t)cast_origin_pace.delay_ms,
                              "mb_per_s", result_count(cast_origin_pace.mb_per_s)));
    trial_set(trial, "origin",
              tally->terms->is_guest
                  ? json_null()
                  : json_pack("{s:o, s:o, s:o}", "bytes", result_count(origin->bytes), //
                              "listings", result_count(origin->requests[ORIGIN_LIST]),
                              "broken_requests", result_count(origin->broken)));
    return report_processes(trial, tally, err);
}
