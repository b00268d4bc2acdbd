/* fsbench read: timed reads of the files of any directory. */
#include "bench/commands.h"
#include "bench/files/passes.h"
#include "bench/files/reading.h"
#include "bench/files/served.h"
#include "bench/run/invocation.h"
#include "bench/run/result_json.h"
#include "bench/team.h"

#define DROPPING_SHARE_WORTH_A_NOTE 0.05
#define PASS_SECONDS_WORTH_A_NOTE 0.02

struct read_job {
    struct invocation invocation;
    struct read_choices choices;
};

#define FIELD(member) .offset = offsetof(struct read_choices, member)

static const struct option_spec options[] = {
    {"threads", OPTION_COUNT, FIELD(threads), "N", "8", "how many reads are under way at once",
     .min = 1, .max = TEAM_THREADS_MAX},
    {"order", OPTION_CHOICE, FIELD(order), "ORDER", "sequential",
     "sequential, shuffled, random or mmap", .choices = order_names},
    {"block-size", OPTION_SIZE, FIELD(block_bytes), "SIZE", "1M", "of each read", .min = 1,
     .max = 256 * MIB},
    {"duration", OPTION_DURATION, FIELD(duration_ms), "DURATION", NULL,
     "read for this long, pass after pass, and not just once"},
    {"warmup", OPTION_DURATION, FIELD(warmup_ms), "DURATION", NULL,
     "first read for this long without counting"},
    {"reads", OPTION_COUNT, FIELD(reads), "N", "20000",
     "the most that --order random makes without --duration", .min = 1, .max = INT64_MAX},
    {"verify", OPTION_SWITCH, FIELD(verify), NULL, NULL,
     "check every byte; files that fsbench did not write are read twice and compared"},
    {"scope", OPTION_CHOICE, FIELD(scope), "WHOSE", "all",
     "which files each node reads: all, own or others", .choices = scope_names},
    {"seed", OPTION_COUNT, FIELD(seed), "N", "0", "of the shuffled and random orders",
     .max = INT64_MAX},
    {"direct", OPTION_SWITCH, FIELD(direct), NULL, NULL, "open the files with O_DIRECT"},
    {"keep-page-cache", OPTION_SWITCH, FIELD(keep_page_cache), NULL, NULL,
     "do not open each file beforehand to drop its pages"},
    {0},
};

