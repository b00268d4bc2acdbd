/* fsbench compare: whether a result is worse than earlier ones by more than noise. */
#include <stdlib.h>

#include "bench/change/comparison.h"
#include "bench/commands.h"
#include "bench/run/result_json.h"

struct choices {
    struct tolerances tolerances;
    bool is_strict;
    bool json;
};

#define FIELD(member) .offset = offsetof(struct choices, member)

static const struct option_spec options[] = {
    {"tolerance", OPTION_COUNT, FIELD(tolerances.throughput_percent), "PERCENT", "5",
     "a loss of throughput that does not matter", .max = 99},
    {"latency-tolerance", OPTION_COUNT, FIELD(tolerances.latency_percent), "PERCENT", "20",
     "a rise in p99 that does not matter", .max = 1000000},
    {"strict", OPTION_SWITCH, FIELD(is_strict), NULL, NULL,
     "exit with 2 if the results may not be comparable"},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL, "print a JSON object"},
    {0},
};

/* Status 1 is kept for a regression, so that a script can tell it from a file that is missing. */
static int publish(const struct choices *choices, const json_t *comparison)
{
    struct error err;

    if (choices->json)
        result_print_json(comparison, stdout);
    else if (comparison_print(comparison, stdout, &err) < 0)
        return misused("%s", err.text);
    (void)fflush(stdout);
    if (json_array_size(json_object_get(comparison, "figures")) == 0)
        return misused("the results have no complete phase in common, so nothing was compared");
    if (choices->is_strict && json_is_false(json_object_get(comparison, "comparable")))
        return misused("the results may not be comparable");
    return result_number(comparison, "regressions") > 0 ? EXIT_FAILED : EXIT_DONE;
}

static int compare(const struct choices *choices, const struct strings *paths)
{
    struct saved *results = calloc(paths->count, sizeof *results);
    json_t *comparison = NULL;
    struct error err;

    int rc = results ? 0 : error_no_memory(&err);
    for (size_t i = 0; rc == 0 && i < paths->count; i++)
        rc = saved_load(paths->items[i], &results[i], &err);
    if (rc == 0)
        rc = comparison_make(results, paths->count, &choices->tolerances, &comparison, &err);
    int status = rc == 0 ? publish(choices, comparison) : misused("%s", err.text);
    json_decref(comparison);
    for (size_t i = 0; results && i < paths->count; i++)
        saved_free(&results[i]);
    free(results);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {0};
    const struct option_group groups[] = {{"Options", options, &choices}, {0}};
    struct strings operands = {0};

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE)
        status = operands.count < 2
                     ? misused("compare needs BASELINE.json and NEW.json, each saved from --json")
                     : compare(&choices, &operands);
    strings_free(&operands);
    return status;
}

const struct command compare_command = {
    .name = "compare",
    .purpose = "tell regressions from noise",
    .usage = "  fsbench compare BASELINE.json [BASELINE.json...] NEW.json\n",
    .summary = "Tells regressions in throughput and p99 from noise, in results saved from --json.\n"
               "Exits with 1 on a regression, and with 2 if it cannot compare them.",
    .examples = "  fsbench compare before.json after.json --tolerance 10\n",
    .run = run,
};
