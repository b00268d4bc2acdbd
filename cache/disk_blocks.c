/* The state of blocks and segments, and the calls that only ask about it or change it. */
#include <stdlib.h>

#include "base/clock.h"
#include "cache/disk_state.h"

#define STATES_STEP 64
#define LOAD_PAUSE_MS 30000 /* after which an order belongs to another load */

uint8_t *disk_state_at(struct disk *disk, const struct disk_place *place)
{
    if (place->volume == DISK_NO_VOLUME)
        return NULL;

    struct segment *segment = &disk->volumes[place->volume].segments[place->segment];
    return segment->generation == place->generation && place->number < segment->count
               ? &segment->states[place->number]
               : NULL;
}

void volume_mark_dirty(struct volume *volume, uint32_t number)
{
    struct segment *segment = &volume->segments[number];

    if (segment->is_dirty)
        return;
    segment->is_dirty = true;
    segment->next_dirty = volume->first_dirty;
    volume->first_dirty = number;
    pthread_cond_signal(&volume->writer.has_work);
}

void volume_mark_used(struct volume *volume, uint32_t number)
{
    volume->segments[number].used_ms = volume->disk->config.clock_ms();
    volume->segments[number].hit_bytes = 0;
    volume_mark_dirty(volume, number);
}

static bool has(uint8_t state, unsigned bits)
{
    return (state & bits) == bits;
}

/* What a sum gains when a state changes, in the arithmetic of unsigned numbers. */
static uint64_t gain(uint8_t before, uint8_t after, unsigned bits, uint64_t amount)
{
    return (has(after, bits) ? amount : 0) - (has(before, bits) ? amount : 0);
}

void disk_set_state(struct disk *disk, const struct disk_place *place, uint32_t size, uint8_t state)
{
    struct volume *volume = &disk->volumes[place->volume];
    struct segment *segment = &volume->segments[place->segment];
    uint8_t before = segment->states[place->number];
    uint32_t room = disk_room_for(size);

    if (state == before)
        return;
    segment->states[place->number] = state;
    segment->live_blocks += (uint32_t)gain(before, state, ENTRY_LIVE, 1);
    segment->live_bytes += (uint32_t)gain(before, state, ENTRY_LIVE, room);
    segment->kept_bytes += (uint32_t)gain(before, state, ENTRY_LIVE | ENTRY_KEPT, room);
    segment->reserved_bytes += (uint32_t)gain(before, state, ENTRY_LIVE | ENTRY_RESERVED, room);
    volume->live_blocks += gain(before, state, ENTRY_LIVE, 1);
    volume->live_bytes += gain(before, state, ENTRY_LIVE, room);
    disk->counted.kept_bytes += gain(before, state, ENTRY_LIVE | ENTRY_KEPT, room);
    if (before & ~state)
        volume->is_full = volume->is_stuck = false;
    volume_mark_dirty(volume, place->segment);
}

void volume_uncount(struct volume *volume, uint32_t number)
{
    struct segment *segment = &volume->segments[number];

    volume->live_blocks -= segment->live_blocks;
    volume->live_bytes -= segment->live_bytes;
    volume->disk->counted.kept_bytes -= segment->kept_bytes;
    segment->live_blocks = segment->live_bytes = segment->kept_bytes = segment->reserved_bytes = 0;
    volume_mark_dirty(volume, number);
}

uint8_t disk_supersede(struct disk *disk, const struct disk_place *place, uint32_t size)
{
    const uint8_t *state = disk_state_at(disk, place);

    if (!state)
        return 0;
    uint8_t inherited = *state & (ENTRY_KEPT | ENTRY_RESERVED);
    disk_set_state(disk, place, size, 0);
    return inherited;
}

bool segment_extend(struct segment *segment, uint32_t count)
{
    if (count <= round_up(segment->count, STATES_STEP))
        return true;

    uint8_t *states = realloc(segment->states, round_up(count, STATES_STEP));
    if (states)
        segment->states = states;
    return states;
}

bool disk_is_readable(struct disk *disk, const struct disk_place *place)
{
    const uint8_t *state = disk_state_at(disk, place);

    return state && has(*state, ENTRY_LIVE) &&
           volume_can_read(&disk->volumes[place->volume], clock_now_ms());
}

/* Those that it has, or can expect to get. */
static uint32_t count_segments(const struct volume *volume)
{
    if (volume->grow_ms != 0)
        return volume->allocated_count;
    return volume->allocated_count > volume->reach ? volume->files.segment_count : volume->reach;
}

static struct disk_stats sum_up(const struct disk *disk)
{
    struct disk_stats stats = disk->counted;
    int64_t now_ms = clock_now_ms();

    for (size_t i = 0; i < disk->volume_count; i++) {
        const struct volume *volume = &disk->volumes[i];
        uint64_t segments = count_segments(volume);
        uint64_t bytes = segments * volume->files.segment_bytes;

        /* A segment is closed when the next block does not fit. */
        stats.capacity_bytes += bytes;
        stats.loadable_bytes += bytes - segments * BLOCK_BYTES / 2;
        stats.keepable_bytes += bytes - segments * BLOCK_BYTES;
        stats.used_bytes += volume->live_bytes;
        stats.blocks += volume->live_blocks;
        stats.queued_bytes += volume->writer.queued_bytes;
        stats.failed_folders += !volume_can_write(volume, now_ms);
    }
    return stats;
}

