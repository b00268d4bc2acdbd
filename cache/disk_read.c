/*
 * A reader takes a block through a buffer of its own, a part at a time, and copies it out as it
 * checks it. So a device never writes into the caller's memory, which need not be aligned, and a
 * read that hangs can be given up: the watchdog completes it, and the reader finds it gone.
 */
#include "base/clock.h"
#include "cache/disk_state.h"

#define FAILED_READS_MAX 8 /* in a row, before the volume rests */
#define MOVE_POLL_MS 1

enum outcome {
    OUTCOME_GOOD = 1,
    OUTCOME_TAKEN, /* by the watchdog */
    OUTCOME_GONE,  /* it was evicted or dropped meanwhile */
    /* Or a negative errno: -EBADMSG if the checksum differs. */
};

static void begin_wait(struct disk_reader *reader)
{
    struct disk *disk = reader->volume->disk;

    disk_lock(disk);
    reader->waiting_ms = clock_now_ms();
    disk_unlock(disk);
}

/* Whether the read is still this reader's. */
static bool end_wait(struct disk_reader *reader)
{
    struct disk *disk = reader->volume->disk;

    disk_lock(disk);
    reader->waiting_ms = 0;
    reader->volume->hung_readers -= reader->is_hung;
    reader->is_hung = false;
    bool is_ours = reader->read;
    disk_unlock(disk);
    return is_ours;
}

static int transfer(struct disk_reader *reader, const struct disk_row *row, uint8_t *out)
{
    const struct disk_entry *entry = &row->entry;
    struct disk_sum sum = disk_sum_start(&entry->id, entry->size);

    for (uint32_t done = 0; done < entry->size; done += DISK_READ_BYTES) {
        uint32_t part = MIN(entry->size - done, DISK_READ_BYTES);

        begin_wait(reader);
        int rc = disk_files_read(&reader->volume->files, row->place.segment, entry->offset + done,
                                 reader->buffer, disk_room_for(part));
        if (!end_wait(reader))
            return OUTCOME_TAKEN;
        if (rc < 0)
            return rc;
        disk_sum_add(&sum, reader->buffer, part, out + done);
    }
    return disk_sum_equal(&sum, &entry->sum) ? OUTCOME_GOOD : -EBADMSG;
}

/* Whether the read is still this reader's. */
static bool wait_out_move(struct disk_reader *reader, uint32_t number)
{
    struct disk *disk = reader->volume->disk;

    begin_wait(reader);
    disk_lock(disk);
    while (reader->volume->segments[number].is_moving && reader->read) {
        disk_unlock(disk);
        clock_sleep_ms(MOVE_POLL_MS);
        disk_lock(disk);
    }
    disk_unlock(disk);
    return end_wait(reader);
}

/* Reads the block from `row`, which follows it if it is moved meanwhile. */
static int fetch(struct disk_reader *reader, struct disk_row *row, uint8_t *out)
{
    for (;;) {
        int outcome = transfer(reader, row, out);
        struct disk_row now;

        if (outcome != -EBADMSG)
            return outcome;
        if (!wait_out_move(reader, row->place.segment))
            return OUTCOME_TAKEN;
        if (!disk_index_find(reader->volume->disk->index, &row->entry.id, &now) ||
            now.place.volume != row->place.volume || now.entry.size != row->entry.size)
            return OUTCOME_GONE;
        if (disk_place_equal(&now.place, &row->place) && now.entry.offset == row->entry.offset)
            return outcome;
        *row = now;
    }
}

/* One block that is read again and again must not hold a whole segment of idle ones. */
static void count_hit(struct volume *volume, const struct disk_row *row)
{
    struct segment *segment = &volume->segments[row->place.segment];

    volume->failed_reads = 0;
    volume->disk->counted.hits++;
    volume->disk->counted.read_bytes += row->entry.size;
    segment->hit_bytes += disk_room_for(row->entry.size);
    if (segment->hit_bytes >= segment->live_bytes / 2)
        volume_mark_used(volume, row->place.segment);
}

/* Returns whether the block was one that should have been readable. */
static bool count_failure(struct volume *volume, const struct disk_row *row, int code)
{
    const uint8_t *state = disk_state_at(volume->disk, &row->place);

    if (!state || !(*state & ENTRY_LIVE))
        return false;
    disk_set_state(volume->disk, &row->place, row->entry.size, *state & ENTRY_KEPT);
    if (code != -EBADMSG && code != -ENODATA && ++volume->failed_reads >= FAILED_READS_MAX)
        volume->reads_resume_ms = clock_now_ms() + volume->disk->config.rest_ms;
    return true;
}

