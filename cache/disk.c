/*
 * Starts and stops the tier, and watches its deadlines. No system call on a hung disk can be taken
 * back, so the watchdog completes the caller's request and leaves the thread where it is. The
 * volume takes no more until that thread returns. If it never does, the tier is never freed.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"
#include "base/units.h"
#include "cache/disk_state.h"

#define DEADLINE_MS 10000
#define REST_MS 30000
#define WATCH_MS 50
#define STOP_POLL_MS 1
#define QUIET_MS 60000 /* after a warning, of its kind */

#define BYTES_PER_REMEMBERED_MISS (256 * KIB)
#define REMEMBERED_MISSES_MIN ((uint64_t)1 << 14)
#define REMEMBERED_MISSES_MAX ((uint64_t)1 << 20)

void volume_report(struct volume *volume, enum trouble trouble, const char *format, ...)
{
    int64_t now_ms = clock_now_ms();
    char text[ERROR_TEXT_MAX];
    va_list args;

    disk_lock(volume->disk);
    volume->disk->counted.errors++;
    bool is_due = now_ms >= volume->quiet_until_ms[trouble];
    if (is_due)
        volume->quiet_until_ms[trouble] = now_ms + QUIET_MS;
    disk_unlock(volume->disk);
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    failures_note(
        &(struct failure){.op = "disk", .path = volume->files.folder, .code = -EIO, .cause = text});
    if (is_due)
        log_warn("disk cache %s: %s", volume->files.folder, text);
}

static bool is_met(const struct disk *disk, const struct disk_barrier *barrier)
{
    for (size_t i = 0; i < disk->volume_count; i++) {
        const struct disk_writer *writer = &disk->volumes[i].writer;

        if (writer->is_running && !writer->is_hung && !writer->has_ended &&
            writer->settled < barrier->number)
            return false;
    }
    return true;
}

void disk_pass_barriers(struct disk *disk)
{
    disk_lock(disk);
    for (struct disk_barrier *first;
         (first = STAILQ_FIRST(&disk->barriers)) && (disk->has_stopped || is_met(disk, first));) {
        STAILQ_REMOVE_HEAD(&disk->barriers, link);
        disk_unlock(disk);
        first->done(first);
        disk_lock(disk);
    }
    disk_unlock(disk);
}

void disk_settle(struct disk *disk, struct disk_barrier *barrier)
{
    disk_lock(disk);
    barrier->number = ++disk->last_barrier;
    STAILQ_INSERT_TAIL(&disk->barriers, barrier, link);
    for (size_t i = 0; i < disk->volume_count; i++)
        pthread_cond_signal(&disk->volumes[i].writer.has_work);
    disk_alert_watchdog(disk);
    disk_unlock(disk);
    disk_pass_barriers(disk);
}

void disk_alert_watchdog(struct disk *disk)
{
    if (!disk->is_watching)
        pthread_cond_signal(&disk->has_work);
    disk->is_watching = true;
}

/* Whether anything is under way that has not been given up. */
static bool is_busy(const struct disk *disk)
{
    for (size_t i = 0; i < disk->volume_count; i++) {
        const struct volume *volume = &disk->volumes[i];
        const struct disk_writer *writer = &volume->writer;
        bool is_writing = writer->waiting_ms != 0 ||
                          (disk->is_stopping && writer->is_running && !writer->has_ended);

        if (volume->busy_readers > volume->hung_readers || !STAILQ_EMPTY(&volume->reads) ||
            writer->queued_bytes > 0 || (is_writing && !writer->is_hung))
            return true;
    }
    return !STAILQ_EMPTY(&disk->barriers);
}