static const struct column stream_columns[] = {
    {"MB/s", "mb_per_s", COLUMN_FIGURE},
    {"files/s", "files_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},
    {"p99", "p99_ms", COLUMN_MS},
    {"read", "bytes", COLUMN_BYTES},
    {"time", "seconds", COLUMN_SECONDS},
    {"served by", "served_by", COLUMN_TEXT},
    {0},
};

static const struct column random_columns[] = {
    {"reads/s", "operations_per_s", COLUMN_FIGURE},
    {"MB/s", "mb_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},
    {"p99", "p99_ms", COLUMN_MS},
    {"p99.9", "p999_ms", COLUMN_MS},
    {"time", "seconds", COLUMN_SECONDS},
    {"served by", "served_by", COLUMN_TEXT},
    {0},
};

static const struct read_job *read_job_of(const struct job *job)
{
    return CONTAINER_OF(job, struct read_job, invocation.job);
}

static int run_trial(const struct job *job, struct trial *trial, struct error *err)
{
    const struct read_job *own = read_job_of(job);

    return passes_run(trial, own->invocation.folder, &own->choices, err);
}

/* Scripts find the main figures at the top, where an operation is a file unless reads are random.
 */
static void copy_to_top(json_t *result, const json_t *phase, bool is_random)
{
    static const char *const keys[] = {"bytes", "seconds", "mb_per_s", "p50_ms", "p99_ms"};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        json_object_set(result, keys[i], json_object_get(phase, keys[i]));
    json_object_set(result, "operations",
                    json_object_get(phase, is_random ? "operations" : "files"));
    json_object_set(result, "operations_per_s",
                    json_object_get(phase, is_random ? "operations_per_s" : "files_per_s"));
}

static void conclude(const struct job *job, json_t *result)
{
    const struct read_choices *choices = &read_job_of(job)->choices;
    const json_t *phase = result_phase(result, "read");
    double nodes = (double)MAX(json_array_size(json_object_get(phase, "nodes")), 1);
    double seconds = result_number(phase, "seconds");
    double dropping = result_number(phase, "dropping_seconds") / nodes;

    fileset_conclude(result);
    if (!phase)
        return;
    copy_to_top(result, phase, choices->order == ORDER_RANDOM);
    if (seconds > 0 && dropping > DROPPING_SHARE_WORTH_A_NOTE * seconds)
        result_add_note(result,
                        "Emptying the page cache between passes took %.0f%% of the time. A "
                        "single pass, or --direct, is free of that.",
                        100 * dropping / seconds);
    if (seconds * nodes < PASS_SECONDS_WORTH_A_NOTE * result_number(phase, "passes"))
        result_add_note(result,
                        "A pass took under %.0f ms, so starting its threads weighs on the "
                        "rate. Use more data.",
                        1000 * PASS_SECONDS_WORTH_A_NOTE);
    if (choices->verify && result_number(phase, "verified_bytes") > 0 &&
        result_number(phase, "errors") == 0)
        result_add_note(result, "Every byte read from the files that fsbench wrote is right.");
}

static int check_choices(const struct read_job *own)
{
    const struct read_choices *choices = &own->choices;

    if (choices->direct && choices->order == ORDER_MMAP)
        return misused("--direct does not go with --order mmap");
    if (choices->direct && choices->block_bytes % READER_DIRECT_ALIGNMENT != 0)
        return misused("--direct needs a --block-size that is a multiple of 4K");
    return COMMAND_CONTINUE;
}

static json_t *describe(const struct read_job *own)
{
    const struct read_choices *choices = &own->choices;
    bool is_counted = choices->order == ORDER_RANDOM && choices->duration_ms == 0;
    bool is_seeded = choices->order == ORDER_RANDOM || choices->order == ORDER_SHUFFLED;

    return json_pack(
        "{s:o, s:s, s:o, s:o, s:o?, s:o?, s:o?, s:o?, s:s?, s:b, s:b, s:b}", "directory",
        result_text(own->invocation.folder),                                             //
        "order", order_names[choices->order], "threads", result_count(choices->threads), //
        "block_bytes", result_count(choices->block_bytes),                               //
        "duration_ms", choices->duration_ms ? json_integer(choices->duration_ms) : NULL, //
        "warmup_ms", choices->warmup_ms ? json_integer(choices->warmup_ms) : NULL,       //
        "reads", is_counted ? result_count(choices->reads) : NULL,                       //
        "seed", is_seeded ? result_count(choices->seed) : NULL,                          //
        "scope", own->invocation.settings.nodes ? scope_names[choices->scope] : NULL,    //
        "verify", choices->verify, "direct", choices->direct,                            //
        "keep_page_cache", choices->keep_page_cache);
}

static int run(const struct command *command, char *const *args)
{
    static const char *const sums[] = {READING_SUMS, "passes", NULL};
    struct read_job own = {0};

    int status = invocation_parse(&own.invocation, command, options, &own.choices, args);
    if (status == COMMAND_CONTINUE)
        status = check_choices(&own);
    return invocation_finish(&own.invocation, status,
                             (struct job){.parameters = describe(&own),
                                          .run = run_trial,
                                          .sums = sums,
                                          .derive = served_derive,
                                          .conclude = conclude,
                                          .columns = own.choices.order == ORDER_RANDOM
                                                         ? random_columns
                                                         : stream_columns});
}

const struct command read_command = {
    .name = "read",
    .purpose = "time the reading of any directory",
    .usage = "  fsbench read DIR\n",
    .summary = "Reads the files under any directory, with the kernel's page cache kept out, and\n"
               "says what served the bytes.",
    .examples = "  fsbench read /mnt/data/train --threads 32\n"
                "  fsbench read /mnt/data/train --order random --block-size 4K --duration 30s\n",
    .run = run,
};