static void report_failure(struct volume *volume, int code)
{
    struct error err;

    if (code == -EBADMSG || code == -ENODATA) {
        volume_report(volume, TROUBLE_DAMAGE, "a block %s, and is fetched again",
                      code == -EBADMSG ? "fails its checksum" : "lies past the end of its file");
        return;
    }
    error_sys(&err, code, "cannot read a block");
    volume_report(volume, TROUBLE_READ, "%s; it is fetched again", err.text);
}

static void serve(struct disk_reader *reader, struct disk_read *read)
{
    struct volume *volume = reader->volume;
    struct disk *disk = volume->disk;
    struct disk_row row;
    bool is_there = disk_index_find(disk->index, &read->id, &row) &&
                    row.place.volume == volume->number && row.entry.size == read->size;

    if (is_there && read->prepare)
        read->prepare(read);
    int outcome = is_there ? fetch(reader, &row, read->buffer) : OUTCOME_GONE;
    if (outcome == OUTCOME_TAKEN)
        return;
    disk_lock(disk);
    reader->read = NULL;
    if (outcome == OUTCOME_GOOD)
        count_hit(volume, &row);
    bool is_news = outcome < 0 && count_failure(volume, &row, outcome);
    disk_unlock(disk);
    if (is_news)
        report_failure(volume, outcome);
    read->done(read, outcome == OUTCOME_GOOD);
}

static void drain(struct task *task)
{
    struct disk_reader *reader = CONTAINER_OF(task, struct disk_reader, task);
    struct volume *volume = reader->volume;

    disk_lock(volume->disk);
    for (struct disk_read *read; (read = STAILQ_FIRST(&volume->reads));) {
        STAILQ_REMOVE_HEAD(&volume->reads, link);
        reader->read = read;
        disk_unlock(volume->disk);
        serve(reader, read);
        disk_lock(volume->disk);
    }
    SLIST_INSERT_HEAD(&volume->idle_readers, reader, link);
    volume->busy_readers--;
    disk_unlock(volume->disk);
}

void volume_prepare_readers(struct volume *volume)
{
    for (size_t i = DISK_READERS; i-- > 0;) {
        volume->readers[i] =
            (struct disk_reader){{drain}, volume, volume->buffers.base + i * DISK_READ_BYTES};
        SLIST_INSERT_HEAD(&volume->idle_readers, &volume->readers[i], link);
    }
}

bool disk_read(struct disk *disk, struct disk_read *read)
{
    struct disk_reader *reader = NULL;
    struct disk_row row;

    if (!disk_find_and_lock(disk, &read->id, &row))
        return false;
    struct volume *volume = &disk->volumes[row.place.volume];
    read->since_ms = clock_now_ms();

    bool is_there = !disk->is_stopping && disk_is_readable(disk, &row.place);
    if (is_there) {
        STAILQ_INSERT_TAIL(&volume->reads, read, link);
        disk_alert_watchdog(disk);
        reader = SLIST_FIRST(&volume->idle_readers);
    }
    if (reader) {
        SLIST_REMOVE_HEAD(&volume->idle_readers, link);
        volume->busy_readers++;
    }
    disk_unlock(disk);
    if (reader)
        crew_post(volume->crew, &reader->task);
    return is_there;
}

bool volume_watch_reads(struct volume *volume, int64_t now_ms, struct disk_reads *late)
{
    int64_t overdue_ms = now_ms - volume->disk->config.deadline_ms;
    bool has_hung = false;

    for (struct disk_reader *reader = volume->readers; reader < volume->readers + DISK_READERS;
         reader++) {
        if (!reader->read || reader->waiting_ms == 0 || reader->waiting_ms > overdue_ms)
            continue;
        STAILQ_INSERT_TAIL(late, reader->read, link);
        reader->read = NULL;
        reader->is_hung = has_hung = true;
        volume->hung_readers++;
        volume->reads_resume_ms = now_ms + volume->disk->config.rest_ms;
    }
    for (struct disk_read *read;
         (read = STAILQ_FIRST(&volume->reads)) &&
         (read->since_ms <= overdue_ms || !volume_can_read(volume, now_ms));) {
        STAILQ_REMOVE_HEAD(&volume->reads, link);
        STAILQ_INSERT_TAIL(late, read, link);
    }
    return has_hung;
}
