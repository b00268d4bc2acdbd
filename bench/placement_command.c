/* fsbench placement: how evenly the real placement code spreads blocks over a cluster. */
#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"
#include "bench/commands.h"
#include "bench/run/meter.h"
#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "client/members.h"
#include "client/placement.h"

#define BATCH_BLOCKS 256 /* between looks at the meter, which would outweigh a small choice */

struct choices {
    struct job job;
    struct job_settings common;
    uint64_t workers;
    uint64_t blocks_each;
};

static const struct option_spec options[] = {
    {"workers", OPTION_COUNT, offsetof(struct choices, workers), "N", "1000",
     "workers of equal capacity", .min = 1, .max = MEMBERS_MAX},
    {"blocks", OPTION_COUNT, offsetof(struct choices, blocks_each), "N", "1024",
     "blocks in the dataset for each of them", .min = 1, .max = UINT32_MAX / MEMBERS_MAX},
    {"repeat", OPTION_COUNT, offsetof(struct choices, common.repeat), "N", "1",
     "time it so often; the shares are the same each time", .min = 1, .max = RESULT_REPEATS_MAX},
    {0},
};

static const struct column columns[] = {
    {"blocks", "operations", COLUMN_COUNT},
    {"blocks/s", "operations_per_s", COLUMN_FIGURE},
    {0},
};

struct tally {
    struct contender *workers; /* and one more, who joins */
    uint64_t *shares;
    uint64_t placed;
    uint64_t moved; /* to the one who joins */
};

/* Each block is given the mean time of its batch. */
static void place_batch(const struct choices *choices, struct tally *tally, struct meter *meter)
{
    uint64_t count = MIN(choices->workers * choices->blocks_each - tally->placed, BATCH_BLOCKS);
    int64_t began_ns = clock_now_ns();

    for (uint64_t i = 0; i < count; i++) {
        uint64_t key = placement_block_key(&(struct block_id){.index = (uint32_t)tally->placed++});
        struct rank first;

        placement_rank(key, tally->workers, choices->workers, 0, &first, 1);
        tally->shares[first.index]++;
        tally->moved += placement_score(key, &tally->workers[choices->workers]) < first.score;
    }
    int64_t batch_ns = clock_now_ns() - began_ns;
    for (uint64_t i = 0; i < count; i++)
        meter_add_operation(meter, 0, batch_ns / (int64_t)count);
}

static void tell_shares(const struct choices *choices, const struct tally *tally,
                        struct trial *trial)
{
    double due = (double)MAX(tally->placed, 1U) / (double)choices->workers;
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;

    for (uint64_t i = 0; i < choices->workers; i++) {
        least = MIN(least, tally->shares[i]);
        most = MAX(most, tally->shares[i]);
    }
    trial_set(trial, "least_share", json_real((double)least / due));
    trial_set(trial, "most_share", json_real((double)most / due));
    trial_set(trial, "moved_share",
              json_real((double)tally->moved / (double)MAX(tally->placed, 1U)));
}

static int place(const struct job *job, struct trial *trial, struct error *err)
{
    const struct choices *choices = CONTAINER_OF(job, struct choices, job);
    const struct meter_config config = {"place", "block", "operations_per_s", 1,
                                        .total_operations =
                                            choices->workers * choices->blocks_each};
    struct tally tally = {calloc(choices->workers + 1, sizeof *tally.workers),
                          calloc(choices->workers, sizeof *tally.shares)};
    struct meter *meter;

    for (uint64_t i = 0; tally.workers && i <= choices->workers; i++)
        tally.workers[i] = (struct contender){XXH3_64bits(&i, sizeof i), GIB};
    int rc = tally.workers && tally.shares ? meter_start(trial, &config, &meter, err)
                                           : error_no_memory(err);
    if (rc == 0) {
        while (tally.placed < config.total_operations && meter_goes_on(meter))
            place_batch(choices, &tally, meter);
        trial_add_phase(trial, meter_end(meter));
        if (trial->repeat == 0)
            tell_shares(choices, &tally, trial);
    }
    free(tally.workers);
    free(tally.shares);
    return rc;
}

static void conclude(const struct job *job, json_t *result)
{
    const json_t *phase = json_array_get(json_object_get(result, "phases"), 0);

    json_object_update_missing(result, job->parameters);
    json_object_set_new(result, "choice_ns", json_real(result_number(phase, "p50_ms") * NS_PER_MS));
}

static int print(const struct job *job, const json_t *result, FILE *out, struct error *err)
{
    int rc = 0;

    (void)fprintf(out,
                  "%.0f workers hold %.3f to %.3f times their share of %.0f blocks each.\n"
                  "One more takes %.3f%% of the blocks. Placing a block takes %.0f ns.\n",
                  result_number(result, "workers"), result_number(result, "least_share"),
                  result_number(result, "most_share"), result_number(result, "blocks"),
                  100 * result_number(result, "moved_share"), result_number(result, "choice_ns"));
    if (job->settings->repeat > 1) {
        (void)fputc('\n', out);
        rc = result_print_phases(json_object_get(result, "phases"), columns, out, err);
    }
    result_print_remarks(result, out);
    return rc;
}

static int measure(struct choices *choices)
{
    choices->job = (struct job){"placement",          &choices->common, .run = place,
                                .conclude = conclude, columns,          print};
    choices->job.parameters = json_pack("{s:o, s:o}", "workers", result_count(choices->workers),
                                        "blocks", result_count(choices->blocks_each));
    int status = job_conduct(&choices->job);
    json_decref(choices->job.parameters);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {0};
    const struct option_group groups[] = {
        {"Options", options, &choices}, {NULL, job_output_options, &choices.common}, {0}};
    struct strings operands = {0};

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE)
        status = operands.count > 0 ? misused("it takes only options") : measure(&choices);
    strings_free(&operands);
    return status;
}

const struct command placement_command = {
    .name = "placement",
    .purpose = "show how evenly blocks are placed",
    .usage = "  fsbench placement [--workers N] [--blocks N]\n",
    .summary = "Places a dataset on a cluster, by arithmetic alone, and shows how even that is.",
    .examples = "  fsbench placement --workers 64\n",
    .run = run,
};
