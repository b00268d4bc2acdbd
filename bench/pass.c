#include "bench/pass.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/thread.h"
#include "bench/interrupt.h"
#include "bench/team.h"
#include "cli/progress.h"

#define READ_BYTES MIB
#define DROPPING_THREADS 32
#define FULL_PATH_BYTES (PATH_MAX + NAME_LENGTH_MAX + PATH_LENGTH_MAX + 3)

/* A store that is down would otherwise cost its whole deadline for every file. */
#define ERRORS_BEFORE_GIVING_UP 32

struct reader_state {
    XXH3_state_t *hash;
    void *buffer;
    _Atomic uint64_t bytes;
    struct histogram file_ns;
};

struct running {
    const struct pass *pass;
    struct reader_state *readers;
    struct progress progress;
    pthread_mutex_t lock; /* over the result's errors */
    struct pass_result *result;
};

struct dropping {
    const struct cloud *cloud;
    const char *mount_point;
    struct progress progress;
};

static void locate(char out[FULL_PATH_BYTES], const struct cloud *cloud, const char *mount_point,
                   const struct cloud_file *file)
{
    const struct source *source = &cloud->sources->items[file->source];

    (void)snprintf(out, FULL_PATH_BYTES, "%s/%s/%s", mount_point, source->name ? source->name : "",
                   path_below(source->prefix, file->path));
}

static void take_bytes(void *arg, const void *bytes, size_t size)
{
    struct reader_state *reader = arg;

    XXH3_64bits_update(reader->hash, bytes, size);
    atomic_fetch_add_explicit(&reader->bytes, size, memory_order_relaxed);
}

static int read_mounted(const struct pass *pass, const struct cloud_file *file,
                        struct reader_state *reader, struct error *err)
{
    char path[FULL_PATH_BYTES];
    int rc = 0;

    locate(path, pass->cloud, pass->mount_point, file);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, -errno, "cannot open %s in the mount", file->path);
    for (uint64_t left = file->length; rc == 0 && left > 0;) {
        ssize_t size = read(fd, reader->buffer, MIN(left, READ_BYTES));
        if (size < 0) {
            rc = error_sys(err, -errno, "cannot read %s in the mount", file->path);
        } else if (size == 0) {
            rc = error_set(err, -EIO, "%s is shorter in the mount than listed", file->path);
        } else {
            take_bytes(reader, reader->buffer, (size_t)size);
            left -= (uint64_t)size;
            rc = interrupt_check(err);
        }
    }
    close(fd);
    return rc;
}

static bool agrees(struct fingerprint *fingerprint, uint64_t hash)
{
    if (!fingerprint->known)
        *fingerprint = (struct fingerprint){hash, true};
    return fingerprint->hash == hash;
}

/* False if there have been too many. */
static bool count_error(struct running *running, const struct error *err, bool is_mismatch)
{
    struct pass_result *result = running->result;

    pthread_mutex_lock(&running->lock);
    if (result->errors++ == 0)
        result->first_error = *err;
    result->mismatches += is_mismatch;
    bool goes_on = result->errors < ERRORS_BEFORE_GIVING_UP;
    pthread_mutex_unlock(&running->lock);
    return goes_on;
}

static bool read_file(void *arg, unsigned thread, size_t item)
{
    struct running *running = arg;
    const struct pass *pass = running->pass;
    const struct cloud_file *file = &pass->cloud->files[item];
    struct reader_state *reader = &running->readers[thread];
    int64_t start_ns = clock_now_ns();
    struct error err;

    XXH3_64bits_reset(reader->hash);
    int rc = pass->mount_point ? read_mounted(pass, file, reader, &err)
                               : cloud_read(pass->cloud, file, take_bytes, reader, &err);
    if (rc < 0)
        return !interrupt_pending() && count_error(running, &err, false);
    histogram_add(&reader->file_ns, clock_now_ns() - start_ns);
    if (agrees(&pass->fingerprints[item], XXH3_64bits_digest(reader->hash)))
        return true;
    error_set(&err, -EIO, "the bytes of %s differ from those of an earlier phase", file->path);
    return count_error(running, &err, true);
}

