/* fsbench origin: the simulated cloud on its own, for other programs to read. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "bench/commands.h"
#include "bench/origin/origin.h"
#include "cli/daemon.h"

#define FILES_PER_FOLDER 1000
#define FILES_MAX 10000000

/* NAME=COUNTxSIZE. The group borrows its name from `text`. */
static int parse_group(char *text, struct dataset_group *group, struct error *err)
{
    size_t length = 0;
    char *end = text;

    while (isalnum((unsigned char)text[length]))
        length++;
    *group = (struct dataset_group){.name = text, .files_per_folder = FILES_PER_FOLDER};
    if (text[length] == '=')
        group->files = strtoull(text + length + 1, &end, 10);
    if (length == 0 || length >= DATASET_NAME_MAX || group->files == 0 ||
        group->files > FILES_MAX || *end != 'x')
        return error_set(err, -EINVAL,
                         "\"%s\" is not a group of up to %d files, such as small=1000x16K", text,
                         FILES_MAX);
    text[length] = '\0';
    if (strcmp(text, ORIGIN_BUCKET) == 0)
        return error_set(err, -EINVAL,
                         "\"" ORIGIN_BUCKET "\" is the bucket's name; choose another");
    return units_parse_size(end + 1, &group->file_bytes, err);
}

static void print_state(const struct origin *origin)
{
    struct origin_counters counters = origin_counters(origin);

    (void)printf(
        "{\"schema\": 1, \"simulated\": true, \"url\": \"%s\", \"bucket\": \"" ORIGIN_BUCKET
        "\", \"gets\": %" PRIu64 ", \"heads\": %" PRIu64 ", \"lists\": %" PRIu64
        ", \"others\": %" PRIu64 ", \"bytes\": %" PRIu64 "}\n",
        origin_url(origin), counters.requests[ORIGIN_GET], counters.requests[ORIGIN_HEAD],
        counters.requests[ORIGIN_LIST], counters.requests[ORIGIN_OTHER], counters.bytes);
    (void)fflush(stdout);
}

static int serve(const struct dataset_shape *shape, struct origin_pace pace)
{
    struct dataset *dataset = NULL;
    struct origin *origin = NULL;
    struct error err;

    daemon_prepare();
    int rc = dataset_create(shape, &dataset, &err);
    if (rc == 0)
        rc = origin_start(dataset, pace, &origin, &err);
    for (int input = '\n'; rc == 0 && input != EOF; input = getchar())
        if (input == '\n')
            print_state(origin);
    origin_stop(origin);
    dataset_free(dataset);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct origin_pace pace;
    const struct option_group groups[] = {{"Options", origin_pace_options, &pace}, {0}};
    struct dataset_shape shape = {.seed = 1};
    struct strings operands = {0};
    struct error err;

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE && (operands.count == 0 || operands.count > DATASET_GROUPS_MAX))
        status =
            misused("give 1 to %d groups of files, such as small=1000x16K", DATASET_GROUPS_MAX);
    for (size_t i = 0; status == COMMAND_CONTINUE && i < operands.count; i++)
        if (parse_group(operands.items[i], &shape.groups[i], &err) < 0)
            status = misused("%s", err.text);
    if (status == COMMAND_CONTINUE)
        status = serve(&shape, pace);
    strings_free(&operands);
    return status;
}

const struct command origin_command = {
    .name = "origin",
    .purpose = "serve a simulated cloud",
    .usage = "  fsbench origin NAME=COUNTxSIZE...\n",
    .summary =
        "Serves computed files from a simulated cloud on loopback, as a web folder and as the S3\n"
        "bucket \"" ORIGIN_BUCKET "\". It prints its address and counters as a line of JSON, and\n"
        "again for each line of input. It ends with its input.",
    .examples = "  fsbench origin small=1000x16K large=4x1G --origin-delay 50ms\n",
    .run = run,
};
