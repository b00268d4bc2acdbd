/*
 * Which blocks are written, to which volume, and how long they may wait.
 *
 * Under shuffled epochs any residents hit as often as any others, so displacing them only wears
 * the disk. A miss therefore displaces only what has been idle for twice its own reuse gap. That
 * alone would rewrite a good part of the disk in every epoch, as some blocks come late in one and
 * early in the next. So the victim must also have been idle for longer than any resident is in
 * such a job: the mean gap is about an epoch, and no resident waits for more than two.
 */
#include "base/clock.h"
#include "cache/disk_state.h"

#define OWN_GAPS 2
#define MEAN_GAPS 2.5
#define MEAN_SHARE_OF_DISK 2 /* the mean is over about so many bytes of misses */

#define URGENT_PATIENCE_MS 2000

/* For how long data must have been idle to give way to this block. */
static int64_t note_miss(struct disk *disk, const struct disk_write *write)
{
    uint64_t hash = block_id_hash(&write->id);
    uint64_t now_ms = (uint64_t)disk->config.clock_ms();
    uint32_t room = disk_room_for(write->size);
    struct recollection last;
    bool is_known = history_recall(&disk->misses, hash, &last);

    history_note(&disk->misses, hash, (struct recollection){now_ms}, now_ms);
    if (!is_known)
        return DISK_NEVER;

    double gap_ms = (double)(now_ms - last.tick + 1);
    disk->gap_bytes =
        MIN(disk->gap_bytes + room, MAX(disk->total_bytes / MEAN_SHARE_OF_DISK, room));
    disk->mean_gap_ms += (gap_ms - disk->mean_gap_ms) * room / (double)disk->gap_bytes;
    return (int64_t)MAX(OWN_GAPS * gap_ms, MEAN_GAPS * disk->mean_gap_ms);
}

static bool may_have_free_room(const struct volume *volume, uint32_t size)
{
    return !volume->is_full ||
           volume_fits(volume, volume->writer.queued_bytes + disk_room_for(size), 1) ||
           (volume->grow_ms != 0 && clock_now_ms() >= volume->grow_ms);
}

bool volume_may_have_room(const struct volume *volume, uint32_t size, int64_t idle_ms)
{
    if (may_have_free_room(volume, size))
        return true;
    if (idle_ms == 0)
        return !volume->is_stuck;
    return volume->disk->config.clock_ms() - volume->idlest_ms >= idle_ms;
}

static double fullness(const struct volume *volume)
{
    return (double)(volume->live_bytes + volume->writer.queued_bytes) /
           ((double)volume->files.segment_count * volume->files.segment_bytes);
}

/* Filling the volumes evenly spreads a file's blocks, and so its reads, over all of them. */
static bool is_better(const struct volume *volume, const struct volume *other, uint32_t size)
{
    bool is_free = may_have_free_room(volume, size);

    if (is_free != may_have_free_room(other, size))
        return is_free;
    return is_free ? fullness(volume) < fullness(other) : volume->idlest_ms < other->idlest_ms;
}

/* A write that holds its caller up is not queued behind one that has stalled. */
static bool would_be_late(const struct volume *volume, const struct disk_write *write,
                          int64_t now_ms)
{
    return write->is_urgent && !write->is_order && volume->writer.waiting_ms != 0 &&
           now_ms - volume->writer.waiting_ms >= URGENT_PATIENCE_MS;
}

static bool enqueue(struct disk *disk, struct disk_write *write)
{
    int64_t now_ms = clock_now_ms();
    struct volume *best = NULL;
    bool is_any_behind = false;

    for (struct volume *volume = disk->volumes; volume < disk->volumes + disk->volume_count;
         volume++) {
        if (!volume_can_write(volume, now_ms) || would_be_late(volume, write, now_ms))
            is_any_behind = true;
        else if (volume_may_have_room(volume, write->size, write->idle_ms) &&
                 (!best || is_better(volume, best, write->size)))
            best = volume;
    }
    if (!best) {
        disk->counted.skipped_writes += is_any_behind && write->tries == 0;
        return false;
    }

    struct disk_writes *queue = write->is_urgent ? &best->writer.urgent : &best->writer.backlog;
    write->since_ms = now_ms;
    write->tries++;
    STAILQ_INSERT_TAIL(queue, write, link);
    best->writer.queued_bytes += disk_room_for(write->size);
    disk->backlog_bytes += write->is_urgent ? 0 : disk_room_for(write->size);
    pthread_cond_signal(&best->writer.has_work);
    disk_alert_watchdog(disk);
    return true;
}

