/* fsbench epochs: a training job's reads, against accelerators that are simulated. */
#include <math.h>

#include "base/clock.h"
#include "bench/commands.h"
#include "bench/files/reading.h"
#include "bench/files/served.h"
#include "bench/files/training.h"
#include "bench/run/invocation.h"
#include "bench/run/result_json.h"
#include "bench/team.h"

#define NOT_GIVEN UINT64_MAX
#define STEP_MS_MAX (3600 * 1000)

struct epochs_job {
    struct invocation invocation;
    struct training_plan plan;
    enum preset_kind preset;
    uint64_t shrink;

    /* In place of the preset's. */
    uint64_t threads, batch, sample_bytes;
    int64_t step_ms;
};

#define FIELD(member) .offset = offsetof(struct epochs_job, member)

static const struct option_spec options[] = {
    {"preset", OPTION_CHOICE, FIELD(preset), "NAME", "images",
     "unet3d, resnet50 or cosmoflow, which approximate MLPerf Storage; or images",
     .choices = preset_names},
    {"shrink", OPTION_COUNT, FIELD(shrink), "N", "1", "as was given to fsbench write", .min = 1,
     .max = PRESET_SHRINK_MAX},
    {"epochs", OPTION_COUNT, FIELD(plan.epochs), "N", "3", "before the one with no compute",
     .min = 1, .max = 100},
    {"accelerators", OPTION_COUNT, FIELD(plan.accelerators), "N", "1", "to simulate on each node",
     .min = 1, .max = TEAM_THREADS_MAX},
    {"threads", OPTION_COUNT, FIELD(threads), "N", NULL,
     "that read for each accelerator (default: the preset's)", .min = 1, .max = TEAM_THREADS_MAX},
    {"batch", OPTION_COUNT, FIELD(batch), "N", NULL,
     "samples that an accelerator takes in a step (default: the preset's)", .min = 1,
     .max = 1000000},
    {"step-time", OPTION_DURATION, FIELD(step_ms), "DURATION", NULL,
     "that it computes on them (default: the preset's)"},
    {"sample-size", OPTION_SIZE, FIELD(sample_bytes), "SIZE", NULL,
     "of the records in a file, or 0 if a file is one sample (default: the preset's)",
     .max = 1024 * GIB},
    {"block-size", OPTION_SIZE, FIELD(plan.block_bytes), "SIZE", "1M", "of the longest read",
     .min = 1, .max = 256 * MIB},
    {"verify", OPTION_SWITCH, FIELD(plan.verify), NULL, NULL, "as for fsbench read"},
    {"seed", OPTION_COUNT, FIELD(plan.seed), "N", "0", "of the shuffles", .max = INT64_MAX},
    {"keep-page-cache", OPTION_SWITCH, FIELD(plan.keep_page_cache), NULL, NULL,
     "do not drop the files' pages before each epoch"},
    {0},
};

static const struct column columns[] = {
    {"time", "seconds", COLUMN_SECONDS},     {"samples/s", "operations_per_s", COLUMN_FIGURE},
    {"MB/s", "mb_per_s", COLUMN_FIGURE},     {"p99", "p99_ms", COLUMN_MS},
    {"hit rate", "hit_rate", COLUMN_SHARE},  {"utilisation", "utilisation", COLUMN_SHARE},
    {"served by", "served_by", COLUMN_TEXT}, {0},
};

static const struct epochs_job *epochs_job_of(const struct job *job)
{
    return CONTAINER_OF(job, struct epochs_job, invocation.job);
}

static int run_trial(const struct job *job, struct trial *trial, struct error *err)
{
    const struct epochs_job *own = epochs_job_of(job);

    if (own->preset == PRESET_IMAGES)
        trial_note(trial, "The accelerators are simulated, at a pace that approximates MLPerf "
                          "Storage's resnet50. This is no MLPerf result.");
    else
        trial_note(trial,
                   "The accelerators are simulated, and the preset only approximates MLPerf "
                   "Storage's %s. This is no MLPerf result.",
                   preset_names[own->preset]);
    return training_run(trial, own->invocation.folder, &own->plan, err);
}

static void derive(json_t *phase)
{
    double available = result_number(phase, "accelerators") * result_number(phase, "seconds");

    served_derive(phase);
    if (json_object_get(phase, "compute_seconds") && available > 0)
        json_object_set_new(phase, "utilisation",
                            json_real(result_number(phase, "compute_seconds") / available));
}

