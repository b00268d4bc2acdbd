/* warmfs load, pin, unpin and free. The mounts' daemons do the work, and this watches them. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/errands.h"
#include "cli/gauge.h"
#include "cli/lines.h"
#include "cli/load_report.h"

#define UNDO_WAIT_MS 5000 /* for a pin that is interrupted; its daemon goes on if need be */

struct choices {
    const char *from;
    const char *max_rate;
    const char *key_file;
    bool json;
};

struct run {
    struct errands errands;
    struct gauge gauge;
    uint64_t bytes_per_s;
    sigset_t signals; /* held while it works, so that it can end the jobs first */
    struct load_report report;
    uint64_t batched_bytes; /* fetched */
    bool has_gone_through;  /* its list, in batches */
};

/* A load from a pipe goes ahead in batches. The whole list is judged once it has ended. */
struct list {
    struct run *run;
    struct errands *batch; /* the lines since the last; NULL if it must wait for the end */
    bool has_lines;
    bool is_padded;
};

/* Those that fetch nothing begin at the second. */
static const struct option_spec options[] = {
    {"max-rate", OPTION_TEXT, offsetof(struct choices, max_rate), "MB_PER_S", NULL,
     "fetch no faster than this; 500k and 2G work too"},
    {"from", OPTION_TEXT, offsetof(struct choices, from), "FILE", NULL,
     "take the paths from this list, one on each line; - is standard input", .is_flag_only = true},
    {"json", OPTION_SWITCH, offsetof(struct choices, json), NULL, NULL, "print a JSON object"},
    {0},
};

/* Spaces around a name are part of it, until a line shows that the list is padded. */
static char *unpad(struct list *list, char *line, char copy[PATH_MAX])
{
    if (strlen(line) >= PATH_MAX)
        return line;
    char *trimmed = text_trim(memcpy(copy, line, strlen(line) + 1));

    if (!list->is_padded && strlen(trimmed) != strlen(line))
        list->is_padded = access(line, F_OK) < 0 && errno == ENOENT && access(trimmed, F_OK) == 0;
    return list->is_padded ? trimmed : line;
}

static bool is_interrupted(const struct run *run)
{
    sigset_t pending;

    (void)sigpending(&pending);
    (void)sigandset(&pending, &pending, &run->signals);
    return !sigisemptyset(&pending);
}

/* Until every job has come as far as `phase`. */
static int follow(struct run *run, struct errands *errands, enum control_step step,
                  enum job_phase phase, struct error *err)
{
    struct job_status *status = &run->report.status;
    int rc;

    while ((rc = errands_step(errands, step, run->bytes_per_s, status, err)) == 0 &&
           status->phase < phase) {
        if (is_interrupted(run)) {
            rc = error_set(err, -EINTR, "interrupted");
            break;
        }
        gauge_show(&run->gauge, run->report.kind, status);
    }
    gauge_wipe(&run->gauge);
    return rc;
}

static int add_line(void *arg, char *line, struct error *err)
{
    struct list *list = arg;
    char copy[PATH_MAX];
    const char *path = unpad(list, line, copy);

    list->has_lines = true;
    if (list->batch && errands_add(list->batch, path, err) < 0)
        return err->code;
    return errands_add(&list->run->errands, path, err);
}

/* A file that fails is left to the verdict on the whole list. */
static int load_batch(void *arg, struct error *err)
{
    struct list *list = arg;
    struct run *run = list->run;
    const struct job_status *status = &run->report.status;

    if (list->batch->count == 0)
        return 0;
    if (!run->has_gone_through)
        say("loading the list as it comes; whether all of it fits is known at its end");
    run->has_gone_through = true;
    run->gauge.sample_count = 0;

    int rc = follow(run, list->batch, CONTROL_STEP_GO, JOB_ENDED, err);
    run->batched_bytes += status->counts.fetched_bytes;
    if (rc == 0 && status->error.code < 0) {
        *err = status->error;
        rc = err->code;
    }
    errands_close(list->batch);
    *list->batch = (struct errands){JOB_LOAD, .is_list = true};
    run->report.status = (struct job_status){0};
    run->gauge.sample_count = 0;
    return rc;
}

static int gather(struct run *run, const char *from, const struct strings *paths, struct error *err)
{
    struct errands batch = {JOB_LOAD, .is_list = true};
    struct list list = {run};

    for (size_t i = 0; i < paths->count; i++)
        if (errands_add(&run->errands, paths->items[i], err) < 0)
            return err->code;
    if (!from)
        return 0;
    if (run->report.kind == JOB_LOAD && lines_are_piped(from))
        list.batch = &batch;

    int rc = lines_read(from, add_line, list.batch ? load_batch : NULL, &list, err);
    if (rc == 0 && run->has_gone_through)
        rc = load_batch(&list, err);
    errands_close(&batch);
    if (rc == 0 && !list.has_lines)
        say("the list is empty");
    return rc;
}

/* Jobs that have got to their end first stand, and are reported as they are. */
static void cancel(struct run *run, const struct error *cause)
{
    int64_t end_ms = clock_now_ms() + (run->report.kind == JOB_PIN ? UNDO_WAIT_MS : 0);
    struct error ignored; /* the jobs end with this process anyway */
    struct job_status status;
    int rc;

    do
        rc = errands_step(&run->errands, CONTROL_STEP_CANCEL, 0, &status, &ignored);
    while (rc == 0 && status.phase < JOB_ENDED && clock_now_ms() < end_ms);
    if (rc == 0 && cause->code == -EINTR && status.phase == JOB_ENDED && status.error.code == 0)
        run->report.status = status;
    else
        run->report.status.error = *cause;
}

