#include "bench/cloud/phases.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "bench/cloud/pass.h"
#include "bench/interrupt.h"
#include "bench/mount_counters.h"
#include "bench/run/result_json.h"

#define SETTLING_MS_MAX 3000

const char *const phase_names[PHASE_COUNT] = {"direct", "cold", "warm", "hot"};

/* Takes `phase`. */
static void add_phase(const struct pass *pass, json_t *phase, const struct evidence *evidence)
{
    char why[256];

    json_object_set_new(phase, "origin_bytes", result_count(evidence->origin_bytes));
    json_object_set_new(phase, "fuse_bytes", result_count(evidence->fuse_bytes));
    trial_add_phase(pass->trial, phase);
    /* The table speaks only of the median run. */
    if (pass->trial->repeat > 0 && !phase_label_holds(evidence, why, sizeof why))
        trial_note(pass->trial, "A repeat was not truly %s.", pass->name);
}

static uint64_t bytes_of(const json_t *phase)
{
    return (uint64_t)json_integer_value(json_object_get(phase, "bytes"));
}

static int run_direct(const struct pass *pass, struct error *err)
{
    uint64_t before = ufs_engine_counters(pass->cloud->engine).bytes;
    json_t *phase;

    if (pass_run(pass, &phase, err) < 0)
        return err->code;
    add_phase(pass, phase,
              &(struct evidence){PHASE_DIRECT, bytes_of(phase),
                                 ufs_engine_counters(pass->cloud->engine).bytes - before});
    return 0;
}

/* Read-ahead that outlasts a phase is counted with it. A shared worker may never be still. */
static int settled_counters(const struct own_mount *mount, struct mount_counters *out,
                            struct error *err)
{
    int64_t end_ms = clock_now_ms() + SETTLING_MS_MAX;
    int rc;

    while ((rc = mount_counters_read(mount->point, out, err)) == 0 && out->filling_blocks > 0 &&
           clock_now_ms() < end_ms && !interrupt_pending())
        clock_sleep_ms(10);
    return rc;
}

/* A worker that goes down takes its counts with it. */
static uint64_t growth(uint64_t before, uint64_t after)
{
    return after - MIN(before, after);
}

/* The workers' counters are read while no node reads: they meet before, between and after. */
static int run_mounted(const struct phases *phases, const struct pass *pass, enum phase_kind kind,
                       struct error *err)
{
    struct mount_counters before;
    struct mount_counters after;
    struct error ignored;
    json_t *phase;

    if ((kind != PHASE_HOT && pass_drop_page_cache(pass, err) < 0) ||
        trial_meet(pass->trial, NULL, NULL, err) < 0 ||
        mount_counters_read(pass->mount->point, &before, err) < 0 ||
        pass_run(pass, &phase, err) < 0)
        return err->code;
    (void)trial_meet(pass->trial, NULL, NULL, &ignored);
    int rc = settled_counters(pass->mount, &after, err);
    if (rc < 0)
        after = before;
    uint64_t own = growth(before.fallback_bytes, after.fallback_bytes);
    uint64_t shared = growth(own, growth(before.origin_bytes, after.origin_bytes));
    struct evidence evidence = {kind, bytes_of(phase), own,
                                growth(before.fuse_bytes, after.fuse_bytes)};
    evidence.origin_bytes += rc < 0 ? 0 : party_apportion(phases->party, shared, evidence.bytes);
    add_phase(pass, phase, &evidence);
    return rc;
}

/* A failure shows in the counters of the phase that needed it. */
static void load(const struct phases *phases)
{
    struct trial *trial = phases->party->trial;
    const struct cloud_file *last =
        &phases->cloud->files[phases->share.first + phases->share.count - 1];
    struct error err;

    if (last->length < last->size)
        trial_note(trial,
                   "Only whole files can be loaded, so full workers may not have kept the last; "
                   "raise --limit by more than %s.",
                   units_size(last->size - last->length).text);
    if (guest_load(trial, phases->mount, phases->cloud, phases->share, &err) < 0 &&
        !interrupt_pending())
        trial_note(trial, "Not all the files could be loaded: %s.", err.text);
}

int phases_run(struct phases *phases, struct error *err)
{
    struct pass pass = {phases->party->trial, .cloud = phases->cloud, phases->share,
                        .threads = phases->threads,
                        calloc(phases->share.count, sizeof *pass.fingerprints)};
    int rc = pass.fingerprints ? 0 : error_no_memory(err);

    for (enum phase_kind kind = 0; rc == 0 && kind < PHASE_COUNT && !pass.trial->has_failures;
         kind++) {
        pass.name = phase_names[kind];
        if (kind <= PHASE_COLD) /* still without the mount */
            rc = pass_drop_page_cache(&pass, err);
        if (kind == PHASE_WARM && phases->loads)
            load(phases);
        pass.mount = kind == PHASE_DIRECT ? NULL : phases->mount;
        phases->has_cached = kind != PHASE_DIRECT;
        if (rc == 0)
            rc = pass.mount ? run_mounted(phases, &pass, kind, err) : run_direct(&pass, err);
        if (rc == 0)
            rc = interrupt_check(err);
    }
    free(pass.fingerprints);
    return rc;
}

bool phase_label_holds(const struct evidence *phase, char *why, size_t size)
{
    uint64_t bytes = phase->bytes;
    enum phase_kind kind = phase->kind;

    *why = '\0';
    if (kind <= PHASE_COLD && phase->origin_bytes < bytes)
        (void)snprintf(why, size, "%s did not come from the origin, so it was cached already",
                       units_size(bytes - phase->origin_bytes).text);
    else if (kind == PHASE_COLD && phase->origin_bytes > bytes + bytes / 4)
        (void)snprintf(
            why, size,
            "the worker took %s more than was read, which slowed it; give a --limit that "
            "takes whole files and fits the cache",
            units_size(phase->origin_bytes - bytes).text);
    else if (kind >= PHASE_WARM && phase->origin_bytes > 0)
        (void)snprintf(why, size,
                       "the worker took %s from the origin; give a larger --cache-size or a "
                       "smaller --limit, and keep other readers off the worker",
                       units_size(phase->origin_bytes).text);
    else if ((kind == PHASE_COLD || kind == PHASE_WARM) && phase->fuse_bytes < bytes)
        (void)snprintf(why, size, "the kernel's page cache served %s",
                       units_size(bytes - phase->fuse_bytes).text);
    else if (kind == PHASE_HOT && phase->fuse_bytes > 0)
        (void)snprintf(why, size, "%s came from the worker, not from the kernel's page cache",
                       units_size(phase->fuse_bytes).text);
    return *why == '\0';
}