static void watch_volume(struct volume *volume)
{
    struct disk *disk = volume->disk;
    struct disk_reads reads = STAILQ_HEAD_INITIALIZER(reads);
    struct disk_writes writes = STAILQ_HEAD_INITIALIZER(writes);

    disk_lock(disk);
    bool reader_has_hung = volume_watch_reads(volume, clock_now_ms(), &reads);
    bool writer_has_hung = volume_watch_writes(volume, clock_now_ms(), &writes);
    disk_unlock(disk);

    if (reader_has_hung || writer_has_hung)
        volume_report(volume, TROUBLE_HANG, "a %s has had no answer for %.3g s; %s until it has",
                      reader_has_hung ? "read" : "write", (double)disk->config.deadline_ms / 1000,
                      reader_has_hung ? "the disk is passed over" : "nothing is added");
    for (struct disk_read *read; (read = STAILQ_FIRST(&reads));) {
        STAILQ_REMOVE_HEAD(&reads, link);
        read->done(read, false);
    }
    disk_complete_writes(&writes);
}

static void *watch(void *arg)
{
    struct disk *disk = arg;

    disk_lock(disk);
    while (!disk->has_stopped) {
        if (!disk->is_watching) {
            pthread_cond_wait(&disk->has_work, &disk->lock);
            continue;
        }
        disk_unlock(disk);
        clock_sleep_ms(WATCH_MS);
        for (size_t i = 0; i < disk->volume_count; i++)
            watch_volume(&disk->volumes[i]);
        disk_pass_barriers(disk);
        disk_lock(disk);
        disk->is_watching = is_busy(disk);
    }
    disk_unlock(disk);
    return NULL;
}

/* A folder that is full or failing is no reason to refuse reads. One that cannot work at all is. */
static bool is_full_or_failing(int code)
{
    return code == -ENOSPC || code == -EDQUOT || code == -EIO || code == -EUCLEAN ||
           code == -EBADMSG || code == -ENOTCONN || code == -ESTALE;
}

static int leave_out(struct volume *volume, struct error *err)
{
    disk_files_close(&volume->files);
    volume->files.segment_count = 0;
    if (!is_full_or_failing(err->code))
        return error_wrap(err, "--disk-cache %s", volume->files.folder);
    volume_report(volume, TROUBLE_WRITE, "%s; it is left out", err->text);
    return 0;
}

static int check_folders(const struct disk_config *config, dev_t devices[], struct error *err)
{
    ino_t inodes[DISK_FOLDERS_MAX] = {0};
    struct stat status;

    if (config->folder_count > DISK_FOLDERS_MAX)
        return error_set(err, -EINVAL, "give --disk-cache at most %d times", DISK_FOLDERS_MAX);
    if (config->bytes > 0 && config->bytes < config->folder_count * DISK_FOLDER_BYTES_MIN)
        return error_set(err, -EINVAL, "--disk-cache-size must be at least %s for each folder",
                         units_size(DISK_FOLDER_BYTES_MIN).text);
    for (size_t i = 0; i < config->folder_count; i++) {
        if (stat(config->folders[i], &status) < 0) {
            if (is_full_or_failing(-errno))
                continue; /* it fails again when it is claimed */
            return error_sys(err, -errno, "--disk-cache %s", config->folders[i]);
        }
        devices[i] = status.st_dev;
        inodes[i] = status.st_ino;
        for (size_t j = 0; j < i; j++) {
            if (devices[j] == devices[i] && inodes[j] == inodes[i])
                return error_set(err, -EINVAL, "--disk-cache %s is given twice",
                                 config->folders[i]);
        }
    }
    return 0;
}

/* A folder's part of what the tier holds on its filesystem, and of `free_bytes`. */
static uint64_t share_of(const struct disk *disk, const dev_t devices[], size_t number,
                         uint64_t free_bytes)
{
    uint64_t own_bytes = 0;
    uint64_t sharers = 1;

    for (size_t i = 0; i < disk->volume_count; i++) {
        if (devices[i] == devices[number] && disk->volumes[i].files.dir >= 0) {
            own_bytes += disk_files_taken(&disk->volumes[i].files);
            sharers += i != number;
        }
    }
    return (own_bytes + free_bytes) / sharers;
}

