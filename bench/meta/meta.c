/*
 * Where it may write, it creates files in a folder of its own, and then stats, opens, lists,
 * renames and deletes them. Elsewhere the list phase comes first and finds the files for the other
 * two, so that no untimed walk has warmed the listings.
 */
#include "bench/meta/meta.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/interrupt.h"
#include "bench/meta/scratch.h"
#include "bench/meta/survey.h"
#include "bench/run/meter.h"
#include "bench/run/result_json.h"
#include "bench/team.h"
#include "fs/control.h"

enum step { STEP_CREATE, STEP_STAT, STEP_OPEN, STEP_LIST, STEP_RENAME, STEP_DELETE, STEPS };

static const char *const step_names[STEPS] = {"create", "stat", "open", "list", "rename", "delete"};

struct run {
    const struct meta_settings *settings;
    struct trial *trial;
    bool is_read_only;
    struct scratch scratch;
    struct survey survey;
    char surveyed[SCRATCH_NAME_BYTES]; /* its own scratch folder, or its neighbour's */

    /* Of the phase in hand. */
    enum step step;
    struct meter *meter;
    size_t first_item; /* of the team's */
};

/* In a folder of its own it knows how many entries there must be. */
static int list_folder(struct run *run, unsigned lane, size_t folder, struct error *err)
{
    const struct scratch *scratch = &run->scratch;
    uint64_t entries;

    int rc = survey_list(&run->survey, folder, &entries, err);
    for (uint64_t i = 0; i < entries; i++)
        meter_add_file(run->meter, lane);
    if (rc < 0 || run->is_read_only)
        return rc;
    size_t made = scratch->file_count / scratch->folder_count +
                  (folder < scratch->file_count % scratch->folder_count);
    return entries == made ? 0
                           : error_set(err, -EBADF, "%s lists %ju entries, and %zu were created",
                                       run->survey.folders.items[folder], (uintmax_t)entries, made);
}

static const char *path_of(const struct run *run, size_t file, char room[SCRATCH_PATH_BYTES])
{
    if (run->is_read_only)
        return run->survey.files.items[file];
    scratch_new_file(&run->scratch, run->surveyed, file, room);
    return room;
}

static int perform(struct run *run, unsigned lane, size_t item, struct error *err)
{
    char room[SCRATCH_PATH_BYTES];

    switch (run->step) {
    case STEP_CREATE:
        return scratch_create(&run->scratch, item, err);
    case STEP_STAT:
        return survey_stat(&run->survey, path_of(run, item, room), err);
    case STEP_OPEN:
        return survey_open(&run->survey, path_of(run, item, room), err);
    case STEP_LIST:
        return list_folder(run, lane, item, err);
    case STEP_RENAME:
        return scratch_rename(&run->scratch, item, err);
    default:
        return scratch_delete(&run->scratch, item, err);
    }
}

static bool has_found_enough(struct survey *survey)
{
    pthread_mutex_lock(&survey->lock);
    bool is_enough = survey->wanted > 0 && survey->files.count >= survey->wanted;
    pthread_mutex_unlock(&survey->lock);
    return is_enough;
}

static bool work(void *arg, unsigned lane, size_t item)
{
    struct run *run = arg;
    struct error err;

    if (run->step == STEP_LIST && has_found_enough(&run->survey))
        return false;
    int64_t start_ns = clock_now_ns();
    int rc = perform(run, lane, run->first_item + item, &err);
    if (rc == 0)
        meter_add_operation(run->meter, lane, clock_now_ns() - start_ns);
    else if (!interrupt_pending())
        meter_fail(run->meter, &err, rc == -EBADF);
    if (rc == 0 && run->step != STEP_LIST)
        meter_add_file(run->meter, lane);
    return meter_goes_on(run->meter);
}

static size_t item_count(const struct run *run)
{
    if (run->step == STEP_LIST)
        return run->survey.folders.count;
    return run->is_read_only ? run->survey.files.count : run->scratch.file_count;
}

/* A listing may find more folders, which the next team takes: one for each level. */
static int run_teams(struct run *run, struct error *err)
{
    int rc = 0;

    for (run->first_item = 0;
         rc == 0 && run->first_item < item_count(run) && meter_goes_on(run->meter);) {
        const struct team team = {(unsigned)run->settings->threads,
                                  item_count(run) - run->first_item, work, .arg = run};

        rc = team_run(&team, err);
        run->first_item += team.items;
    }
    return rc;
}

/* The look-ups, stats and listings that a warmfs mount has answered, or -1 for anything else. */
static int64_t count_requests(const struct run *run)
{
    struct statfs filesystem;
    struct error ignored;
    json_t *answer;

    if (fstatfs(run->survey.top, &filesystem) < 0 || filesystem.f_type != FUSE_SUPER_MAGIC ||
        control_call(run->survey.top, run->settings->path, CONTROL_COUNTERS, &(struct writer){0},
                     &answer, &ignored) < 0)
        return -1;
    const json_t *fuse = json_object_get(answer, "fuse");
    uint64_t count = control_count(fuse, "lookups") + control_count(fuse, "getattrs") +
                     control_count(fuse, "readdirs");
    json_decref(answer);
    return (int64_t)count;
}

