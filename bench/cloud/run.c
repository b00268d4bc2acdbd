#include "bench/cloud/run.h"

#include <stdlib.h>
#include <xxhash.h>

#include "bench/cloud/phases.h"
#include "bench/mount_counters.h"
#include "bench/run/result_json.h"
#include "fs/control.h"
#include "fs/mount_point.h"
#include "ufs/source_flags.h"

#define LIMIT_DEFAULT_BYTES (2 * GIB) /* for each node */

struct run {
    const struct plan *plan;
    struct trial *trial;
    struct dataset *dataset;
    struct origin *origin;
    const char *source; /* NULL with --sources */
    struct sources sources;
    struct strings mount_args;
    struct own_mount mount;
    struct mount_counters at_start;
    struct cloud cloud;
    struct party party;
    struct phases phases;
};

static uint64_t limit_bytes(const struct plan *plan, uint64_t cache_bytes, unsigned nodes)
{
    return plan->limit_bytes ?: MIN(nodes * LIMIT_DEFAULT_BYTES, cache_bytes / 2);
}

static int simulate_cloud(struct run *run, struct error *err)
{
    const struct plan *plan = run->plan;
    struct dataset_shape shape =
        dataset_mixed_shape(limit_bytes(plan, plan->settings.cache_bytes, 1));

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
    const struct settings *settings = &run->plan->settings;
    int rc = 0;

    run->source = run->plan->source;
    if (!run->source && !settings->sources_file)
        rc = simulate_cloud(run, err);
    if (rc == 0)
        rc = plan_read_sources(run->source, settings, &run->sources, err);
    if (rc == 0)
        settings_note_idle_flags(settings, &run->sources);
    for (size_t i = 0; rc == 0 && i < run->sources.count; i++)
        rc = refuse_mounted(&run->sources.items[i], err);
    return rc;
}

/* The same on every node, another in each repeat, and never 0. */
static uint64_t salt_of(const struct trial *trial)
{
    return XXH3_64bits_withSeed(&trial->repeat, sizeof trial->repeat, trial->token) >> 1 | 1;
}

/* Of a flag that is given twice, the later counts. */
static int make_mount_args(struct run *run, struct error *err)
{
    struct strings *args = &run->mount_args;
    int rc = 0;

    strings_free(args);
    if (!run->plan->settings.members.workers)
        rc = strings_add(args, err, "--cache-reserve=%ju",
                         (uintmax_t)plan_reserve_bytes(run->plan, run->cloud.bytes));
    if (rc == 0)
        rc = plan_mount_flags(&run->plan->settings, args, err);
    if (rc == 0 && plan_is_guest(run->plan))
        rc = strings_add(args, err, "--cache-salt=%ju", (uintmax_t)salt_of(run->trial));
    if (rc == 0 && run->cloud.may_overflow)
        rc = strings_add(args, err, "--prefetch=off");
    if (rc == 0 && run->source)
        rc = strings_add(args, err, "--") ?: strings_add(args, err, "%s", run->source);
    return rc;
}

/* In place of the one that it has, if any. */
static int start_mount(struct run *run, struct error *err)
{
    own_mount_stop(&run->mount);
    trial_show(run->trial, "mounting", -1, "");
    int rc = make_mount_args(run, err);
    if (rc == 0)
        rc = own_mount_start(&run->mount, &run->mount_args, err);
    trial_show(run->trial, NULL, 0, "");
    return rc != 0 ? rc : mount_counters_read(run->mount.point, &run->at_start, err);
}

/* The files decide how much memory its worker takes beforehand. */
static int set_up_alone(struct run *run, struct error *err)
{
    const struct plan *plan = run->plan;
    uint64_t limit = run->origin ? UINT64_MAX : limit_bytes(plan, plan->settings.cache_bytes, 1);

    if (party_form(&run->party, run->trial, NULL, err) < 0 ||
        cloud_find_files(&run->cloud, run->trial, limit,
                         plan_is_guest(plan) ? CLOUD_AMPLE_ROOM : CLOUD_ANY_ROOM, err) < 0)
        return err->code;
    return start_mount(run, err);
}