static uint64_t size_for(const struct disk *disk, const dev_t devices[], size_t number)
{
    if (disk->config.bytes > 0)
        return disk->config.bytes / disk->volume_count;

    uint64_t bytes = share_of(disk, devices, number, disk_files_free(&disk->volumes[number].files));
    return MAX(bytes / 100 * disk->config.percent, DISK_FOLDER_BYTES_MIN);
}

/* Loads and pins are promised only the room that the filesystem has. */
static void estimate_reach(struct volume *volume, const dev_t devices[])
{
    const struct disk_files *files = &volume->files;
    uint64_t segments = share_of(volume->disk, devices, volume->number, disk_files_growth(files)) /
                        files->segment_bytes;

    volume->reach = (uint32_t)MIN(segments, files->segment_count);
    if (volume->reach < files->segment_count && volume->disk->config.bytes > 0)
        log_warn("disk cache %s: its filesystem has room for only %s of its %s", files->folder,
                 units_size(segments * files->segment_bytes).text,
                 units_size((uint64_t)files->segment_count * files->segment_bytes).text);
}

static int open_volumes(struct disk *disk, const struct disk_config *config, const dev_t devices[],
                        struct error *err)
{
    for (size_t i = 0; i < disk->volume_count; i++) {
        if (disk_files_claim(&disk->volumes[i].files, config->folders[i], err) < 0 &&
            leave_out(&disk->volumes[i], err) < 0)
            return err->code;
    }
    for (size_t i = 0; i < disk->volume_count; i++) {
        struct volume *volume = &disk->volumes[i];
        struct disk_files *files = &volume->files;

        if (files->dir >= 0 && disk_files_open(files, size_for(disk, devices, i), err) < 0 &&
            leave_out(volume, err) < 0)
            return err->code;
        if (files->segment_count > 0)
            estimate_reach(volume, devices);
        volume->segments = calloc(files->segment_count + 1, sizeof *volume->segments);
        if (!volume->segments)
            return error_no_memory(err);
        disk->total_bytes += (uint64_t)files->segment_count * files->segment_bytes;
    }
    return 0;
}

static int start_volume(struct volume *volume, struct error *err)
{
    const struct disk_files *files = &volume->files;

    if (files->segment_count == 0)
        return 0;
    log_info("disk cache %s: %s of %s in use", files->folder, units_size(volume->live_bytes).text,
             units_size((uint64_t)files->segment_count * files->segment_bytes).text);
    if (region_create(&volume->buffers, "warmfs-disk", DISK_BUFFER_BYTES, false, err) < 0 ||
        crew_start("warmfs-recall", DISK_READERS, &volume->crew, err) < 0)
        return err->code;
    volume_prepare_readers(volume);
    return 0;
}

static int start_threads(struct disk *disk, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < disk->volume_count; i++)
        rc = start_volume(&disk->volumes[i], err);
    if (rc == 0)
        rc = thread_start(&disk->watchdog, "warmfs-watchdog", watch, disk, err);
    disk->has_watchdog = rc == 0;
    for (size_t i = 0; rc == 0 && i < disk->volume_count; i++) {
        if (disk->volumes[i].crew)
            rc = volume_start_writer(&disk->volumes[i], err);
    }
    return rc;
}

static struct disk *create(const struct disk_config *config)
{
    struct disk *disk = calloc(1, sizeof *disk + config->folder_count * sizeof disk->volumes[0]);