struct disk_stats disk_stats(struct disk *disk)
{
    disk_lock(disk);
    struct disk_stats stats = sum_up(disk);
    disk_unlock(disk);
    return stats;
}

uint64_t disk_cost(uint32_t size)
{
    return disk_room_for(size);
}

enum disk_holding disk_holding(struct disk *disk, const struct block_id *id)
{
    enum disk_holding holding = DISK_ABSENT;
    struct disk_row row;

    if (!disk_find_and_lock(disk, id, &row))
        return holding;
    if (disk_is_readable(disk, &row.place))
        holding = has(*disk_state_at(disk, &row.place), ENTRY_KEPT) ? DISK_KEPT : DISK_HELD;
    disk_unlock(disk);
    return holding;
}

void disk_note_order(struct disk *disk)
{
    int64_t now_ms = disk->config.clock_ms();

    if (disk->ordered_ms == 0 || now_ms - disk->ordered_ms > LOAD_PAUSE_MS)
        disk->load_began_ms = now_ms;
    disk->ordered_ms = MAX(now_ms, 1);
}

int disk_touch_row(struct disk *disk, const struct disk_row *row, bool is_order, bool keep)
{
    if (!disk_is_readable(disk, &row->place))
        return -ENOENT;
    if (is_order) {
        disk_note_order(disk);
        *disk_state_at(disk, &row->place) |= ENTRY_ORDERED;
    }
    volume_mark_used(&disk->volumes[row->place.volume], row->place.segment);
    if (!keep || has(*disk_state_at(disk, &row->place), ENTRY_KEPT))
        return 0;
    if (disk->counted.kept_bytes + disk_room_for(row->entry.size) > sum_up(disk).keepable_bytes)
        return -ENOSPC;
    disk_set_state(disk, &row->place, row->entry.size, ENTRY_LIVE | ENTRY_KEPT);
    return 0;
}

/* Locks the tier, and gives the block's state if it has one. It cannot move until unlock_block().
 */
static const uint8_t *lock_block(struct disk *disk, const struct block_id *id, struct disk_row *row)
{
    pthread_mutex_lock(&disk->publishing);
    bool is_listed = disk_index_find(disk->index, id, row);
    disk_lock(disk);
    return is_listed ? disk_state_at(disk, &row->place) : NULL;
}

static void unlock_block(struct disk *disk)
{
    disk_unlock(disk);
    pthread_mutex_unlock(&disk->publishing);
}

bool disk_find_and_lock(struct disk *disk, const struct block_id *id, struct disk_row *row)
{
    if (!disk_index_find(disk->index, id, row))
        return false;
    disk_lock(disk);
    if (disk_state_at(disk, &row->place))
        return true;
    disk_unlock(disk);

    bool has_state = lock_block(disk, id, row); /* it may be getting a new number */
    if (!has_state)
        disk_unlock(disk);
    pthread_mutex_unlock(&disk->publishing);
    return has_state;
}

int disk_touch(struct disk *disk, const struct block_id *id, bool keep)
{
    struct disk_row row;

    if (!disk_index_find(disk->index, id, &row)) /* a load of new data takes no lock */
        return -ENOENT;
    int rc = lock_block(disk, id, &row) ? disk_touch_row(disk, &row, true, keep) : -ENOENT;
    unlock_block(disk);
    return rc;
}

void disk_release(struct disk *disk, const struct block_id *id)
{
    struct disk_row row;
    const uint8_t *state = lock_block(disk, id, &row);

    if (state)
        disk_set_state(disk, &row.place, row.entry.size, *state & ENTRY_LIVE);
    unlock_block(disk);
}

int disk_drop(struct disk *disk, const struct block_id *id)
{
    struct disk_row row;
    const uint8_t *state = lock_block(disk, id, &row);
    int rc = !state || !has(*state, ENTRY_LIVE) ? -ENOENT : has(*state, ENTRY_KEPT) ? -EPERM : 0;

    if (rc == 0)
        disk_set_state(disk, &row.place, row.entry.size, 0);
    unlock_block(disk);
    return rc;
}

static void end_reservations(struct volume *volume, uint32_t number)
{
    struct segment *segment = &volume->segments[number];

    if (segment->reserved_bytes == 0)
        return;
    for (uint32_t i = 0; i < segment->count; i++)
        segment->states[i] &= (uint8_t)~ENTRY_RESERVED;
    segment->reserved_bytes = 0;
    volume->is_full = volume->is_stuck = false;
    volume_mark_dirty(volume, number);
}

void disk_end_replay(struct disk *disk)
{
    disk_lock(disk);
    for (size_t i = 0; i < disk->volume_count; i++) {
        for (uint32_t number = 0; number < disk->volumes[i].files.segment_count; number++)
            end_reservations(&disk->volumes[i], number);
    }
    disk_unlock(disk);
}