static int measure(struct run *run, enum step step, struct error *err)
{
    run->step = step;
    const struct meter_config config = {
        step_names[step], step_names[step], "operations_per_s", (unsigned)run->settings->threads,
        .total_operations = step == STEP_LIST && run->is_read_only ? 0 : item_count(run)};
    int64_t before = count_requests(run);

    if (meter_start(run->trial, &config, &run->meter, err) < 0)
        return err->code;
    int rc = run_teams(run, err);
    json_t *phase = meter_end(run->meter);
    int64_t after = count_requests(run);
    if (before >= 0 && after >= before)
        json_object_set_new(phase, "fuse_requests", json_integer(after - before));
    trial_add_phase(run->trial, phase);
    return rc < 0 ? rc : interrupt_check(err);
}

static int measure_what_is_there(struct run *run, struct error *err)
{
    run->survey.wanted = run->settings->files;
    if (strings_add(&run->survey.folders, err, ".") < 0 || measure(run, STEP_LIST, err) < 0)
        return err->code;
    if (run->survey.files.count == 0)
        return error_set(err, -ENOENT, "%s has no files to stat or open", run->settings->path);
    if (run->trial->repeat == 1)
        trial_note(run->trial, "Only the first run can have found the listings cold.");
    return measure(run, STEP_STAT, err) < 0 ? err->code : measure(run, STEP_OPEN, err);
}

static int measure_own_files(struct run *run, unsigned owner, struct error *err)
{
    scratch_name(run->trial, owner, run->surveyed);
    int rc = scratch_add_folders(&run->scratch, run->surveyed, &run->survey.folders, err);
    for (enum step step = 0; rc == 0 && step < STEPS; step++) {
        rc = measure(run, step, err);
        if (step == STEP_CREATE && run->trial->has_failures)
            break; /* the rest would only fail on the files that are missing */
    }
    return rc;
}

static int make_scratch(struct run *run, struct error *err)
{
    const struct meta_settings *settings = run->settings;

    int rc = scratch_make(&run->scratch, run->trial, run->survey.top, settings->folders,
                          settings->files, err);
    run->is_read_only = !run->scratch.trial && (rc == -EROFS || rc == -EACCES || rc == -EPERM);
    if (run->is_read_only)
        trial_note(run->trial, "The directory is read-only, so create, rename and delete are left "
                               "out. The others used the files that are there.");
    return rc == 0 || run->is_read_only ? 0 : error_wrap(err, "%s", settings->path);
}

/* The nodes write only if all can, so that their phases are the same. */
static int agree_and_measure(struct run *run, struct error *err)
{
    struct trial *trial = run->trial;
    unsigned owner = trial->node;
    json_t *offers;

    if (trial_meet(trial, json_boolean(!run->is_read_only), &offers, err) < 0)
        return err->code;
    for (unsigned i = trial->node_count - 1; i > 0; i--) {
        unsigned node = (trial->node + i) % trial->node_count;

        run->is_read_only |= json_is_false(json_array_get(offers, node));
        if (run->settings->neighbour && json_is_true(json_array_get(offers, node)))
            owner = node;
    }
    json_decref(offers);
    trial_set(trial, "read_only", json_boolean(run->is_read_only));
    if (!run->is_read_only)
        return measure_own_files(run, owner, err);
    if (scratch_remove(&run->scratch, 1, err) < 0 || trial_meet(trial, NULL, NULL, err) < 0)
        return err->code;
    return measure_what_is_there(run, err);
}

int meta_run(const struct meta_settings *settings, struct trial *trial, struct error *err)
{
    struct run run = {settings, trial, settings->read_only,
                      .survey = {trial, trial_open_folder(trial, settings->path, err),
                                 settings->cached, .lock = PTHREAD_MUTEX_INITIALIZER}};
    struct error leftover;

    if (run.survey.top < 0)
        return run.survey.top;
    trial_note(trial, "%s",
               settings->cached
                   ? "The kernel's caches of names and attributes may have answered stat, open and "
                     "list by themselves."
                   : "Each stat bypassed the kernel's attribute cache. Its caches of names may "
                     "have answered open and list.");
    int rc = run.is_read_only ? 0 : make_scratch(&run, err);
    if (rc == 0)
        rc = agree_and_measure(&run, err);
    if (scratch_remove(&run.scratch, (unsigned)settings->threads, &leftover) < 0) {
        trial_note(trial, "Left behind in %s: %s.", settings->path, leftover.text);
        rc = rc < 0 ? rc : error_set(err, leftover.code, "%s", leftover.text);
    }
    survey_free(&run.survey);
    close(run.survey.top);
    return rc;
}
