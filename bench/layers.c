/*
 * fsbench layers: one warm workload through each layer. The layers take turns within each round,
 * and a ratio is the median of the rounds' own ratios, so that a machine's drift cancels out.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/region.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/dataset.h"
#include "bench/interrupt.h"
#include "bench/machine.h"
#include "bench/stack.h"
#include "bench/team.h"
#include "cli/daemon.h"
#include "cli/progress.h"
#include "cli/table.h"

#define ROUNDS_MAX 99
#define NO_BASE LAYER_KINDS
#define RANDOM_READS 20000

static const char *const workload_names[] = {"large", "small", "random", NULL};

static const struct shape {
    enum order order;
    unsigned threads;
    uint64_t files;
    uint64_t file_bytes;
    size_t read_bytes;
} shapes[] = {
    {ORDER_SEQUENTIAL, 2, 2, 512 * MIB, MIB},
    {ORDER_SHUFFLED, 8, 30000, 16 * KIB, MIB},
    {ORDER_RANDOM, 1, 1, GIB, 4 * KIB},
};

struct figures {
    double rates[ROUNDS_MAX]; /* operations a second */
    struct histogram operation_ns;
};

struct run {
    unsigned workload_kind;
    uint64_t threads;
    uint64_t files;
    uint64_t file_bytes;
    uint64_t rounds;
    struct strings only;
    bool json;

    struct snapshot tree;
    struct workload workload;
    struct stack stack;
    struct workload_result result;
    struct figures figures[LAYER_KINDS];
};

#define FIELD(member) .offset = offsetof(struct run, member)

static const struct option_spec options[] = {
    {"workload", OPTION_CHOICE, FIELD(workload_kind), "NAME", "large",
     "large (2 x 512M, 2 threads), small (30,000 x 16K, 8 threads) or random (4K reads, 1 thread)",
     .choices = workload_names},
    {"threads", OPTION_COUNT, FIELD(threads), "N", NULL, "instead of the workload's", .min = 1,
     .max = TEAM_THREADS_MAX},
    {"files", OPTION_COUNT, FIELD(files), "N", NULL, "instead of the workload's", .min = 1,
     .max = 9999999},
    {"size", OPTION_SIZE, FIELD(file_bytes), "SIZE", NULL,
     "of each file, instead of the workload's", .min = 1, .max = 1024 * GIB},
    {"repeat", OPTION_COUNT, FIELD(rounds), "N", "5", "rounds", .min = 1, .max = ROUNDS_MAX},
    {"layer", OPTION_LIST, FIELD(only), "NAME", NULL,
     "measure this one beside the floors; may repeat"},
    {"direct-io", OPTION_SWITCH, FIELD(stack.direct_io), NULL, NULL, "on every FUSE mount"},
    {"rdma", OPTION_TEXT, FIELD(stack.rdma_address), "ADDRESS", NULL,
     "add the RDMA layers, on this address of an RDMA port"},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL, "print a JSON object"},
    {0},
};

static int choose_layers(struct run *run, struct error *err)
{
    const unsigned rdma = 1U << LAYER_RDMA | 1U << LAYER_CLIENT_RDMA;
    unsigned *wanted = &run->stack.wanted;

    *wanted = run->only.count > 0
                  ? 1U << LAYER_FLOOR | 1U << LAYER_FLOOR_SLEEPING
                  : ((1U << LAYER_KINDS) - 1) & (run->stack.rdma_address ? ~0U : ~rdma);
    for (size_t i = 0; i < run->only.count; i++) {
        unsigned kind = 0;
        while (layer_names[kind] && strcmp(layer_names[kind], run->only.items[i]) != 0)
            kind++;
        if (!layer_names[kind])
            return error_set(
                err, -EINVAL,
                "there is no layer \"%s\"; choose tmpfs, passthrough, client, embedded, "
                "shm, tcp, rdma or client-rdma",
                run->only.items[i]);
        *wanted |= 1U << kind;
    }
    if ((*wanted & rdma) && !run->stack.rdma_address)
        return error_set(err, -EINVAL, "the RDMA layers need --rdma ADDRESS");
    /* The files, two floors, two embedded workers, a separate one, and a page cache. */
    if ((double)run->files * (double)run->file_bytes * 7 > (double)memory_allowed_bytes())
        return error_set(err, -ENOMEM,
                         "seven copies of the files must fit in memory; lower --size or --files");
    return 0;
}

