#include "bench/files/training.h"

#include "base/clock.h"
#include "bench/files/pacer.h"
#include "bench/files/reading.h"
#include "bench/files/shuffle.h"
#include "bench/interrupt.h"
#include "bench/run/result_json.h"
#include "bench/team.h"

#define BATCHES_AHEAD_PER_THREAD 2 /* as PyTorch's DataLoader has it */
#define STEPS_FOR_A_STEADY_FIGURE 20

struct training {
    struct trial *trial;
    const struct training_plan *plan;
    struct fileset set;
    struct reading *reading;
    unsigned threads;
    unsigned rank, ranks; /* its place among the nodes that have the same files */

    /* Of the epoch. */
    uint64_t seed;
    struct meter *meter;
    struct pacer *pacer; /* NULL if nothing computes */
};

static size_t own_file_count(const struct training *training)
{
    return (training->set.count + training->ranks - 1 - training->rank) / training->ranks;
}

/* All nodes make the same shuffle, and take turns from it. */
static const struct listed_file *own_file(const struct training *training, size_t number)
{
    return &training->set.files[shuffle_at(training->seed, training->set.count,
                                           number * training->ranks + training->rank)];
}

/* The last takes what is left over. */
static uint64_t samples_in(const struct training *training, const struct listed_file *file)
{
    uint64_t sample_bytes = training->plan->shape.sample_bytes;

    return sample_bytes > 0 ? MAX(file->size / sample_bytes, 1) : 1;
}

static bool load_sample(struct training *training, unsigned lane, struct block_of_file block,
                        uint64_t end)
{
    int64_t sample_ns = 0;

    if (training->pacer && !pacer_admit(training->pacer))
        return false;
    do {
        block.size = MIN(end - block.offset, training->plan->block_bytes);
        if (!meter_goes_on(training->meter) || reading_has_failed(training->reading))
            return false;
        int64_t duration_ns = reading_take(training->reading, lane, block);
        if (duration_ns < 0)
            return false;
        sample_ns += duration_ns;
        block.offset += block.size;
    } while (block.offset < end);
    meter_add_operation(training->meter, lane, sample_ns);
    if (training->pacer)
        pacer_deliver(training->pacer);
    return true;
}

/* One thread reads a file from front to back, as a loader of records does. */
static bool load_file(void *arg, unsigned lane, size_t number)
{
    struct training *training = arg;
    const struct listed_file *file = own_file(training, number);
    const uint64_t sample_bytes = training->plan->shape.sample_bytes;
    const uint64_t samples = samples_in(training, file);
    bool is_well = true;

    for (uint64_t i = 0; is_well && i < samples; i++)
        is_well = load_sample(training, lane, (struct block_of_file){file, i * sample_bytes},
                              i + 1 < samples ? (i + 1) * sample_bytes : file->size);
    if (!is_well && training->pacer)
        pacer_cancel(training->pacer);
    return is_well;
}

static struct pace plan_pace(const struct training *training)
{
    const struct training_plan *plan = training->plan;
    struct pace pace = {.step_samples = plan->shape.batch * plan->accelerators,
                        .ahead = plan->shape.batch * training->threads * BATCHES_AHEAD_PER_THREAD,
                        .step_ns = plan->shape.step_ns};

    for (size_t i = 0; i < own_file_count(training); i++)
        pace.samples += samples_in(training, own_file(training, i));
    return pace;
}

/* `compute_ns` is NULL if nothing computes. */
static int load_all(struct training *training, const struct pace *pace, int64_t *compute_ns,
                    struct error *err)
{
    const struct team team = {training->threads, own_file_count(training), load_file, NULL,
                              training};
    struct pacer pacer;

    if (!compute_ns)
        return team_run(&team, err);
    if (pacer_start(&pacer, pace, err) < 0)
        return err->code;
    training->pacer = &pacer;
    int rc = team_run(&team, err);
    if (rc < 0)
        pacer_cancel(&pacer);
    *compute_ns = pacer_finish(&pacer);
    training->pacer = NULL;
    return rc;
}