enum disk_write_answer disk_write(struct disk *disk, struct disk_write *write)
{
    enum disk_write_answer answer = DISK_WRITE_REFUSED;
    struct disk_row row;
    bool is_listed = disk_index_find(disk->index, &write->id, &row);

    disk_lock(disk);
    const uint8_t *state = is_listed ? disk_state_at(disk, &row.place) : NULL;
    bool was_kept = state && *state & ENTRY_KEPT;

    if (write->is_order)
        disk_note_order(disk);
    write->idle_ms = write->is_order || was_kept ? 0 : note_miss(disk, write);
    write->is_urgent = write->is_order || disk->backlog_bytes + disk_room_for(write->size) >
                                              disk->config.backlog_bytes;
    write->keep |= was_kept;
    write->tries = 0;
    if (!disk->is_stopping && enqueue(disk, write))
        answer = write->is_urgent ? DISK_WRITE_URGENT : DISK_WRITE_QUEUED;
    disk_unlock(disk);
    return answer;
}

void volume_end_write(struct volume *volume, struct disk_write *write, int result,
                      struct disk_writes *ended)
{
    struct disk *disk = volume->disk;
    bool may_do_elsewhere = result == -ENOSPC || (result == -EIO && write->is_order);

    volume->writer.queued_bytes -= disk_room_for(write->size);
    disk->backlog_bytes -= write->is_urgent ? 0 : disk_room_for(write->size);
    if (may_do_elsewhere && write->tries <= disk->volume_count && enqueue(disk, write))
        return;
    write->result = result;
    STAILQ_INSERT_TAIL(ended, write, link);
}

void disk_complete_writes(struct disk_writes *ended)
{
    for (struct disk_write *write; (write = STAILQ_FIRST(ended));) {
        STAILQ_REMOVE_HEAD(ended, link);
        write->done(write, write->result);
    }
}

/* Ends all that were queued up to `before_ms`. */
static void shed(struct volume *volume, struct disk_writes *queue, int64_t before_ms,
                 bool orders_too, struct disk_writes *late)
{
    struct disk_writes all = STAILQ_HEAD_INITIALIZER(all);

    STAILQ_CONCAT(&all, queue);
    for (struct disk_write *write; (write = STAILQ_FIRST(&all)) && write->since_ms <= before_ms;) {
        STAILQ_REMOVE_HEAD(&all, link);
        if (write->is_order && !orders_too) {
            STAILQ_INSERT_TAIL(queue, write, link);
            continue;
        }
        volume->disk->counted.skipped_writes++;
        volume_end_write(volume, write, -EIO, late);
    }
    STAILQ_CONCAT(queue, &all);
}

bool volume_watch_writes(struct volume *volume, int64_t now_ms, struct disk_writes *late)
{
    struct disk_writer *writer = &volume->writer;
    bool has_hung = !writer->is_hung && writer->waiting_ms != 0 &&
                    now_ms - writer->waiting_ms >= volume->disk->config.deadline_ms;

    if (has_hung) {
        writer->is_hung = true;
        volume->writes_resume_ms = now_ms + volume->disk->config.rest_ms;
        for (size_t i = 0; i < DISK_BATCH_BLOCKS; i++) {
            if (writer->taken[i])
                volume_end_write(volume, writer->taken[i], -EIO, late);
            writer->taken[i] = NULL;
        }
    }
    if (volume_can_write(volume, now_ms)) {
        shed(volume, &writer->urgent, now_ms - URGENT_PATIENCE_MS, false, late);
    } else {
        shed(volume, &writer->urgent, DISK_NEVER, true, late);
        shed(volume, &writer->backlog, DISK_NEVER, true, late);
    }
    return has_hung;
}
