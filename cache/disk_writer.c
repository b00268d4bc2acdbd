/*
 * A volume's one writer. It copies a batch of blocks into its own buffer, and from then on needs
 * nothing of their owners, so the watchdog can give them up if the disk hangs. It writes the data,
 * then the entries, then the head that counts them: a process that dies between two of those leaves
 * nothing that claims to be there and is not. After a power cut the checksums see to that.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "cache/disk_state.h"

#define PENDING 1 /* as a result */

/* The writer's own. Slot i stands for `taken[i]`. */
struct batch {
    struct volume *volume;
    size_t count;
    struct disk_row rows[DISK_BATCH_BLOCKS];
    struct disk_place replaced[DISK_BATCH_BLOCKS];
    struct {
        size_t at; /* in the buffer */
        int64_t idle_ms;
        int result;
    } slots[DISK_BATCH_BLOCKS];
};

void volume_note_progress(struct volume *volume)
{
    disk_lock(volume->disk);
    volume->writer.waiting_ms = clock_now_ms();
    disk_alert_watchdog(volume->disk);
    disk_unlock(volume->disk);
}

/* Under the lock. */
static void take(struct batch *batch)
{
    struct disk_writer *writer = &batch->volume->writer;
    size_t bytes = 0;

    batch->count = 0;
    while (batch->count < DISK_BATCH_BLOCKS && volume_can_write(batch->volume, clock_now_ms())) {
        struct disk_writes *queue =
            STAILQ_EMPTY(&writer->urgent) ? &writer->backlog : &writer->urgent;
        struct disk_write *write = STAILQ_FIRST(queue);

        if (!write || bytes + disk_room_for(write->size) > DISK_BATCH_BYTES)
            break;
        STAILQ_REMOVE_HEAD(queue, link);
        bytes += disk_room_for(write->size);
        writer->taken[batch->count++] = write;
    }
}

static void copy_in(struct batch *batch)
{
    struct volume *volume = batch->volume;
    uint8_t *buffer = volume_batch_buffer(volume);
    size_t at = 0;

    for (size_t i = 0; i < batch->count; i++) {
        const struct disk_write *write = volume->writer.taken[i];
        struct disk_entry *entry = &batch->rows[i].entry;
        int rc = disk_touch(volume->disk, &write->id, write->keep); /* it may have come meanwhile */

        batch->slots[i].at = at;
        batch->slots[i].idle_ms = write->idle_ms;
        batch->slots[i].result = rc == -ENOENT ? PENDING : rc;
        if (rc != -ENOENT)
            continue;
        *entry =
            (struct disk_entry){write->id, 0, write->size, disk_sum_start(&write->id, write->size)};
        disk_sum_add(&entry->sum, write->data, write->size, buffer + at);
        memset(buffer + at + write->size, 0, disk_room_for(write->size) - write->size);
        at += disk_room_for(write->size);
    }
}

static void publish_one(struct batch *batch, size_t i)
{
    struct disk *disk = batch->volume->disk;
    struct disk_write *write = batch->volume->writer.taken[i];
    const struct disk_row *row = &batch->rows[i];
    struct segment *segment = &batch->volume->segments[row->place.segment];
    uint8_t inherited = disk_supersede(disk, &batch->replaced[i], row->entry.size);
    bool is_wanted = write && (!write->is_wanted || write->is_wanted(write));

    segment->states[segment->count++] = 0;
    segment->end = row->entry.offset + disk_room_for(row->entry.size);
    disk->counted.written_bytes += row->entry.size;
    if (is_wanted || inherited)
        disk_set_state(disk, &row->place, row->entry.size, ENTRY_LIVE | inherited);
    batch->slots[i].result =
        is_wanted ? disk_touch_row(disk, row, write->is_order, write->keep) : -ECANCELED;
    if (batch->slots[i].result == -ENOENT) /* the disk cannot be read */
        batch->slots[i].result = -EIO;
}

/* Makes blocks that are written known, unless the watchdog has given them up. Another volume may
 * have them by now, and its copies must stand. */
