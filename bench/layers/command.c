/*
 * fsbench layers: one warm workload through each layer. The layers take turns within each round,
 * and a ratio is the median of the rounds' own ratios, so that a machine's drift cancels out.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "bench/commands.h"
#include "bench/interrupt.h"
#include "bench/layers/report.h"
#include "bench/layers/stack.h"
#include "bench/origin/dataset.h"
#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "bench/run/score.h"
#include "bench/team.h"

#define RANDOM_READS 20000
#define FOLDER_PATTERN "/dev/shm/fsbench-XXXXXX"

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

struct run {
    struct job job;
    struct job_settings common;
    unsigned workload_kind;
    uint64_t threads;
    uint64_t files;
    uint64_t file_bytes;
    struct strings only;

    char folder[sizeof FOLDER_PATTERN];
    struct snapshot tree;
    struct workload workload;
    struct stack stack;
    struct workload_result result;
    struct score score;
    struct footprint footprints[LAYER_KINDS];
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
    {"repeat", OPTION_COUNT, FIELD(common.repeat), "N", "5", "rounds", .min = 1,
     .max = RESULT_REPEATS_MAX},
    {"layer", OPTION_LIST, FIELD(only), "NAME", NULL,
     "measure this one beside the floors; may repeat"},
    {"direct-io", OPTION_SWITCH, FIELD(stack.direct_io), NULL, NULL, "on every FUSE mount"},
    {"rdma", OPTION_TEXT, FIELD(stack.rdma_address), "ADDRESS", NULL,
     "add the RDMA layers, on this address of an RDMA port"},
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
                "shm, tcp, shim, library, rdma or client-rdma",
                run->only.items[i]);
        *wanted |= 1U << kind;
    }
    if (*wanted & 1U << LAYER_SHIM)
        *wanted |= 1U << LAYER_EMBEDDED;
    if (*wanted & (1U << LAYER_SHIM | 1U << LAYER_LIBRARY))
        *wanted |= 1U << LAYER_TMPFS; /* for their targets */
    if ((*wanted & rdma) && !run->stack.rdma_address)
        return error_set(err, -EINVAL, "the RDMA layers need --rdma ADDRESS");
    /* The files, two floors, three embedded workers, a separate one, and a page cache. */
    if ((double)run->files * (double)run->file_bytes * 8 > (double)memory_allowed_bytes())
        return error_set(err, -ENOMEM,
                         "eight copies of the files must fit in memory; lower --size or --files");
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
        if (stack_run(&run->stack, kind, &whole, &run->result, err) < 0 ||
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

static int check_route(enum layer_kind kind, uint64_t bytes, const struct mount_counters *spent,
                       struct error *err)
{
    if (spent->origin_bytes > 0 || (layer_is_warmfs_mount(kind) && spent->fuse_bytes < bytes))
        return error_set(
            err, -EIO,
            "layer %s was not warm: of %ju bytes, %ju came through FUSE and %ju from the origin",
            layer_names[kind], (uintmax_t)bytes, (uintmax_t)spent->fuse_bytes,
            (uintmax_t)spent->origin_bytes);
    /* The shim's table is lossy, so a part may go the other way. The result shows how much. */
    if (kind == LAYER_SHIM && spent->shim_bytes <= bytes / 2)
        return error_set(
            err, -EIO,
            "layer shim did not bypass FUSE: of %ju bytes, it copied %ju, and FUSE gave %ju",
            (uintmax_t)bytes, (uintmax_t)spent->shim_bytes, (uintmax_t)spent->fuse_bytes);
    return 0;
}

/*
 * The pages are dropped straight afterwards, so that each layer finds the same memory free, and
 * again beforehand, for any that a reply still held then.
 */
static int read_once(struct run *run, enum layer_kind kind, struct error *err)
{
    struct medium *medium = run->stack.layers[kind].medium;
    struct footprint *most = &run->footprints[kind];
    struct mount_counters before;
    struct mount_counters spent;
    uint64_t cached_bytes = 0;

    most->is_known = layer_is_warmfs_mount(kind) || kind == LAYER_SHIM;
    if (workload_drop_page_cache(&run->tree, medium, err) < 0 ||
        stack_counters(&run->stack, kind, &before, err) < 0 ||
        stack_run(&run->stack, kind, &run->workload, &run->result, err) < 0 ||
        stack_counters(&run->stack, kind, &spent, err) < 0 ||
        (most->is_known && workload_cached_bytes(&run->tree, medium, &cached_bytes, err) < 0) ||
        workload_drop_page_cache(&run->tree, medium, err) < 0)
        return error_wrap(err, "layer %s", layer_names[kind]);
    spent.origin_bytes -= before.origin_bytes;
    spent.fuse_bytes -= before.fuse_bytes;
    spent.shim_bytes -= before.shim_bytes;
    most->fuse_bytes = MAX(most->fuse_bytes, spent.fuse_bytes);
    most->page_cache_bytes = MAX(most->page_cache_bytes, cached_bytes);
    return check_route(kind, run->result.bytes, &spent, err);
}

static int measure_once(struct run *run, enum layer_kind kind, struct trial *trial,
                        struct error *err)
{
    const bool is_random = run->workload.order == ORDER_RANDOM;

    if (read_once(run, kind, err) < 0)
        return err->code;
    run->score = (struct score){
        run->result.bytes, run->result.operations, is_random ? 0 : run->result.operations,
        .seconds = run->result.seconds, .latency = run->result.operation_ns};
    trial_add_phase(
        trial,
        score_describe(&run->score, layer_names[kind], is_random ? "read" : "file",
                       run->workload.order == ORDER_SEQUENTIAL ? "mb_per_s" : "operations_per_s"));
    return 0;
}

static int set_up(struct run *run, struct trial *trial, struct error *err)
{
    char files[sizeof run->folder + 8];

    trial_show(trial, "preparing", -1, "");
    memcpy(run->folder, FOLDER_PATTERN, sizeof FOLDER_PATTERN);
    run->stack.folder = mkdtemp(run->folder);
    if (!run->stack.folder)
        return error_sys(err, -errno, "cannot make a folder in /dev/shm");
    (void)snprintf(files, sizeof files, "%s/files", run->folder);
    run->stack.tree = &run->tree;
    int rc = write_files(run, files, err);
    if (rc == 0)
        rc = snapshot_take(&run->tree, files, err);
    if (rc == 0)
        rc = stack_start(&run->stack, err);
    return rc < 0 ? rc : warm_up(run, err);
}

static void tear_down(struct run *run)
{
    if (!run->stack.folder)
        return;
    stack_stop(&run->stack);
    snapshot_free(&run->tree);
    remove_tree(run->folder);
    run->stack.folder = NULL;
}

/* The stack lasts for all the rounds. Each starts one layer later, so that none always follows the
 * same other. */
static int run_round(const struct job *job, struct trial *trial, struct error *err)
{
    struct run *run = CONTAINER_OF(job, struct run, job);
    int rc = trial->repeat == 0 ? set_up(run, trial, err) : 0;

    for (unsigned turn = 0; rc == 0 && turn < LAYER_KINDS; turn++) {
        enum layer_kind kind = (turn + trial->repeat) % LAYER_KINDS;
        double rounds_done = trial->repeat + (double)turn / LAYER_KINDS;

        if (!run->stack.layers[kind].medium)
            continue;
        trial_show(trial, "passes", rounds_done / (double)run->common.repeat, layer_names[kind]);
        rc = measure_once(run, kind, trial, err);
    }
    return rc;
}

static void conclude(const struct job *job, json_t *result)
{
    layers_conclude(job, CONTAINER_OF(job, struct run, job)->footprints, result);
}

static int conduct(struct run *run)
{
    run->job = (struct job){"layers",       &run->common, .run = run_round, .conclude = conclude,
                            layers_columns, layers_print};
    run->job.parameters =
        json_pack("{s:s, s:s, s:o, s:o, s:i, s:b}", "workload", workload_names[run->workload_kind],
                  "order", order_names[run->workload.order], "files", result_count(run->files),
                  "file_bytes", result_count(run->file_bytes), "threads",
                  (int)run->workload.threads, "direct_io", run->stack.direct_io);
    int status = job_conduct(&run->job);
    tear_down(run);
    json_decref(run->job.parameters);
    return status;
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
    const struct option_group groups[] = {
        {"Options", options, &run}, {NULL, job_output_options, &run.common}, {0}};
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
        status = conduct(&run);
    strings_free(&operands);
    strings_free(&run.only);
    return status;
}

const struct command layers_command = {
    .name = "layers",
    .purpose = "find what each layer costs",
    .usage = "  fsbench layers\n",
    .summary =
        "Runs one warm workload through tmpfs, a FUSE filesystem that does nothing (the floor), a\n"
        "pass-through, warmfs's client without FUSE, a mount on each transport, warmfs run's shim\n"
        "and libwarmfs.",
    .examples = "  fsbench layers\n"
                "  fsbench layers --workload small --repeat 3\n",
    .run = run_layers,
};
