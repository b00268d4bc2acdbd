/* fsbench read: one timed pass over the files of any directory. */
#include <errno.h>

#include "base/clock.h"
#include "bench/commands.h"
#include "bench/interrupt.h"
#include "bench/team.h"
#include "bench/workload.h"
#include "cli/daemon.h"
#include "cli/table.h"
#include "fs/control.h"

#define RANDOM_READS 20000

struct choices {
    uint64_t threads;
    enum order order;
    uint64_t block_bytes;
    bool keep_page_cache;
    bool json;
};

#define FIELD(member) .offset = offsetof(struct choices, member)

static const struct option_spec options[] = {
    {"threads", OPTION_COUNT, FIELD(threads), "N", "8", "how many files are read at once", .min = 1,
     .max = TEAM_THREADS_MAX},
    {"order", OPTION_CHOICE, FIELD(order), "ORDER", "sequential",
     "sequential, shuffled, random or mmap", .choices = order_names},
    {"block-size", OPTION_SIZE, FIELD(block_bytes), "SIZE", "1M", "of each read", .min = 1,
     .max = 256 * MIB},
    {"keep-page-cache", OPTION_SWITCH, FIELD(keep_page_cache), NULL, NULL,
     "do not open each file beforehand to drop its pages"},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL, "print a JSON object"},
    {0},
};

static int print_json(const struct workload_result *result, double listing_seconds,
                      struct error *err)
{
    json_t *object = json_pack(
        "{s:i, s:I, s:I, s:f, s:f, s:f, s:f, s:f, s:f}", "schema", 1,                     //
        "operations", (json_int_t)result->operations, "bytes", (json_int_t)result->bytes, //
        "seconds", result->seconds, "listing_seconds", listing_seconds,                   //
        "mb_per_s", (double)result->bytes / 1e6 / result->seconds,                        //
        "operations_per_s", (double)result->operations / result->seconds,                 //
        "p50_ms", (double)histogram_percentile_ns(&result->operation_ns, 50) / NS_PER_MS, //
        "p99_ms", (double)histogram_percentile_ns(&result->operation_ns, 99) / NS_PER_MS);

    if (!object)
        return error_no_memory(err);
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(8));
    (void)putchar('\n');
    json_decref(object);
    return 0;
}

static int print_table(const struct workload_result *result, double listing_seconds, bool is_random,
                       struct error *err)
{
    const struct table_column columns[] = {
        {"MB/s"}, {is_random ? "reads/s" : "files/s"}, {"p50"}, {"p99"}, {"reading"}, {"listing"},
        {0}};
    struct table table = {.columns = columns};

    table_add_figure(&table, (double)result->bytes / 1e6 / result->seconds, "");
    table_add_figure(&table, (double)result->operations / result->seconds, "");
    table_add_duration(&table, histogram_percentile_ns(&result->operation_ns, 50));
    table_add_duration(&table, histogram_percentile_ns(&result->operation_ns, 99));
    table_add_duration(&table, (int64_t)(result->seconds * NS_PER_S));
    table_add_duration(&table, (int64_t)(listing_seconds * NS_PER_S));
    return table_print(&table, stdout, err);
}

static int measure(const char *folder, const struct choices *choices, struct error *err)
{
    static struct workload_result result;
    struct folder_medium medium = {0};
    struct snapshot tree;
    const struct workload workload = {&tree, choices->order, (unsigned)choices->threads,
                                      choices->block_bytes, RANDOM_READS};
    int64_t start_ns = clock_now_ns();

    int rc = snapshot_take(&tree, folder, err);
    double listing_seconds = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    if (rc == 0 && tree.files == 0)
        rc = error_set(err, -ENOENT, "%s has no files to read", folder);
    if (rc == 0)
        rc = folder_medium_open(&medium, &tree, folder, err);
    if (rc == 0 && !choices->keep_page_cache)
        rc = workload_drop_page_cache(&tree, &medium.medium, err);
    if (rc == 0)
        rc = workload_run(&workload, &medium.medium, &result, err);
    if (rc == 0)
        rc = choices->json
                 ? print_json(&result, listing_seconds, err)
                 : print_table(&result, listing_seconds, choices->order == ORDER_RANDOM, err);
    folder_medium_close(&medium);
    snapshot_free(&tree);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {0};
    const struct option_group groups[] = {{"Options", options, &choices}, {0}};
    struct strings operands = {0};
    struct error err;

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE && operands.count != 1)
        status = misused("give one DIR");
    if (status == COMMAND_CONTINUE) {
        daemon_prepare();
        interrupt_watch();
        status = measure(operands.items[0], &choices, &err) < 0 ? fail(&err) : EXIT_DONE;
    }
    strings_free(&operands);
    return status;
}

const struct command read_command = {
    .name = "read",
    .usage = "  fsbench read DIR\n",
    .summary =
        "Reads the files under any directory once, with the kernel's page cache dropped first.",
    .run = run,
};