/* The workers' size and free room decide which files are taken. */
static int set_up_on_workers(struct run *run, struct error *err)
{
    struct hosts hosts;

    if (start_mount(run, err) < 0 || guest_survey(&run->mount, &run->sources, &hosts, err) < 0 ||
        party_form(&run->party, run->trial, &hosts, err) < 0 ||
        cloud_find_files(&run->cloud, run->trial,
                         limit_bytes(run->plan, run->at_start.capacity_bytes, run->party.size),
                         run->plan->evicts ? CLOUD_AMPLE_ROOM : hosts.room_bytes, err) < 0)
        return err->code;
    if (run->cloud.lacks_room)
        trial_note(run->trial, "Only what fits the workers' free room was read, so that nothing "
                               "is evicted; --evict lifts that.");
    return run->cloud.may_overflow ? start_mount(run, err) : 0;
}

static void tell_facts(const struct run *run)
{
    const struct plan *plan = run->plan;
    struct trial *trial = run->trial;
    json_t *args = json_array();

    for (size_t i = 0; i < run->mount_args.count; i++)
        json_array_append_new(args, result_text(source_flag_shown(run->mount_args.items[i]).text));
    trial_set(trial, "source", result_text(run->source ?: plan->settings.sources_file));
    trial_set(trial, "simulated", plan_describe_pace(plan));
    trial_set(trial, "files", result_count(run->cloud.file_count));
    trial_set(trial, "bytes", result_count(run->cloud.bytes));
    trial_set(trial, "limited", json_boolean(run->cloud.limited));
    trial_set(trial, "threads", result_count(plan->threads));
    trial_set(trial, "sharing_nodes", result_count(run->party.size));
    trial_set(trial, "transport", result_text(run->at_start.transport));
    trial_set(trial, "cache_bytes", result_count(run->at_start.capacity_bytes));
    trial_set(trial, "reserve_bytes", result_count(plan_reserve_bytes(plan, run->cloud.bytes)));
    trial_set(trial, "mount_args", args);
    if (run->cloud.may_overflow)
        trial_note(trial, "Read-ahead was off, which slows the cold phase: it could have fetched "
                          "too much beyond the files that were read.");
}

static int set_up(struct run *run, struct error *err)
{
    const struct plan *plan = run->plan;

    run->phases =
        (struct phases){&run->party, &run->cloud, .mount = &run->mount, (unsigned)plan->threads,
                        plan->settings.members.workers && plan->evicts};
    if (find_sources(run, err) < 0 ||
        cloud_open(&run->cloud, &run->sources, (unsigned)plan->threads, err) < 0 ||
        (plan->settings.members.workers ? set_up_on_workers : set_up_alone)(run, err) < 0 ||
        party_divide(&run->party, &run->cloud, &run->phases.share, err) < 0)
        return err->code;
    tell_facts(run);
    return 0;
}

/*
 * The last nodes to leave free all the files, those of a lost node too. One that leaves early frees
 * only its own, since the others still measure. If the mount has died, a new one does it.
 */
static int leave(struct run *run, struct error *err)
{
    struct share share =
        party_leave(&run->party) ? (struct share){0, run->cloud.file_count} : run->phases.share;
    uint64_t workers_down = run->at_start.workers_down;
    struct mount_counters counters;

    if (!plan_is_guest(run->plan) || !run->phases.has_cached)
        return 0;
    if ((mount_counters_read(run->mount.point, &counters, err) == 0 ||
         start_mount(run, err) == 0) &&
        guest_free(run->trial, &run->mount, &run->cloud, share, workers_down, err) == 0)
        return 0;
    error_wrap(err, "not all of the run's blocks, of --cache-salt %ju, could be freed",
               (uintmax_t)salt_of(run->trial));
    trial_note(run->trial, "Left behind: %s.", err->text);
    return err->code;
}

int cloud_run(const struct plan *plan, struct trial *trial, struct error *err)
{
    struct run run = {plan, trial};
    struct error later;

    int rc = set_up(&run, err);
    if (rc == 0) {
        rc = phases_run(&run.phases, err);
        int left = leave(&run, rc < 0 ? &later : err);
        rc = rc < 0 ? rc : left;
    }
    own_mount_stop(&run.mount);
    cloud_close(&run.cloud);
    origin_stop(run.origin);
    dataset_free(run.dataset);
    strings_free(&run.mount_args);
    sources_free(&run.sources);
    return rc;
}