    if (!disk)
        return NULL;
    disk->config = *config;
    disk->config.folders = NULL;
    disk->config.index_dir = NULL;
    disk->config.deadline_ms = config->deadline_ms > 0 ? config->deadline_ms : DEADLINE_MS;
    disk->config.rest_ms = config->rest_ms > 0 ? config->rest_ms : REST_MS;
    disk->config.clock_ms = config->clock_ms ? config->clock_ms : clock_now_ms;
    pthread_mutex_init(&disk->publishing, NULL);
    pthread_mutex_init(&disk->lock, NULL);
    pthread_cond_init(&disk->has_work, NULL);
    STAILQ_INIT(&disk->barriers);
    disk->volume_count = config->folder_count;
    for (uint32_t i = 0; i < disk->volume_count; i++) {
        struct volume *volume = &disk->volumes[i];

        volume->disk = disk;
        volume->number = i;
        volume->files.dir = volume->files.label = volume->files.contents = -1;
        volume->open = volume->first_dirty = DISK_NO_SEGMENT;
        STAILQ_INIT(&volume->reads);
        STAILQ_INIT(&volume->writer.urgent);
        STAILQ_INIT(&volume->writer.backlog);
        pthread_cond_init(&volume->writer.has_work, NULL);
    }
    return disk;
}

int disk_start(const struct disk_config *config, struct disk **out, struct error *err)
{
    dev_t devices[DISK_FOLDERS_MAX] = {0};

    if (check_folders(config, devices, err) < 0)
        return err->code;
    struct disk *disk = create(config);
    if (!disk)
        return error_no_memory(err);

    int rc = open_volumes(disk, config, devices, err);
    history_grow(&disk->misses, clamp(disk->total_bytes / BYTES_PER_REMEMBERED_MISS,
                                      REMEMBERED_MISSES_MIN, REMEMBERED_MISSES_MAX));
    if (rc == 0)
        rc =
            disk_index_create(config->index_dir, disk->total_bytes / DISK_GRAIN, &disk->index, err);
    if (rc == 0)
        rc = disk_load(disk, err);
    if (rc == 0)
        rc = start_threads(disk, err);
    if (rc < 0) {
        disk_stop(disk);
        disk_free(disk);
        return rc;
    }
    *out = disk;
    return 0;
}

/* Returns whether a thread hangs. */
static bool await_quiet(struct disk *disk)
{
    bool hangs = false;

    disk_lock(disk);
    disk->is_stopping = true;
    disk_alert_watchdog(disk);
    for (size_t i = 0; i < disk->volume_count; i++)
        pthread_cond_signal(&disk->volumes[i].writer.has_work);
    while (is_busy(disk)) {
        disk_unlock(disk);
        clock_sleep_ms(STOP_POLL_MS);
        disk_lock(disk);
    }
    for (size_t i = 0; i < disk->volume_count; i++)
        hangs |= disk->volumes[i].hung_readers > 0 || disk->volumes[i].writer.is_hung;
    disk->is_abandoned = hangs;
    disk->has_stopped = true;
    pthread_cond_signal(&disk->has_work);
    disk_unlock(disk);
    return hangs;
}

void disk_stop(struct disk *disk)
{
    if (!disk || disk->has_stopped)
        return;
    for (size_t i = 0; i < disk->volume_count; i++)
        disk_files_announce_stop(&disk->volumes[i].files);

    bool hangs = await_quiet(disk);
    if (disk->has_watchdog)
        pthread_join(disk->watchdog, NULL);
    for (size_t i = 0; i < disk->volume_count; i++) {
        struct volume *volume = &disk->volumes[i];

        if (volume->writer.is_running && hangs)
            pthread_detach(volume->writer.thread);
        else if (volume->writer.is_running)
            pthread_join(volume->writer.thread, NULL);
        if (!hangs)
            crew_stop(volume->crew);
    }
}

void disk_free(struct disk *disk)
{
    if (!disk || disk->is_abandoned)
        return;
    for (size_t i = 0; i < disk->volume_count; i++) {
        struct volume *volume = &disk->volumes[i];

        for (uint32_t number = 0; volume->segments && number < volume->files.segment_count;
             number++)
            free(volume->segments[number].states);
        free(volume->segments);
        region_destroy(&volume->buffers);
        disk_files_close(&volume->files);
    }
    disk_index_destroy(disk->index);
    history_free(&disk->misses);
    free(disk);
}