static int write_file(const struct dataset *dataset, const struct dataset_node *file,
                      const char *path, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    ssize_t written = fd;

    for (uint64_t offset = 0; written >= 0 && offset < file->size; offset += (uint64_t)written) {
        size_t size = file->size - offset;
        const void *bytes = dataset_bytes(dataset, file, offset, &size);
        written = write(fd, bytes, size);
    }
    int rc = written < 0 ? error_sys(err, -errno, "cannot write %s", path) : interrupt_check(err);
    if (fd >= 0)
        close(fd);
    return rc;
}

static int write_files(const struct run *run, const char *top, struct error *err)
{
    const struct dataset_shape shape = {1, {{"files", run->files, run->file_bytes, 1000}}};
    struct dataset_node group, folder, file;
    struct dataset *dataset;
    char path[PATH_MAX];

    int rc = dataset_create(&shape, &dataset, err);
    if (rc < 0)
        return rc;
    dataset_find(dataset, "files", &group);
    mkdir(top, 0700); /* a failure here shows at the first file */
    for (uint64_t i = 0; rc == 0 && dataset_child(dataset, &group, i, &folder); i++) {
        (void)snprintf(path, sizeof path, "%s/%s", top, folder.name);
        mkdir(path, 0700);
        for (uint64_t k = 0; rc == 0 && dataset_child(dataset, &folder, k, &file); k++) {
            (void)snprintf(path, sizeof path, "%s/%s/%s", top, folder.name, file.name);
            rc = write_file(dataset, &file, path, err);
        }
    }
    dataset_free(dataset);
    return rc;
}

/* Fills every cache, and checks that every layer gives the same bytes. */
static int warm_up(struct run *run, struct error *err)
{
    const struct workload whole = {&run->tree, ORDER_SEQUENTIAL, 8, MIB, .hashes = true};
    const char *first = NULL;
    uint64_t checksum = 0;

    for (enum layer_kind kind = 0; kind < LAYER_KINDS; kind++) {
        struct medium *medium = run->stack.layers[kind].medium;
        if (!medium)
            continue;
        if (workload_run(&whole, medium, &run->result, err) < 0 ||
            workload_drop_page_cache(&run->tree, medium, err) < 0)
            return error_wrap(err, "layer %s", layer_names[kind]);
        if (first && run->result.checksum != checksum)
            return error_set(err, -EIO, "layer %s gives other bytes than %s", layer_names[kind],
                             first);
        first = first ? first : layer_names[kind];
        checksum = run->result.checksum;
    }
    return 0;
}

/*
 * The pages are dropped straight afterwards, so that each layer finds the same memory free, and
 * again beforehand, for any that a reply still held then.
 */
static int measure_once(struct run *run, enum layer_kind kind, size_t round, struct error *err)
{
    struct medium *medium = run->stack.layers[kind].medium;
    struct mount_counters before;
    struct mount_counters after;

    if (workload_drop_page_cache(&run->tree, medium, err) < 0 ||
        stack_counters(&run->stack, kind, &before, err) < 0 ||
        workload_run(&run->workload, medium, &run->result, err) < 0 ||
        stack_counters(&run->stack, kind, &after, err) < 0 ||
        workload_drop_page_cache(&run->tree, medium, err) < 0)
        return error_wrap(err, "layer %s", layer_names[kind]);
    if (after.origin_bytes != before.origin_bytes ||
        (kind >= LAYER_EMBEDDED && after.fuse_bytes - before.fuse_bytes < run->result.bytes))
        return error_set(
            err, -EIO,
            "layer %s was not warm: of %ju bytes, %ju came through FUSE and %ju from the origin",
            layer_names[kind], (uintmax_t)run->result.bytes,
            (uintmax_t)(after.fuse_bytes - before.fuse_bytes),
            (uintmax_t)(after.origin_bytes - before.origin_bytes));
    run->figures[kind].rates[round] = (double)run->result.operations / run->result.seconds;
    histogram_merge(&run->figures[kind].operation_ns, &run->result.operation_ns);
    return 0;
}

