/* fsbench [SOURCE]: sets up the origin and a mount, runs the phases, and reports. */
#include <errno.h>
#include <stdlib.h>

#include "bench/commands.h"
#include "bench/interrupt.h"
#include "bench/plan.h"
#include "bench/report.h"
#include "cli/daemon.h"
#include "fs/control.h"
#include "fs/mount_point.h"

#define LIMIT_DEFAULT_BYTES (2 * GIB)

struct run {
    struct plan plan;
    struct dataset *dataset;
    struct origin *origin;
    const char *source; /* NULL with --sources */
    struct sources sources;
    struct strings mount_args;
    struct own_mount mount;
    struct mount_counters at_start;
    struct cloud cloud;
    struct phases phases;
};

static uint64_t limit_bytes(const struct plan *plan, uint64_t cache_bytes)
{
    return plan->limit_bytes ? plan->limit_bytes : MIN(LIMIT_DEFAULT_BYTES, cache_bytes / 2);
}

static int simulate_cloud(struct run *run, struct error *err)
{
    const struct plan *plan = &run->plan;
    struct dataset_shape shape = dataset_mixed_shape(limit_bytes(plan, plan->settings.cache_bytes));

    int rc = dataset_create(&shape, &run->dataset, err);
    if (rc == 0)
        rc = origin_start(run->dataset, plan->pace, &run->origin, err);
    if (rc != 0)
        return rc;
    run->source = origin_url(run->origin);
    /* A proxy could not reach this machine's loopback, and the run contacts nothing else. */
    return setenv("no_proxy", "*", 1) < 0 ? error_no_memory(err) : 0;
}

/* Its direct phase would measure that mount's cache as if it were the cloud. */
static int refuse_mounted(const struct source *source, struct error *err)
{
    char path[SOURCE_URL_MAX];
    char mount[PATH_MAX];
    json_t *description;

    if (source->kind != SOURCE_LOCAL)
        return 0;
    source_format_url(path, source->store, source->prefix);
    if (control_ask(path, CONTROL_DESCRIBE, &description, err) == 0) {
        json_decref(description);
        return error_set(err, -EINVAL, "the source %.400s is in a warmfs mount; give it as SOURCE",
                         path);
    }
    if (mount_point_find_below(path, mount))
        return error_set(
            err, -EINVAL,
            "the source holds the warmfs mount %.400s; name that, or a folder without it", mount);
    return 0;
}

static int find_sources(struct run *run, struct error *err)
{
    const struct settings *settings = &run->plan.settings;
    int rc = 0;

    run->source = run->plan.source;
    if (!run->source && !settings->sources_file)
        rc = simulate_cloud(run, err);
    if (rc == 0)
        rc = run->source
                 ? sources_add(&run->sources, NULL, run->source, &settings->source_flags, err)
                 : sources_read_file(&run->sources, settings->sources_file, &settings->source_flags,
                                     err);
    if (rc == 0)
        sources_note_idle_flags(&run->sources, &settings->source_flags);
    for (size_t i = 0; rc == 0 && i < run->sources.count; i++)
        rc = refuse_mounted(&run->sources.items[i], err);
    return rc;
}

static int start_mount(struct run *run, struct error *err)
{
    int rc = plan_mount_args(&run->plan, run->source, run->cloud.bytes, &run->mount_args, err);

    if (rc == 0)
        rc = own_mount_start(&run->mount, &run->mount_args, err);
    return rc != 0 ? rc : own_mount_counters(&run->mount, &run->at_start, err);
}

/* A separate worker's size decides which files are taken; they decide an embedded one's reserve. */
static int set_up(struct run *run, struct error *err)
{
    const struct settings *settings = &run->plan.settings;
    int rc = find_sources(run, err);

    if (rc == 0)
        rc = cloud_open(&run->cloud, &run->sources, (unsigned)run->plan.threads, err);
    if (rc == 0 && settings->members.workers)
        rc = start_mount(run, err);
    if (rc != 0)
        return rc;
    uint64_t cache_bytes =
        settings->members.workers ? run->at_start.capacity_bytes : settings->cache_bytes;
    rc = cloud_find_files(&run->cloud,
                          run->origin ? UINT64_MAX : limit_bytes(&run->plan, cache_bytes), err);
    return rc == 0 && !settings->members.workers ? start_mount(run, err) : rc;
}

static int print_report(const struct run *run, const struct error *failure, struct error *err)
{
    const struct report report = {
        .source = run->source ? run->source : run->plan.settings.sources_file,
        .simulated = run->origin ? &run->plan.pace : NULL,
        .mount_args = &run->mount_args,
        .transport = run->at_start.transport,
        .cache_bytes = run->at_start.capacity_bytes,
        .reserve_bytes = plan_reserve_bytes(&run->plan, run->cloud.bytes),
        .threads = (unsigned)run->plan.threads,
        .cloud = &run->cloud,
        .phases = &run->phases,
        .failure = failure,
    };

    return (run->plan.json ? report_print_json : report_print_table)(&report, stdout, err);
}

static int measure(struct run *run)
{
    struct error failure;
    struct error err;

    daemon_prepare();
    interrupt_watch();
    int rc = log_set_levels(run->plan.settings.log_levels, &failure);
    if (rc == 0)
        rc = set_up(run, &failure);
    if (rc == 0)
        rc = phases_run(&run->cloud, &run->mount, run->plan.settings.members.workers != NULL,
                        (unsigned)run->plan.threads, &run->phases, &failure);
    if (rc < 0)
        interrupt_check(&failure); /* which is the cause, whatever failed because of it */
    own_mount_stop(&run->mount);

    int status = EXIT_DONE;
    if (run->phases.count > 0 && print_report(run, rc < 0 ? &failure : NULL, &err) < 0)
        status = fail(&err);
    cloud_close(&run->cloud);
    origin_stop(run->origin);
    dataset_free(run->dataset);
    strings_free(&run->mount_args);
    sources_free(&run->sources);
    return rc < 0 ? fail(&failure) : status;
}

int compare_cloud_with_cache(char *const *args)
{
    static struct run run; /* its histograms are large */

    int status = plan_read(&run.plan, args);
    if (status == COMMAND_CONTINUE)
        status = measure(&run);
    plan_free(&run.plan);
    return status;
}
