/* fsbench write: makes a dataset that verifies itself, and times that. */
#include <signal.h>

#include "bench/commands.h"
#include "bench/files/presets.h"
#include "bench/files/writing.h"
#include "bench/run/invocation.h"
#include "bench/run/result_json.h"
#include "bench/team.h"

#define NOT_GIVEN UINT64_MAX

struct write_job {
    struct invocation invocation;
    struct write_plan plan;
    enum preset_kind preset;
    uint64_t shrink;
    bool remove;
};

#define FIELD(member) .offset = offsetof(struct write_job, member)

static const struct option_spec options[] = {
    {"dirs", OPTION_COUNT, FIELD(plan.dirs), "N", NULL,
     "folders, on each node (default: 1, or the preset's)", .min = 1, .max = 1000000},
    {"files", OPTION_COUNT, FIELD(plan.files), "N", NULL,
     "in each folder (default: 64, or the preset's)", .min = 1, .max = WRITING_FILES_MAX},
    {"size", OPTION_SIZE, FIELD(plan.file_bytes), "SIZE", NULL,
     "of each file (default: 16M, or the preset's)", .max = 16384 * GIB},
    {"threads", OPTION_COUNT, FIELD(plan.threads), "N", "8", "how many files are written at once",
     .min = 1, .max = TEAM_THREADS_MAX},
    {"block-size", OPTION_SIZE, FIELD(plan.block_bytes), "SIZE", "1M", "of each write", .min = 1,
     .max = 256 * MIB},
    {"fsync", OPTION_SWITCH, FIELD(plan.fsync), NULL, NULL, "fsync each file before closing it"},
    {"preset", OPTION_CHOICE, FIELD(preset), "NAME", NULL,
     "a dataset for fsbench epochs: unet3d, resnet50, cosmoflow or images",
     .choices = preset_names},
    {"shrink", OPTION_COUNT, FIELD(shrink), "N", "1", "make the preset's files N times smaller",
     .min = 1, .max = PRESET_SHRINK_MAX},
    {"remove", OPTION_SWITCH, FIELD(remove), NULL, NULL, "only measure, and keep no files"},
    {0},
};

static const struct column columns[] = {
    {"MB/s", "mb_per_s", COLUMN_FIGURE}, {"files/s", "files_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},        {"p99", "p99_ms", COLUMN_MS},
    {"files", "files", COLUMN_COUNT},    {"written", "bytes", COLUMN_BYTES},
    {"time", "seconds", COLUMN_SECONDS}, {0},
};

static int run_trial(const struct job *job, struct trial *trial, struct error *err)
{
    const struct write_job *own = CONTAINER_OF(job, struct write_job, invocation.job);
    bool is_last = trial->repeat + 1 == job->settings->repeat;

    /* A limit on the size of files is then an error like any other, and is cleaned up after. */
    (void)signal(SIGXFSZ, SIG_IGN);
    if (!own->plan.fsync)
        trial_note(trial, "Without --fsync, a local disk's figure is that of the page cache.");
    return writing_run(trial, own->invocation.folder, &own->plan, is_last && !own->remove, err);
}

static int complete_plan(struct write_job *own)
{
    struct write_plan *plan = &own->plan;
    const struct preset usual = own->preset == PRESET_NONE
                                    ? (struct preset){16 * MIB, .dirs = 1, .files = 64}
                                    : preset_get(own->preset, own->shrink);
    int64_t bytes;

    if (own->shrink > 1 && (own->preset == PRESET_NONE || plan->file_bytes != NOT_GIVEN))
        return misused("--shrink goes with --preset, and without --size");
    plan->dirs = plan->dirs ?: usual.dirs;
    plan->files = plan->files ?: usual.files;
    if (plan->file_bytes == NOT_GIVEN)
        plan->file_bytes = usual.file_bytes;
    if (plan->dirs * plan->files > WRITING_FILES_MAX)
        return misused("--dirs times --files may be %d at most", WRITING_FILES_MAX);
    if (__builtin_mul_overflow(plan->dirs * plan->files, plan->file_bytes, &bytes))
        return misused("the dataset may have 8 EiB at most");
    return COMMAND_CONTINUE;
}

static json_t *describe(const struct write_job *own)
{
    const struct write_plan *plan = &own->plan;

    return json_pack("{s:o, s:s?, s:o, s:o, s:o, s:o, s:o, s:b}",                          //
                     "directory", result_text(own->invocation.folder),                     //
                     "preset", preset_names[own->preset],                                  //
                     "dirs", result_count(plan->dirs), "files", result_count(plan->files), //
                     "file_bytes", result_count(plan->file_bytes),                         //
                     "threads", result_count(plan->threads),                               //
                     "block_bytes", result_count(plan->block_bytes), "fsync", plan->fsync);
}

static int run(const struct command *command, char *const *args)
{
    struct write_job own = {.plan.file_bytes = NOT_GIVEN, .preset = PRESET_NONE};

    int status = invocation_parse(&own.invocation, command, options, &own, args);
    if (status == COMMAND_CONTINUE)
        status = complete_plan(&own);
    return invocation_finish(
        &own.invocation, status,
        (struct job){.parameters = describe(&own), .run = run_trial, .columns = columns});
}

const struct command write_command = {
    .name = "write",
    .purpose = "time the writing of new files",
    .usage = "  fsbench write DIR [--dirs N] [--files N] [--size SIZE]\n"
             "  fsbench write DIR --preset NAME [--shrink N]\n",
    .summary = "Writes new files under any directory, and times that. fsbench read --verify can\n"
               "check every byte of them. A failure or Ctrl-C removes what was written.",
    .examples = "  fsbench write /mnt/scratch/bench --dirs 4 --files 100 --size 64M\n"
                "  # A dataset for fsbench epochs\n"
                "  fsbench write /mnt/scratch/unet --preset unet3d --shrink 10\n",
    .run = run,
};
