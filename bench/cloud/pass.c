#include "bench/cloud/pass.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "bench/files/pages.h"
#include "bench/interrupt.h"
#include "bench/run/meter.h"
#include "bench/team.h"

#define READ_BYTES MIB
#define DROPPING_THREADS 32

struct reader_state {
    struct meter *meter;
    unsigned lane;
    XXH3_state_t *hash;
    void *buffer;
};

struct running {
    const struct pass *pass;
    struct reader_state *readers;
};

static const struct cloud_file *file_of(const struct pass *pass, size_t item)
{
    return &pass->cloud->files[pass->share.first + item];
}

static void take_bytes(void *arg, const void *bytes, size_t size)
{
    struct reader_state *reader = arg;

    XXH3_64bits_update(reader->hash, bytes, size);
    meter_add_bytes(reader->meter, reader->lane, size);
}

static int read_mounted(const struct pass *pass, const struct cloud_file *file,
                        struct reader_state *reader, struct error *err)
{
    char path[CLOUD_PATH_BYTES];
    int rc = 0;

    cloud_locate(pass->cloud, file, pass->mount->point, path);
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

/* A reader gets only an errno. */
static void add_cause(const struct own_mount *mount, struct error *err)
{
    char cause[sizeof err->text];

    own_mount_last_error(mount, cause, sizeof cause);
    if (*cause)
        error_wrap(err, "%s; the reader saw", cause);
}

static bool read_file(void *arg, unsigned lane, size_t item)
{
    const struct running *running = arg;
    const struct pass *pass = running->pass;
    const struct cloud_file *file = file_of(pass, item);
    struct reader_state *reader = &running->readers[lane];
    int64_t start_ns = clock_now_ns();
    struct error err;

    XXH3_64bits_reset(reader->hash);
    int rc = pass->mount ? read_mounted(pass, file, reader, &err)
                         : cloud_read(pass->cloud, file, take_bytes, reader, &err);
    if (rc == 0) {
        meter_add_operation(reader->meter, lane, clock_now_ns() - start_ns);
        meter_add_file(reader->meter, lane);
    } else if (!interrupt_pending()) {
        if (pass->mount)
            add_cause(pass->mount, &err);
        meter_fail(reader->meter, &err, false);
    }
    if (rc == 0 && !agrees(&pass->fingerprints[item], XXH3_64bits_digest(reader->hash))) {
        error_set(&err, -EIO, "the bytes of %s differ from those of an earlier phase", file->path);
        meter_fail(reader->meter, &err, true);
    }
    return meter_goes_on(reader->meter);
}

static int run_readers(struct running *running, json_t **phase, struct error *err)
{
    const struct pass *pass = running->pass;
    const struct team team = {pass->threads, pass->share.count, read_file, .arg = running};
    const struct meter_config config = {pass->name, "file", "mb_per_s", pass->threads,
                                        .total_bytes = pass->share.bytes};
    struct meter *meter;

    if (meter_start(pass->trial, &config, &meter, err) < 0)
        return err->code;
    for (unsigned i = 0; i < pass->threads; i++)
        running->readers[i].meter = meter;
    int rc = team_run(&team, err);
    *phase = meter_end(meter);
    if (rc < 0)
        json_decref(*phase);
    return rc < 0 || *phase ? rc : error_no_memory(err);
}

int pass_run(const struct pass *pass, json_t **phase, struct error *err)
{
    struct running running = {pass, calloc(pass->threads, sizeof *running.readers)};
    bool ready = running.readers;

    for (unsigned i = 0; ready && i < pass->threads; i++) {
        running.readers[i] = (struct reader_state){NULL, i, XXH3_createState(), malloc(READ_BYTES)};
        ready = running.readers[i].hash && running.readers[i].buffer;
    }
    int rc = ready ? run_readers(&running, phase, err) : error_no_memory(err);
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
    const struct pass *pass = arg;
    const struct cloud_file *file = file_of(pass, item);
    char path[CLOUD_PATH_BYTES];

    if (pass->mount)
        cloud_locate(pass->cloud, file, pass->mount->point, path);
    else if (pass->cloud->sources->items[file->source].kind == SOURCE_LOCAL)
        (void)snprintf(path, sizeof path, "/%s", file->path);
    else
        return true;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno != EIO;
    if (pass->mount)
        pages_drop_surely(fd, file->length);
    else
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
    return true;
}

static void show_dropping(void *arg, size_t items_taken)
{
    const struct pass *pass = arg;

    trial_show(pass->trial, "preparing", (double)items_taken / (double)pass->share.count, "");
}

int pass_drop_page_cache(const struct pass *pass, struct error *err)
{
    const struct team team = {DROPPING_THREADS, pass->share.count, drop_file, show_dropping,
                              (void *)pass};

    int rc = team_run(&team, err);
    trial_show(pass->trial, NULL, 0, "");
    return rc < 0 ? rc : interrupt_check(err);
}