static uint64_t bytes_so_far(const struct running *running)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < running->pass->threads; i++)
        bytes += running->readers[i].bytes;
    return bytes;
}

static void show_reading(void *arg, size_t items_taken)
{
    struct running *running = arg;

    progress_show(&running->progress, bytes_so_far(running));
}

static int run_readers(struct running *running, struct error *err)
{
    const struct pass *pass = running->pass;
    const struct team team = {pass->threads, pass->cloud->file_count, read_file, show_reading,
                              running};
    struct pass_result *result = running->result;

    running->progress = progress_start(pass->label, PROGRESS_BYTES, pass->cloud->bytes);
    int64_t start_ns = clock_now_ns();
    int rc = team_run(&team, err);
    result->seconds = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    progress_end(&running->progress);

    for (unsigned i = 0; i < pass->threads; i++)
        histogram_merge(&result->file_ns, &running->readers[i].file_ns);
    result->files = result->file_ns.count;
    result->bytes = bytes_so_far(running);
    return rc;
}

int pass_run(const struct pass *pass, struct pass_result *out, struct error *err)
{
    struct running running = {.pass = pass,
                              .readers = calloc(pass->threads, sizeof *running.readers),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .result = out};
    bool ready = running.readers;

    *out = (struct pass_result){0};
    for (unsigned i = 0; ready && i < pass->threads; i++) {
        running.readers[i].hash = XXH3_createState();
        running.readers[i].buffer = malloc(READ_BYTES);
        ready = running.readers[i].hash && running.readers[i].buffer;
    }
    int rc = ready ? run_readers(&running, err) : error_no_memory(err);
    for (unsigned i = 0; running.readers && i < pass->threads; i++) {
        XXH3_freeState(running.readers[i].hash);
        free(running.readers[i].buffer);
    }
    free(running.readers);
    return rc;
}

/* A failure shows in the pass that follows: as an error, or in the counters. */
static bool drop_file(void *arg, unsigned thread, size_t item)
{
    const struct dropping *dropping = arg;
    const struct cloud_file *file = &dropping->cloud->files[item];
    char path[FULL_PATH_BYTES];

    if (dropping->mount_point)
        locate(path, dropping->cloud, dropping->mount_point, file);
    else if (dropping->cloud->sources->items[file->source].kind == SOURCE_LOCAL)
        (void)snprintf(path, sizeof path, "/%s", file->path);
    else
        return true;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno != EIO;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
    return true;
}

static void show_dropping(void *arg, size_t items_taken)
{
    progress_show(&((struct dropping *)arg)->progress, items_taken);
}

int pass_drop_page_cache(const struct cloud *cloud, const char *mount_point, struct error *err)
{
    struct dropping dropping = {cloud, mount_point,
                                progress_start("preparing", PROGRESS_FILES, cloud->file_count)};
    const struct team team = {DROPPING_THREADS, cloud->file_count, drop_file, show_dropping,
                              &dropping};

    int rc = team_run(&team, err);
    progress_end(&dropping.progress);
    return rc;
}

int pass_write_list(const struct cloud *cloud, const char *mount_point, bool whole_only,
                    const char *list, struct error *err)
{
    FILE *out = fopen(list, "we");
    char path[FULL_PATH_BYTES];

    if (!out)
        return error_sys(err, -errno, "%s", list);
    for (const struct cloud_file *file = cloud->files; file < cloud->files + cloud->file_count;
         file++) {
        locate(path, cloud, mount_point, file);
        if (!strpbrk(path, "\r\n") && (!whole_only || file->length == file->size))
            (void)fprintf(out, "%s\n", path);
    }
    return fclose(out) == 0 ? 0 : error_sys(err, -errno, "%s", list);
}