static int publish(struct batch *batch, size_t first, size_t count, struct error *err)
{
    struct disk *disk = batch->volume->disk;
    struct segment *segment = &batch->volume->segments[batch->volume->open];

    pthread_mutex_lock(&disk->publishing);
    disk_lock(disk);
    bool is_late = batch->volume->writer.is_hung;
    bool has_memory = segment_extend(segment, segment->count + (uint32_t)count);
    disk_unlock(disk);

    int rc = has_memory ? 0 : error_no_memory(err);
    if (is_late)
        rc = error_set(err, -ETIMEDOUT, "a write has ended too late");
    if (rc == 0)
        rc = disk_index_put(disk->index, batch->rows + first, count, batch->replaced + first, err);
    disk_lock(disk);
    for (size_t i = first; rc == 0 && i < first + count; i++)
        publish_one(batch, i);
    disk_unlock(disk);
    pthread_mutex_unlock(&disk->publishing);
    return rc;
}

/* Writes as many blocks from `first` on as the open segment takes. */
static int write_run(struct batch *batch, size_t first, struct error *err)
{
    struct volume *volume = batch->volume;
    const struct segment *segment = &volume->segments[volume->open];
    uint8_t *entries = volume_scratch(volume);
    uint32_t bytes = 0;
    uint32_t count = 0;

    for (size_t i = first; i < batch->count && batch->slots[i].result == PENDING; i++) {
        struct disk_row *row = &batch->rows[i];

        if (!volume_fits(volume, bytes + disk_room_for(row->entry.size), count + 1))
            break;
        row->entry.offset = segment->end + bytes;
        row->place = (struct disk_place){volume->number, volume->open, segment->generation,
                                         segment->count + count};
        disk_entry_put(entries + (size_t)count * DISK_ENTRY_BYTES, volume->open, row->place.number,
                       &row->entry);
        bytes += disk_room_for(row->entry.size);
        count++;
    }

    volume_note_progress(volume);
    int rc = disk_files_write(&volume->files, volume->open, segment->end,
                              volume_batch_buffer(volume) + batch->slots[first].at, bytes);
    if (rc == 0)
        rc = disk_files_write_contents(
            &volume->files,
            disk_entry_offset(volume->files.segment_bytes, volume->open, segment->count), entries,
            (size_t)count * DISK_ENTRY_BYTES);
    return rc < 0 ? error_sys(err, rc, "cannot write") : publish(batch, first, count, err);
}

static int write_blocks(struct batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->slots[i].result != PENDING)
            continue;
        int rc =
            volume_make_room(batch->volume, batch->rows[i].entry.size, batch->slots[i].idle_ms);
        if (rc < 0)
            return error_sys(err, rc, "cannot make room");
        if (rc == 0)
            batch->slots[i].result = -ENOSPC;
        else if (write_run(batch, i, err) < 0)
            return err->code;
    }
    return 0;
}

/* Under the lock. Returns the size of the head. */
static size_t encode_head(const struct volume *volume, uint32_t number, uint8_t *out)
{
    const struct segment *segment = &volume->segments[number];
    int64_t idle_ms = volume->disk->config.clock_ms() - segment->used_ms;
    uint8_t states[DISK_ENTRIES_MAX];

    for (uint32_t i = 0; i < segment->count; i++) {
        bool is_pinned = segment->states[i] & (ENTRY_KEPT | ENTRY_RESERVED);

        states[i] = segment->states[i] & ENTRY_LIVE
                        ? DISK_STORED_LIVE | (is_pinned ? DISK_STORED_PINNED : 0)
                        : 0;
    }
    disk_head_put(out, number,
                  &(struct disk_head){disk_unix_ms() - idle_ms, segment->count, states});
    return DISK_HEAD_BYTES + segment->count;
}