static int measure(struct run *run, struct error *err)
{
    struct progress progress = progress_start("passes", PROGRESS_FILES, run->rounds * LAYER_KINDS);
    int rc = 0;

    /* Each round starts one layer later, so that none always follows the same other. */
    for (size_t turn = 0; rc == 0 && turn < run->rounds * LAYER_KINDS; turn++) {
        size_t round = turn / LAYER_KINDS;
        enum layer_kind kind = (turn + round) % LAYER_KINDS;
        if (run->stack.layers[kind].medium)
            rc = measure_once(run, kind, round, err);
        progress_show(&progress, turn);
    }
    progress_end(&progress);
    return rc;
}

static int compare_doubles(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;

    return (difference > 0) - (difference < 0);
}

struct spread {
    double low, median, high;
};

/* Of a layer's rates, or of their ratios to those of `base` unless that is NO_BASE. */
static struct spread spread_of(const struct run *run, enum layer_kind kind, enum layer_kind base)
{
    double values[ROUNDS_MAX];
    size_t count = run->rounds;

    for (size_t i = 0; i < count; i++)
        values[i] =
            run->figures[kind].rates[i] / (base == NO_BASE ? 1 : run->figures[base].rates[i]);
    qsort(values, count, sizeof *values, compare_doubles);
    return (struct spread){values[0], (values[(count - 1) / 2] + values[count / 2]) / 2,
                           values[count - 1]};
}

static double mb_per_operation(const struct run *run)
{
    return (double)run->result.bytes / (double)run->result.operations / 1e6;
}

static int print_table(const struct run *run, struct error *err)
{
    const bool is_random = run->workload.order == ORDER_RANDOM;
    const struct table_column columns[] = {{"layer", true},
                                           {"MB/s"},
                                           {is_random ? "reads/s" : "files/s"},
                                           {"p50"},
                                           {"p99"},
                                           {"x floor"},
                                           {"range"},
                                           {"x sleeping"},
                                           {is_random ? "over floor/read" : "over floor/file"},
                                           {0}};
    struct table table = {.columns = columns};
    double floor_rate = spread_of(run, LAYER_FLOOR, NO_BASE).median;

    (void)printf("Warm reads of %ju x %s, %s, with %u thread%s%s; medians of %ju rounds\n\n",
                 (uintmax_t)run->files, units_size(run->file_bytes).text,
                 order_names[run->workload.order], run->workload.threads,
                 run->workload.threads == 1 ? "" : "s",
                 run->stack.direct_io ? " and direct I/O" : "", (uintmax_t)run->rounds);
    for (enum layer_kind kind = 0; kind < LAYER_KINDS; kind++) {
        if (!run->stack.layers[kind].medium)
            continue;
        double rate = spread_of(run, kind, NO_BASE).median;
        struct spread ratio = spread_of(run, kind, LAYER_FLOOR);
        table_add(&table, "%s", layer_names[kind]);
        table_add_figure(&table, rate * mb_per_operation(run), "");
        table_add_figure(&table, rate, "");
        table_add_duration(&table, histogram_percentile_ns(&run->figures[kind].operation_ns, 50));
        table_add_duration(&table, histogram_percentile_ns(&run->figures[kind].operation_ns, 99));
        table_add(&table, "%.2f", ratio.median);
        table_add(&table, "%.2f-%.2f", ratio.low, ratio.high);
        table_add(&table, "%.2f", spread_of(run, kind, LAYER_FLOOR_SLEEPING).median);
        table_add(&table, "%+.1f us", 1e6 / floor_rate * (1 / ratio.median - 1));
    }
    return table_print(&table, stdout, err);
}

