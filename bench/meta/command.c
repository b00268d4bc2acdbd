/* fsbench meta: its command line. */
#include "bench/commands.h"
#include "bench/meta/meta.h"
#include "bench/meta/scratch.h"
#include "bench/run/invocation.h"
#include "bench/run/result_json.h"
#include "bench/team.h"

#define FILES_MAX 10000000

struct meta_job {
    struct invocation invocation;
    struct meta_settings settings;
};

#define FIELD(member) .offset = offsetof(struct meta_settings, member)

static const struct option_spec options[] = {
    {"files", OPTION_COUNT, FIELD(files), "N", "10000",
     "how many each node creates, or at most uses of those that are there", .min = 1,
     .max = FILES_MAX},
    {"dirs", OPTION_COUNT, FIELD(folders), "N", "100", "over how many folders they are spread",
     .min = 1, .max = SCRATCH_FOLDERS_MAX},
    {"threads", OPTION_COUNT, FIELD(threads), "N", "8", "operations at once", .min = 1,
     .max = TEAM_THREADS_MAX},
    {"read-only", OPTION_SWITCH, FIELD(read_only), NULL, NULL,
     "change nothing: list, stat and open what is there"},
    {"cached", OPTION_SWITCH, FIELD(cached), NULL, NULL,
     "let the kernel's attribute cache answer stat, as it does for most programs"},
    {"neighbour", OPTION_SWITCH, FIELD(neighbour), NULL, NULL,
     "with --nodes on a shared DIR: stat, open and list what the next node has created"},
    {0},
};

static const struct column columns[] = {
    {"operations", "operations", COLUMN_COUNT},
    {"ops/s", "operations_per_s", COLUMN_FIGURE},
    {"files/s", "files_per_s", COLUMN_FIGURE},
    {"p50", "p50_ms", COLUMN_MS},
    {"p99", "p99_ms", COLUMN_MS},
    {"max", "max_ms", COLUMN_MS},
    {"asked of warmfs", "fuse_requests", COLUMN_COUNT},
    {0},
};

static int run_once(const struct job *job, struct trial *trial, struct error *err)
{
    return meta_run(&CONTAINER_OF(job, struct meta_job, invocation.job)->settings, trial, err);
}

static json_t *describe(const struct meta_settings *settings)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:b, s:b, s:b}", "path", result_text(settings->path),
                     "files", result_count(settings->files), "dirs",
                     result_count(settings->folders), "threads", result_count(settings->threads),
                     "read_only", settings->read_only, "cached", settings->cached, "neighbour",
                     settings->neighbour);
}

static int run(const struct command *command, char *const *args)
{
    static const char *const sums[] = {"fuse_requests", NULL};
    struct meta_job meta = {0};
    struct meta_settings *settings = &meta.settings;

    int status = invocation_parse(&meta.invocation, command, options, settings, args);
    if (status == COMMAND_CONTINUE && settings->neighbour && settings->read_only)
        status = misused("--neighbour needs files to be created, so it cannot go with --read-only");
    settings->path = meta.invocation.folder;
    settings->folders = MIN(settings->folders, settings->files);
    return invocation_finish(
        &meta.invocation, status,
        (struct job){
            .parameters = describe(settings), .run = run_once, .sums = sums, .columns = columns});
}

const struct command meta_command = {
    .name = "meta",
    .purpose = "time operations on names",
    .usage = "  fsbench meta DIR\n",
    .summary =
        "Times create, stat, open, list, rename and delete, in a folder that it makes in DIR and\n"
        "removes again. If DIR is read-only, it lists, stats and opens what is there.",
    .examples = "  fsbench meta /mnt/scratch --files 100000\n"
                "  fsbench meta /mnt/data --read-only\n",
    .run = run,
};