/* The one after the last is flat out. */
static int run_epoch(struct training *training, uint64_t number, struct error *err)
{
    const struct training_plan *plan = training->plan;
    const bool computes = number <= plan->epochs;
    char name[32] = TRAINING_FLAT_OUT;
    int64_t compute_ns = 0;

    if (computes)
        (void)snprintf(name, sizeof name, "epoch %ju", (uintmax_t)number);
    training->seed = shuffle_seed(shuffle_seed(plan->seed, training->trial->repeat), number);
    const struct pace pace = plan_pace(training);
    if (pace.samples < STEPS_FOR_A_STEADY_FIGURE * pace.step_samples)
        trial_note(training->trial,
                   "An epoch has under %d steps, so the wait for the first batch weighs more than "
                   "in a real job.",
                   STEPS_FOR_A_STEADY_FIGURE);
    const struct meter_config config = {name, "sample", "operations_per_s",
                                        .total_operations = pace.samples};
    if (reading_begin(training->reading, config, &training->meter, err) < 0)
        return err->code;
    int rc = load_all(training, &pace, computes ? &compute_ns : NULL, err);
    json_t *phase = reading_end(training->reading);
    json_object_set_new(phase, "accelerators", result_count(plan->accelerators));
    if (computes)
        json_object_set_new(phase, "compute_seconds",
                            json_real((double)plan->accelerators * (double)compute_ns / NS_PER_S));
    if (result_number(phase, "operations") < (double)pace.samples)
        json_object_set_new(phase, "complete", json_false());
    trial_add_phase(training->trial, phase);
    return rc < 0 ? rc : interrupt_check(err);
}

/* Nodes that see the same files share each epoch. One with files of its own reads them all. */
static int find_rank(struct training *training, struct error *err)
{
    struct trial *trial = training->trial;
    json_t *offers = NULL;

    if (trial_meet(trial, json_sprintf("%016jx", (uintmax_t)training->set.fingerprint), &offers,
                   err) < 0)
        return err->code;
    for (size_t i = 0; i < json_array_size(offers); i++) {
        bool is_alike = json_equal(json_array_get(offers, i), json_array_get(offers, trial->node));

        training->rank += is_alike && i < trial->node;
        training->ranks += is_alike && i != trial->node;
    }
    json_decref(offers);
    if (training->ranks < trial->node_count)
        trial_note(trial, "Not all nodes list the same files. Only those that do share an epoch.");
    if (training->set.count < training->ranks)
        return error_set(err, -EINVAL, "%u nodes cannot share %zu files", training->ranks,
                         training->set.count);
    return 0;
}

static void note_misfits(const struct training *training)
{
    double usual_bytes = (double)training->set.bytes / (double)training->set.count;
    double ratio = usual_bytes / (double)training->plan->shape.file_bytes;

    if (ratio < 0.5 || ratio > 2)
        trial_note(training->trial,
                   "The files have %.0f bytes on average, and the preset's have %ju, so this is "
                   "another workload than the preset. Check --preset and --shrink.",
                   usual_bytes, (uintmax_t)training->plan->shape.file_bytes);
    if (own_file_count(training) < training->threads)
        trial_note(training->trial, "There are fewer files than threads, so some threads idle.");
}

int training_run(struct trial *trial, const char *folder, const struct training_plan *plan,
                 struct error *err)
{
    struct training training = {
        trial, plan, .threads = (unsigned)(plan->accelerators * plan->shape.threads), .ranks = 1};
    const struct reading_config config = {.set = &training.set,
                                          .threads = training.threads,
                                          .block_bytes = plan->block_bytes,
                                          .verifies = plan->verify,
                                          .keeps_page_cache = plan->keep_page_cache};

    int rc = fileset_list(&training.set, trial, folder, SCOPE_ALL, err);
    if (rc == 0)
        rc = find_rank(&training, err);
    if (rc == 0) {
        note_misfits(&training);
        rc = reading_create(trial, &config, &training.reading, err);
    }
    for (uint64_t number = 1; rc == 0 && !trial->has_failures && number <= plan->epochs + 1;
         number++)
        rc = run_epoch(&training, number, err);
    if (rc == 0)
        rc = reading_recheck(training.reading, err);
    reading_free(training.reading);
    fileset_free(&training.set);
    return rc;
}