static json_t *describe_layer(const struct run *run, enum layer_kind kind)
{
    const struct histogram *latency = &run->figures[kind].operation_ns;
    double rate = spread_of(run, kind, NO_BASE).median;
    struct spread ratio = spread_of(run, kind, LAYER_FLOOR);

    return json_pack("{s:s, s:f, s:f, s:f, s:f, s:f, s:[f, f], s:f}", "name", layer_names[kind], //
                     "mb_per_s", rate * mb_per_operation(run), "operations_per_s", rate,         //
                     "p50_ms", (double)histogram_percentile_ns(latency, 50) / NS_PER_MS,         //
                     "p99_ms", (double)histogram_percentile_ns(latency, 99) / NS_PER_MS,         //
                     "floor_ratio", ratio.median, "floor_ratio_range", ratio.low, ratio.high,
                     "sleeping_floor_ratio", spread_of(run, kind, LAYER_FLOOR_SLEEPING).median);
}

static int print_json(const struct run *run, struct error *err)
{
    json_t *layers = json_array();

    for (enum layer_kind kind = 0; kind < LAYER_KINDS; kind++)
        if (run->stack.layers[kind].medium)
            json_array_append_new(layers, describe_layer(run, kind));
    json_t *object = json_pack(
        "{s:i, s:s, s:s, s:I, s:I, s:i, s:b, s:I, s:o, s:o}", "schema", 1, "version",
        WARMFS_VERSION, "workload", workload_names[run->workload_kind], "files",
        (json_int_t)run->files,                                                           //
        "file_bytes", (json_int_t)run->file_bytes, "threads", (int)run->workload.threads, //
        "direct_io", run->stack.direct_io, "rounds", (json_int_t)run->rounds,             //
        "machine", machine_describe(), "layers", layers);
    if (!object)
        return error_no_memory(err);
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    (void)putchar('\n');
    json_decref(object);
    return 0;
}

static int set_up_and_measure(struct run *run, struct error *err)
{
    char folder[] = "/dev/shm/fsbench-XXXXXX";
    char files[sizeof folder + 8];

    daemon_prepare();
    interrupt_watch();
    if (!mkdtemp(folder))
        return error_sys(err, -errno, "cannot make a folder in /dev/shm");
    (void)snprintf(files, sizeof files, "%s/files", folder);
    run->stack.folder = folder;
    run->stack.tree = &run->tree;
    int rc = write_files(run, files, err);
    if (rc == 0)
        rc = snapshot_take(&run->tree, files, err);
    if (rc == 0)
        rc = stack_start(&run->stack, err);
    if (rc == 0)
        rc = warm_up(run, err);
    if (rc == 0)
        rc = measure(run, err);
    if (rc == 0)
        rc = (run->json ? print_json : print_table)(run, err);
    stack_stop(&run->stack);
    snapshot_free(&run->tree);
    remove_tree(folder);
    run->stack.folder = NULL;
    return rc;
}

static void apply_shape(struct run *run)
{
    const struct shape *shape = &shapes[run->workload_kind];

    run->files = run->files ? run->files : shape->files;
    run->file_bytes = run->file_bytes ? run->file_bytes : shape->file_bytes;
    run->workload = (struct workload){&run->tree, shape->order,
                                      run->threads ? (unsigned)run->threads : shape->threads,
                                      shape->read_bytes, RANDOM_READS};
}

static int run_layers(const struct command *command, char *const *args)
{
    static struct run run; /* its histograms are large */
    const struct option_group groups[] = {{"Options", options, &run}, {0}};
    struct strings operands = {0};
    struct error err;

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    apply_shape(&run);
    if (status == COMMAND_CONTINUE && operands.count > 0)
        status = misused("layers makes its own files, and takes only options");
    if (status == COMMAND_CONTINUE && choose_layers(&run, &err) < 0)
        status = misused("%s", err.text);
    if (status == COMMAND_CONTINUE)
        status = set_up_and_measure(&run, &err) < 0 ? fail(&err) : EXIT_DONE;
    strings_free(&operands);
    strings_free(&run.only);
    return status;
}

const struct command layers_command = {
    .name = "layers",
    .usage = "  fsbench layers\n",
    .summary =
        "Runs one warm workload through tmpfs, a FUSE filesystem that does nothing (the floor), a\n"
        "pass-through, warmfs's client without FUSE, and a mount on each transport.",
    .run = run_layers,
};