int volume_write_heads(struct volume *volume)
{
    uint8_t head[DISK_HEAD_BYTES + DISK_ENTRIES_MAX];
    int rc = 0;

    disk_lock(volume->disk);
    uint32_t next = volume->first_dirty;
    volume->first_dirty = DISK_NO_SEGMENT; /* those that change from now on have the next turn */
    while (next != DISK_NO_SEGMENT) {
        uint32_t number = next;

        next = volume->segments[number].next_dirty;
        volume->segments[number].is_dirty = false;
        if (rc == 0) {
            size_t size = encode_head(volume, number, head);

            volume->writer.waiting_ms = clock_now_ms();
            disk_unlock(volume->disk);
            rc = disk_files_write_contents(
                &volume->files, disk_head_offset(volume->files.segment_bytes, number), head, size);
            disk_lock(volume->disk);
        }
        if (rc < 0)
            volume_mark_dirty(volume, number);
    }
    disk_unlock(volume->disk);
    return rc;
}

static int write_out(struct batch *batch, bool sync, struct error *err)
{
    struct volume *volume = batch->volume;

    copy_in(batch);
    volume_note_progress(volume);
    int blocks_rc = write_blocks(batch, err);
    int rc = volume_write_heads(volume);
    if (rc == 0 && sync)
        rc = disk_files_sync(&volume->files);
    return rc < 0 && blocks_rc == 0 ? error_sys(err, rc, "cannot write") : blocks_rc;
}

/* Drops the lock meanwhile. */
static void take_turn(struct batch *batch, bool is_last)
{
    struct volume *volume = batch->volume;
    struct disk_writer *writer = &volume->writer;
    struct disk *disk = volume->disk;
    struct disk_writes ended = STAILQ_HEAD_INITIALIZER(ended);
    uint64_t barrier = disk->last_barrier;
    bool has_barrier = barrier > writer->settled;
    struct error err;

    take(batch);
    disk_unlock(disk);
    int rc = write_out(batch, has_barrier || is_last, &err);
    if (rc < 0)
        volume_report(volume, TROUBLE_WRITE, "%s; nothing is added to it for now", err.text);

    disk_lock(disk);
    writer->waiting_ms = 0;
    writer->is_hung = false;
    writer->settled = barrier;
    if (rc < 0)
        volume->writes_resume_ms = clock_now_ms() + disk->config.rest_ms;
    for (size_t i = 0; i < batch->count; i++) {
        if (writer->taken[i])
            volume_end_write(volume, writer->taken[i], rc < 0 ? -EIO : batch->slots[i].result,
                             &ended);
        writer->taken[i] = NULL;
    }
    disk_unlock(disk);
    disk_complete_writes(&ended);
    if (has_barrier)
        disk_pass_barriers(disk);
    disk_lock(disk);
}

static bool has_writes(const struct volume *volume)
{
    return volume->writer.queued_bytes > 0 && volume_can_write(volume, clock_now_ms());
}

/* Heads that could not be written wait for the next work after the rest, or for the stop. */
static bool has_work(const struct volume *volume)
{
    return has_writes(volume) || volume->disk->last_barrier > volume->writer.settled ||
           (volume->first_dirty != DISK_NO_SEGMENT && clock_now_ms() >= volume->writes_resume_ms);
}

static void *run(void *arg)
{
    struct batch *batch = arg;
    struct volume *volume = batch->volume;
    struct disk *disk = volume->disk;

    disk_lock(disk);
    while (!disk->is_stopping || has_writes(volume)) {
        if (has_work(volume))
            take_turn(batch, false);
        else
            pthread_cond_wait(&volume->writer.has_work, &disk->lock);
    }
    volume->writer.is_closed = true;
    take_turn(batch, true);
    volume->writer.has_ended = true;
    disk_unlock(disk);
    free(batch);
    return NULL;
}

int volume_start_writer(struct volume *volume, struct error *err)
{
    struct batch *batch = malloc(sizeof *batch);

    if (!batch)
        return error_no_memory(err);
    batch->volume = volume;

    disk_lock(volume->disk);
    int rc = thread_start(&volume->writer.thread, "warmfs-store", run, batch, err);
    volume->writer.is_running = rc == 0;
    disk_unlock(volume->disk);
    if (rc < 0)
        free(batch);
    return rc;
}