static void announce(const struct run *run)
{
    const struct job_status *status = &run->report.status;
    const struct job_counts *counts = &status->counts;

    if (run->report.kind != JOB_LOAD && run->report.kind != JOB_PIN)
        return;
    if (status->misfit.code < 0) {
        say("the data cannot fit: %s", status->misfit.text);
        if (run->errands.is_list && !run->has_gone_through)
            say("going through the whole list in order, so its end will displace its start");
        else if (!run->has_gone_through)
            say("loading only what fits, which is %s more", units_size(counts->due_bytes).text);
    }
    if (counts->workers_down > 0)
        say("with %s down, blocks go to the others; run this again once all are back",
            count_of(counts->workers_down, "worker").text);
}

/* No job goes ahead unless all can, so a pin that one mount refuses changes nothing in any. */
static int steer(struct run *run, struct error *err)
{
    struct load_report *report = &run->report;

    if (follow(run, &run->errands, CONTROL_STEP_PLAN, JOB_READY, err) < 0)
        return err->code;
    report->fits = report->status.misfit.code == 0;
    if (report->status.error.code < 0) {
        *err = report->status.error;
        return err->code;
    }
    announce(run);
    return follow(run, &run->errands, run->has_gone_through ? CONTROL_STEP_TOP_UP : CONTROL_STEP_GO,
                  JOB_ENDED, err);
}

static int carry_out(struct run *run, const struct choices *choices, const struct strings *paths)
{
    struct load_report *report = &run->report;
    int64_t began_ns = clock_now_ns();
    struct error err;

    run->gauge = gauge_start();
    int rc = gather(run, choices->from, paths, &err);
    command_hold_ending_signals(&run->signals);
    if (rc == 0)
        rc = steer(run, &err);
    if (rc < 0)
        cancel(run, &err);
    report->status.counts.fetched_bytes += run->batched_bytes;
    report->seconds = (double)(clock_now_ns() - began_ns) / NS_PER_S;
    report->failures = errands_failures(&run->errands);
    errands_close(&run->errands);

    int status = load_report_print(report, choices->json);
    json_decref(report->failures);
    (void)fflush(stdout);
    (void)sigprocmask(SIG_UNBLOCK, &run->signals, NULL); /* so a shell sees why it ended */
    return status;
}

static int run_kind(const struct command *command, char *const *args, enum job_kind kind)
{
    struct choices choices = {0};
    const struct option_group groups[] = {
        {"Options", options + (kind == JOB_UNPIN || kind == JOB_FREE), &choices},
        {NULL, kind == JOB_LOAD ? NULL : command_key_options, &choices.key_file},
        {0}};
    struct keyring *keys = NULL;
    struct run run = {.errands.kind = kind, .report = {kind, .fits = true}};
    struct strings paths = {0};
    struct error err;

    int status = command_parse(command, groups, args, &paths);
    if (status == COMMAND_CONTINUE && (paths.count > 0) == (choices.from != NULL))
        status = misused(choices.from ? "give either PATH or --from, not both"
                                      : "give a PATH in a mount, or --from FILE");
    if (status == COMMAND_CONTINUE && choices.max_rate &&
        units_parse_rate(choices.max_rate, &run.bytes_per_s, &err) < 0)
        status = misused("--max-rate: %s", err.text);
    if (status == COMMAND_CONTINUE && choices.key_file &&
        keyring_load(choices.key_file, &keys, &err) < 0)
        status = fail(&err);
    run.errands.keys = keys;
    run.errands.is_list = choices.from != NULL;
    if (status == COMMAND_CONTINUE)
        status = carry_out(&run, &choices, &paths);
    keyring_free(keys);
    strings_free(&paths);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    enum job_kind kind = strcmp(command->name, "load") == 0    ? JOB_LOAD
                         : strcmp(command->name, "pin") == 0   ? JOB_PIN
                         : strcmp(command->name, "unpin") == 0 ? JOB_UNPIN
                                                               : JOB_FREE;

    return run_kind(command, args, kind);
}

const struct command load_command = {
    .name = "load",
    .purpose = "fetch files into the cache",
    .usage = "  warmfs load PATH... | --from FILE\n",
    .summary = "Has the workers fetch each path and all below it; a list is loaded in its order.\n"
               "Exits with 0 only if all of it is then cached. Run it again to resume.",
    .examples = "  warmfs load /mnt/data/train /mnt/data/val\n"
                "  # In a sampler's order, at 500 MB/s\n"
                "  warmfs load --from epoch-3.txt --max-rate 500\n",
    .run = run,
};

const struct command pin_command = {
    .name = "pin",
    .purpose = "fetch files and keep them cached",
    .usage = "  warmfs pin PATH... | --from FILE\n",
    .summary =
        "Loads each path and all below it, and keeps that cached until it is unpinned, across\n"
        "restarts too. More than fits is refused. Run it again to follow changes at the origin.",
    .examples = "  warmfs pin /mnt/data/val\n"
                "  warmfs pin --from shards.txt\n",
    .run = run,
};

const struct command unpin_command = {
    .name = "unpin",
    .purpose = "release pinned files",
    .usage = "  warmfs unpin PATH... | --from FILE\n",
    .summary =
        "Releases the pins under each path, on every worker, even of files that have changed or\n"
        "gone. The data stays cached until something takes its place.",
    .examples = "  warmfs unpin /mnt/data/val\n",
    .run = run,
};

const struct command free_command = {
    .name = "free",
    .purpose = "drop files from the cache",
    .usage = "  warmfs free PATH... | --from FILE\n",
    .summary =
        "Drops each path and all below it from every worker, and from this mount's page cache.\n"
        "Pinned files stay in the workers.",
    .examples = "  warmfs free /mnt/data/old\n",
    .run = run,
};
