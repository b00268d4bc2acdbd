#include "bench/layers/workload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/thread.h"
#include "bench/files/pages.h"
#include "bench/interrupt.h"
#include "bench/team.h"

/* A whole file, or one read of it. */
struct operation {
    size_t node;
    uint64_t offset;
};

struct worker_state {
    uint8_t *buffer;
    size_t open_node; /* random reads keep their file open; 0 if there is none */
    int64_t open_file;
    struct workload_result result;
};

struct running {
    const struct workload *workload;
    struct medium *medium;
    struct operation *operations;
    size_t count;
    struct worker_state *workers;
    pthread_mutex_t lock;
    struct error *err;
};

static int64_t folder_open(struct medium *medium, size_t node)
{
    const struct folder_medium *folder = CONTAINER_OF(medium, struct folder_medium, medium);
    int fd = openat(folder->folder, folder->tree->nodes[node].path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static ssize_t folder_read(struct medium *medium, int64_t file, void *buffer, size_t size,
                           uint64_t offset)
{
    ssize_t got = pread((int)file, buffer, size, (off_t)offset);

    return got < 0 ? -errno : got;
}

static void folder_close(struct medium *medium, int64_t file)
{
    close((int)file);
}

int folder_medium_open(struct folder_medium *out, const struct snapshot *tree, const char *folder,
                       struct error *err)
{
    *out = (struct folder_medium){{folder_open, folder_read, folder_close, true},
                                  tree,
                                  open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    return out->folder < 0 ? error_sys(err, -errno, "%s", folder) : 0;
}

void folder_medium_close(struct folder_medium *medium)
{
    if (medium->folder > 0)
        close(medium->folder);
    medium->folder = -1;
}

static void shuffle(struct operation *operations, size_t count)
{
    for (size_t i = count; i > 1; i--) {
        size_t other = XXH3_64bits(&i, sizeof i) % i;
        struct operation kept = operations[i - 1];
        operations[i - 1] = operations[other];
        operations[other] = kept;
    }
}

/* Random reads are spread evenly over all the bytes, and then shuffled. */
static int plan_operations(struct running *running)
{
    const struct workload *workload = running->workload;
    const struct snapshot *tree = workload->tree;
    bool is_random = workload->order == ORDER_RANDOM;
    uint64_t spacing =
        round_up(tree->bytes / MAX(workload->random_reads, 1U) + 1, workload->read_bytes);
    uint64_t offset = 0;

    running->operations = calloc((is_random ? workload->random_reads : 0) + tree->files + 1,
                                 sizeof(struct operation));
    if (!running->operations)
        return error_no_memory(running->err);
    for (size_t node = 0; node < tree->count; node++) {
        if (!S_ISREG(tree->nodes[node].mode))
            continue;
        if (!is_random) {
            running->operations[running->count++] = (struct operation){node};
            continue;
        }
        for (; offset < tree->nodes[node].size; offset += spacing)
            running->operations[running->count++] =
                (struct operation){node, round_down(offset, workload->read_bytes)};
        offset -= tree->nodes[node].size;
    }
    if (is_random || workload->order == ORDER_SHUFFLED)
        shuffle(running->operations, running->count);
    return 0;
}

static void take_bytes(const struct running *running, struct worker_state *worker,
                       const void *bytes, size_t size, uint64_t place)
{
    worker->result.bytes += size;
    if (running->workload->hashes)
        worker->result.checksum += XXH3_64bits_withSeed(bytes, size, place);
}

static int read_stretch(const struct running *running, struct worker_state *worker,
                        struct operation at, uint64_t end)
{
    while (at.offset < end && !interrupt_pending()) {
        size_t size = MIN(end - at.offset, running->workload->read_bytes);
        ssize_t got = running->medium->read(running->medium, worker->open_file, worker->buffer,
                                            size, at.offset);
        if (got != (ssize_t)size)
            return got < 0 ? (int)got : -ENODATA;
        take_bytes(running, worker, worker->buffer, size, at.node << 40 ^ at.offset);
        at.offset += size;
    }
    return 0;
}

static void close_file(const struct running *running, struct worker_state *worker)
{
    if (worker->open_node != 0)
        running->medium->close(running->medium, worker->open_file);
    worker->open_node = 0;
}

static int perform(const struct running *running, struct worker_state *worker, struct operation at)
{
    const struct workload *workload = running->workload;
    uint64_t size = workload->tree->nodes[at.node].size;

    if (worker->open_node != at.node) {
        close_file(running, worker);
        worker->open_file = running->medium->open(running->medium, at.node);
        if (worker->open_file < 0)
            return (int)worker->open_file;
        worker->open_node = at.node;
    }
    if (workload->order == ORDER_RANDOM)
        return read_stretch(running, worker, at, MIN(size, at.offset + workload->read_bytes));
    int rc = read_stretch(running, worker, at, size);
    close_file(running, worker);
    return rc;
}

static bool work(void *arg, unsigned thread, size_t item)
{
    struct running *running = arg;
    struct worker_state *worker = &running->workers[thread];
    struct operation at = running->operations[item];
    int64_t start_ns = clock_now_ns();

    int rc = perform(running, worker, at);
    histogram_add(&worker->result.operation_ns, clock_now_ns() - start_ns);
    if (rc < 0) {
        pthread_mutex_lock(&running->lock);
        error_sys(running->err, rc, "cannot read %s", running->workload->tree->nodes[at.node].path);
        pthread_mutex_unlock(&running->lock);
    }
    return rc == 0;
}

static int run_team(struct running *running, struct workload_result *out)
{
    const struct workload *workload = running->workload;
    const struct team team = {workload->threads, running->count, work, NULL, running};
    struct error fault;

    for (unsigned i = 0; i < workload->threads; i++) {
        running->workers[i].buffer =
            aligned_alloc(64 * KIB, round_up(workload->read_bytes, 64 * KIB));
        if (!running->workers[i].buffer)
            return error_no_memory(running->err);
    }
    int64_t start_ns = clock_now_ns();
    if (team_run(&team, &fault) < 0)
        *running->err = fault;
    out->seconds = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    return running->err->code < 0 ? running->err->code : interrupt_check(running->err);
}

int workload_run(const struct workload *workload, struct medium *medium,
                 struct workload_result *out, struct error *err)
{
    struct running running = {.workload = workload,
                              .medium = medium,
                              .workers = calloc(workload->threads, sizeof *running.workers),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .err = err};

    *out = (struct workload_result){0};
    err->code = 0;
    int rc = running.workers ? plan_operations(&running) : error_no_memory(err);
    if (rc == 0)
        rc = run_team(&running, out);
    for (unsigned i = 0; running.workers && i < workload->threads; i++) {
        struct worker_state *worker = &running.workers[i];
        close_file(&running, worker);
        out->bytes += worker->result.bytes;
        out->checksum += worker->result.checksum;
        histogram_merge(&out->operation_ns, &worker->result.operation_ns);
        free(worker->buffer);
    }
    out->operations = out->operation_ns.count;
    free(running.workers);
    free(running.operations);
    return rc;
}

int workload_cached_bytes(const struct snapshot *tree, struct medium *medium, uint64_t *out,
                          struct error *err)
{
    *out = 0;
    for (size_t node = 0; medium->has_descriptors && node < tree->count; node++) {
        if (!S_ISREG(tree->nodes[node].mode))
            continue;
        int64_t fd = medium->open(medium, node);
        int64_t bytes = fd < 0 ? fd : pages_resident((int)fd, 0, tree->nodes[node].size);
        if (fd >= 0)
            medium->close(medium, fd);
        if (bytes < 0)
            return error_sys(err, (int)bytes, "cannot count the pages of %s",
                             tree->nodes[node].path);
        *out += (uint64_t)bytes;
    }
    return 0;
}

int workload_drop_page_cache(const struct snapshot *tree, struct medium *medium, struct error *err)
{
    for (size_t node = 0; medium->has_descriptors && node < tree->count; node++) {
        if (!S_ISREG(tree->nodes[node].mode))
            continue;
        int64_t fd = medium->open(medium, node);
        if (fd < 0)
            return error_sys(err, (int)fd, "cannot open %s", tree->nodes[node].path);
        posix_fadvise((int)fd, 0, 0, POSIX_FADV_DONTNEED);
        medium->close(medium, fd);
    }
    return 0;
}