static void conclude(const struct job *job, json_t *result)
{
    const struct preset *shape = &epochs_job_of(job)->plan.shape;
    const json_t *phase = result_phase(result, TRAINING_FLAT_OUT);
    double demand = (double)shape->batch * NS_PER_S / (double)shape->step_ns;
    double supply = result_number(phase, "operations_per_s");
    bool is_known = json_is_true(json_object_get(phase, "complete"));

    fileset_conclude(result);
    json_object_set_new(result, "accelerator_samples_per_s", json_real(demand));
    json_object_set_new(result, "accelerators_fed",
                        is_known ? json_real(supply / demand) : json_null());
    if (!is_known)
        return;
    result_add_note(result,
                    "This storage can feed %.1f accelerators: flat out it gives %.1f samples a "
                    "second, and each takes %.1f.",
                    floor(10 * supply / demand) / 10, supply, demand);
    result_add_note(result,
                    "More threads or nodes may get more from it. To confirm the figure, "
                    "run with that many --accelerators%s.",
                    job->settings->nodes ? ", divided among the nodes" : "");
}

static int complete_plan(struct epochs_job *own)
{
    struct preset *shape = &own->plan.shape;

    *shape = preset_get(own->preset, own->shrink);
    shape->threads = own->threads ?: shape->threads;
    shape->batch = own->batch ?: shape->batch;
    if (own->sample_bytes != NOT_GIVEN)
        shape->sample_bytes = own->sample_bytes;
    if (own->step_ms == 0 || own->step_ms > STEP_MS_MAX)
        return misused("--step-time must be from 1ms to 1h");
    if (own->step_ms > 0)
        shape->step_ns = own->step_ms * NS_PER_MS;
    if (own->plan.accelerators * shape->threads > TEAM_THREADS_MAX)
        return misused("--accelerators times --threads (%ju) may be %d at most",
                       (uintmax_t)shape->threads, TEAM_THREADS_MAX);
    return COMMAND_CONTINUE;
}

static json_t *describe(const struct epochs_job *own)
{
    const struct training_plan *plan = &own->plan;
    const struct preset *shape = &plan->shape;

    return json_pack("{s:o, s:s, s:o?, s:o, s:o, s:o, s:o, s:f, s:o?, s:o, s:o, s:b, s:b}", //
                     "directory", result_text(own->invocation.folder),                      //
                     "preset", preset_names[own->preset],                                   //
                     "shrink", own->shrink > 1 ? result_count(own->shrink) : NULL,          //
                     "epochs", result_count(plan->epochs),                                  //
                     "accelerators", result_count(plan->accelerators),                      //
                     "threads", result_count(shape->threads),                               //
                     "batch", result_count(shape->batch),                                   //
                     "step_ms", (double)shape->step_ns / NS_PER_MS,                         //
                     "sample_bytes", shape->sample_bytes ? result_count(shape->sample_bytes) : NULL,
                     "block_bytes", result_count(plan->block_bytes),           //
                     "seed", result_count(plan->seed), "verify", plan->verify, //
                     "keep_page_cache", plan->keep_page_cache);
}

static int run(const struct command *command, char *const *args)
{
    static const char *const sums[] = {READING_SUMS, "accelerators", "compute_seconds", NULL};
    struct epochs_job own = {.sample_bytes = NOT_GIVEN, .step_ms = -1};

    int status = invocation_parse(&own.invocation, command, options, &own, args);
    if (status == COMMAND_CONTINUE)
        status = complete_plan(&own);
    return invocation_finish(&own.invocation, status,
                             (struct job){.parameters = describe(&own),
                                          .run = run_trial,
                                          .sums = sums,
                                          .derive = derive,
                                          .conclude = conclude,
                                          .columns = columns});
}

const struct command epochs_command = {
    .name = "epochs",
    .purpose = "read as a training job would",
    .usage = "  fsbench epochs DIR [--preset NAME] [--accelerators N]\n",
    .summary = "Reads the files under any directory as a training job would, and says how many\n"
               "accelerators the storage can feed. fsbench write --preset NAME makes such files.",
    .examples = "  fsbench epochs /mnt/scratch/unet --preset unet3d --shrink 10 --accelerators 8\n",
    .run = run,
};
