/*
 * Finds the next segment to fill: an empty one, else one that is half empty, else the idlest.
 * Blocks that must stay, because they are kept, or part of the load under way, or because nothing
 * is being displaced, are moved to the segment's start. They keep their entries and checksums, so a
 * move that is cut short costs the one block that was on its way.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "cache/disk_state.h"

#define TRIES_MAX 16    /* victims that turn out to be in use, for one block */
#define SPARING_SHARE 4 /* of a segment, which must come free for a load's blocks to be moved */

enum plan { PLAN_NONE, PLAN_EMPTY, PLAN_COMPACT, PLAN_DISPLACE };

struct choice {
    enum plan plan;
    uint32_t number;
};

/* Whether `bytes` would be free if only `staying` remained in a segment. */
static bool would_free(const struct volume *volume, uint32_t staying, uint32_t bytes)
{
    return staying + bytes <= volume->files.segment_bytes;
}

static bool is_idler(const struct volume *volume, uint32_t number, uint32_t other)
{
    return other == DISK_NO_SEGMENT ||
           volume->segments[number].used_ms < volume->segments[other].used_ms;
}

/* Each is a segment, or DISK_NO_SEGMENT. */
struct survey {
    uint32_t empty;
    uint32_t sparse;
    uint32_t for_miss;
    uint32_t for_order; /* only an order is worth moving more than it frees */
};

/* Under the lock. It leaves its findings for those who queue writes too. The open segment is left
 * out while it `is_filling`. */
static struct survey survey(struct volume *volume, uint32_t size, bool is_filling)
{
    struct survey found = {DISK_NO_SEGMENT, DISK_NO_SEGMENT, DISK_NO_SEGMENT, DISK_NO_SEGMENT};
    uint32_t half = volume->files.segment_bytes / 2;
    bool may_grow = clock_now_ms() >= volume->grow_ms;

    for (uint32_t number = 0; number < volume->files.segment_count; number++) {
        const struct segment *segment = &volume->segments[number];
        uint32_t pinned = segment->kept_bytes + segment->reserved_bytes;

        if ((is_filling && number == volume->open) || (!segment->is_allocated && !may_grow))
            continue;
        if (segment->live_bytes == 0) {
            found.empty = number;
            break;
        }
        if (would_free(volume, segment->live_bytes, half))
            found.sparse = number;
        if (would_free(volume, pinned, half) && is_idler(volume, number, found.for_miss))
            found.for_miss = number;
        if (would_free(volume, pinned, disk_room_for(size)) &&
            is_idler(volume, number, found.for_order))
            found.for_order = number;
    }
    volume->is_full = found.empty == DISK_NO_SEGMENT && found.sparse == DISK_NO_SEGMENT;
    volume->is_stuck = volume->is_full && found.for_order == DISK_NO_SEGMENT;
    volume->idlest_ms =
        found.for_miss == DISK_NO_SEGMENT ? DISK_NEVER : volume->segments[found.for_miss].used_ms;
    return found;
}

/* Under the lock. */
static struct choice choose(struct volume *volume, uint32_t size, int64_t idle_ms)
{
    struct survey found = survey(volume, size, false);

    if (found.empty != DISK_NO_SEGMENT)
        return (struct choice){PLAN_EMPTY, found.empty};
    if (found.sparse != DISK_NO_SEGMENT)
        return (struct choice){PLAN_COMPACT, found.sparse};
    if (idle_ms == 0 && found.for_order != DISK_NO_SEGMENT)
        return (struct choice){PLAN_DISPLACE, found.for_order};
    if (idle_ms > 0 && volume->disk->config.clock_ms() - volume->idlest_ms >= idle_ms)
        return (struct choice){PLAN_DISPLACE, found.for_miss};
    return (struct choice){PLAN_NONE};
}

/* Returns 1, 0 if the filesystem is full, or a negative errno. */
static int allocate(struct volume *volume, uint32_t number)
{
    struct segment *segment = &volume->segments[number];

    if (segment->is_allocated)
        return 1;
    int rc = disk_files_allocate(&volume->files, number);
    if (rc < 0 && rc != -ENOSPC && rc != -EDQUOT && rc != -EFBIG)
        return rc;

    disk_lock(volume->disk);
    segment->is_allocated = rc == 0;
    volume->allocated_count += rc == 0;
    volume->grow_ms = rc == 0 ? 0 : clock_now_ms() + volume->disk->config.rest_ms;
    disk_unlock(volume->disk);
    if (rc < 0)
        volume_report(
            volume, TROUBLE_SPACE, "its filesystem is full, so it stays at %s",
            units_size((uint64_t)volume->allocated_count * volume->files.segment_bytes).text);
    return rc == 0;
}

/* Making room goes on without what cannot be read, or the same victim would stop it every time. */
static void report_unreadable(struct volume *volume, int code, const char *what)
{
    struct error err;

    error_sys(&err, code, "cannot read %s", what);
    volume_report(volume, TROUBLE_READ, "%s; what was there is fetched again", err.text);
}

/* A row for each entry. They start zeroed, and one that is damaged is left with the size 0. */
static void read_rows(struct volume *volume, uint32_t number, struct disk_row *rows)
{
    const struct segment *segment = &volume->segments[number];
    uint8_t *entries = volume_scratch(volume);
    int rc = disk_files_read_contents(&volume->files,
                                      disk_entry_offset(volume->files.segment_bytes, number, 0),
                                      entries, (size_t)segment->count * DISK_ENTRY_BYTES);

    if (rc < 0)
        report_unreadable(volume, rc, "a list of blocks");
    for (uint32_t i = 0; rc == 0 && i < segment->count; i++) {
        struct disk_entry *entry = &rows[i].entry;

        rows[i].place = (struct disk_place){volume->number, number, segment->generation, i};
        if (!disk_entry_get(entries + (size_t)i * DISK_ENTRY_BYTES, number, i, entry) ||
            (uint64_t)entry->offset + disk_room_for(entry->size) > volume->files.segment_bytes)
            entry->size = 0;
    }
}

/* Blocks that readers find in RAM are in use, though the disk never hears of it. */
static bool is_read_from_ram(struct volume *volume, uint32_t number, const struct disk_row *rows)
{
    struct disk *disk = volume->disk;
    struct segment *segment = &volume->segments[number];
    uint32_t bytes = 0;

    for (uint32_t i = 0; disk->config.is_in_ram && i < segment->count; i++) {
        disk_lock(disk);
        if (!disk->is_abandoned && (segment->states[i] & ~ENTRY_ORDERED) == ENTRY_LIVE &&
            disk->config.is_in_ram(disk->config.arg, &rows[i].entry.id))
            bytes += disk_room_for(rows[i].entry.size);
        disk_unlock(disk);
    }
    disk_lock(disk);
    bool is_used = bytes > 0 && bytes + segment->hit_bytes >= segment->live_bytes / 2;
    if (is_used)
        volume_mark_used(volume, number);
    disk_unlock(disk);
    return is_used;
}

/* Under the lock. A load that finds a block counts its whole segment as used. Once that is true of
 * every segment, it has to displace the neighbours, and not what it has reported as resident. */
static bool spares_ordered(const struct volume *volume, uint32_t number,
                           const struct disk_row *rows)
{
    const struct segment *segment = &volume->segments[number];
    uint32_t staying = 0;

    for (uint32_t i = 0; i < segment->count; i++) {
        if (segment->states[i] & ENTRY_LIVE && segment->states[i] != ENTRY_LIVE)
            staying += disk_room_for(rows[i].entry.size);
    }
    return segment->used_ms >= volume->disk->load_began_ms &&
           would_free(volume, staying, volume->files.segment_bytes / SPARING_SHARE);
}

/* Under the lock. Starts a generation without entries. */
static void empty(struct volume *volume, uint32_t number)
{
    struct segment *segment = &volume->segments[number];

    volume_uncount(volume, number);
    free(segment->states);
    segment->states = NULL;
    segment->count = segment->end = 0;
    segment->generation++;
}

/* Under the lock. Ends the entries that go, and copies their rows to `gone`. Returns how many. */
static size_t sift(struct volume *volume, struct choice choice, bool is_order,
                   const struct disk_row *rows, struct disk_row *gone)
{
    struct segment *segment = &volume->segments[choice.number];
    bool is_sparing = is_order && spares_ordered(volume, choice.number, rows);
    size_t count = 0;

    volume_uncount(volume, choice.number);
    for (uint32_t i = 0; i < segment->count; i++) {
        uint8_t state = segment->states[i] & (uint8_t)~ENTRY_ORDERED;
        bool is_spared = is_sparing && segment->states[i] & ENTRY_ORDERED;
        bool is_displaced = choice.plan == PLAN_DISPLACE && state == ENTRY_LIVE && !is_spared;

        segment->states[i] = 0;
        volume->disk->counted.evictions += is_displaced;
        if (rows[i].entry.size > 0 && (state & ENTRY_LIVE) && !is_displaced)
            disk_set_state(volume->disk, &rows[i].place, rows[i].entry.size, state);
        else if (rows[i].entry.size > 0)
            gone[count++] = rows[i];
    }
    if (segment->live_bytes == 0)
        empty(volume, choice.number);
    segment->is_moving = segment->live_bytes > 0;
    return count;
}

static bool is_live(struct disk *disk, const struct disk_row *row)
{
    disk_lock(disk);
    bool answer = row->entry.size > 0 && *disk_state_at(disk, &row->place) & ENTRY_LIVE;
    disk_unlock(disk);
    return answer;
}

static int move_block(struct volume *volume, struct disk_row *row, uint32_t offset)
{
    const struct disk_files *files = &volume->files;
    struct disk *disk = volume->disk;
    uint32_t number = row->place.segment;
    uint32_t room = disk_room_for(row->entry.size);
    uint8_t entry[DISK_ENTRY_BYTES];
    struct disk_place replaced;
    struct error err;

    volume_note_progress(volume);
    int rc = disk_files_read(files, number, row->entry.offset, volume_scratch(volume), room);
    if (rc < 0) {
        disk_lock(disk);
        disk_set_state(disk, &row->place, row->entry.size,
                       *disk_state_at(disk, &row->place) & ENTRY_KEPT);
        disk_unlock(disk);
        report_unreadable(volume, rc, "a block");
        return 0;
    }
    rc = disk_files_write(files, number, offset, volume_scratch(volume), room);
    row->entry.offset = offset;
    disk_entry_put(entry, number, row->place.number, &row->entry);
    if (rc == 0)
        rc = disk_files_write_contents(
            files, disk_entry_offset(files->segment_bytes, number, row->place.number), entry,
            sizeof entry);

    pthread_mutex_lock(&disk->publishing);
    if (rc == 0 && is_live(disk, row)) /* or else the row may be that of a newer copy */
        rc = disk_index_put(disk->index, row, 1, &replaced, &err);
    pthread_mutex_unlock(&disk->publishing);
    return rc;
}

/* Entries are in the order of their offsets, so no block lands on one that has yet to move. */
static int move_together(struct volume *volume, uint32_t number, struct disk_row *rows)
{
    struct segment *segment = &volume->segments[number];
    uint64_t moved_bytes = 0;
    uint32_t end = 0;
    int rc = 0;

    for (uint32_t i = 0; rc == 0 && i < segment->count; i++) {
        if (!is_live(volume->disk, &rows[i]))
            continue;
        if (rows[i].entry.offset > end) {
            rc = move_block(volume, &rows[i], end);
            if (!is_live(volume->disk, &rows[i]))
                continue;
            moved_bytes += rows[i].entry.size;
        }
        end = MAX(end, rows[i].entry.offset + disk_room_for(rows[i].entry.size));
    }
    disk_lock(volume->disk);
    volume->disk->counted.written_bytes += moved_bytes;
    if (rc == 0)
        segment->end = end;
    disk_unlock(volume->disk);
    return rc;
}

/* Makes `rows` those of the next generation, in which each has the number of its position. */
static int publish_renumbered(struct volume *volume, uint32_t number, struct disk_row *rows,
                              uint32_t count)
{
    struct disk *disk = volume->disk;
    struct segment *segment = &volume->segments[number];
    struct disk_row *live = rows + count;
    struct disk_place *replaced = calloc(count + 1, sizeof *replaced);
    size_t live_count = 0;
    struct error err;

    if (!replaced)
        return -ENOMEM;
    pthread_mutex_lock(&disk->publishing);
    for (uint32_t i = 0; i < count; i++) {
        if (!is_live(disk, &rows[i])) /* the row may be that of a newer copy */
            continue;
        live[live_count] = rows[i];
        live[live_count].place.generation++;
        live[live_count++].place.number = i;
    }
    int rc = disk_index_put(disk->index, live, live_count, replaced, &err);

    disk_lock(disk);
    for (uint32_t i = 0; i < count; i++)
        segment->states[i] = segment->states[rows[i].place.number];
    segment->count = count;
    segment->generation++;
    volume_mark_dirty(volume, number);
    disk_unlock(disk);
    pthread_mutex_unlock(&disk->publishing);
    free(replaced);
    return rc;
}

/* A segment that always has blocks that stay would run out of entry numbers. */
static int renumber(struct volume *volume, uint32_t segment, struct disk_row *rows)
{
    const struct disk_files *files = &volume->files;
    uint8_t *entries = volume_scratch(volume);
    uint32_t count = 0;

    for (uint32_t i = 0; i < volume->segments[segment].count; i++) {
        if (!is_live(volume->disk, &rows[i]))
            continue;
        disk_entry_put(entries + (size_t)count * DISK_ENTRY_BYTES, segment, count, &rows[i].entry);
        rows[count++] = rows[i];
    }
    int rc = disk_files_write_contents(files, disk_entry_offset(files->segment_bytes, segment, 0),
                                       entries, (size_t)count * DISK_ENTRY_BYTES);
    if (rc == 0)
        rc = publish_renumbered(volume, segment, rows, count);
    if (rc == 0)
        return volume_write_heads(volume);

    disk_lock(volume->disk);
    empty(volume, segment); /* its entries, its states and the index no longer agree */
    disk_unlock(volume->disk);
    return rc;
}

/* `rows` has room for twice the segment's entries. Returns 1, 0 to choose again, or an errno. */
static int clear(struct volume *volume, struct choice choice, bool is_order, struct disk_row *rows)
{
    struct disk *disk = volume->disk;
    struct segment *segment = &volume->segments[choice.number];
    struct disk_row *gone = rows + segment->count;
    struct error ignored; /* a row that stays in the index is known for stale by its state */

    read_rows(volume, choice.number, rows);
    if (choice.plan == PLAN_DISPLACE && !is_order && is_read_from_ram(volume, choice.number, rows))
        return 0;

    disk_lock(disk);
    size_t gone_count = sift(volume, choice, is_order, rows, gone);
    disk_unlock(disk);
    if (gone_count > 0)
        (void)disk_index_remove(disk->index, gone, gone_count, &ignored);
    int rc = volume_write_heads(volume); /* before their bytes are overwritten */
    if (rc == 0)
        rc = move_together(volume, choice.number, rows);
    if (rc == 0 && segment->count > volume->files.segment_bytes / DISK_GRAIN / 2)
        rc = renumber(volume, choice.number, rows);

    disk_lock(disk);
    segment->is_moving = false;
    if (rc == 0) {
        volume->open = choice.number;
        volume_mark_used(volume, choice.number);
        (void)survey(volume, BLOCK_BYTES, true);
        volume->is_stuck = false;
        volume->idlest_ms = MIN(volume->idlest_ms, segment->used_ms);
    }
    disk_unlock(disk);
    return rc < 0 ? rc : 1;
}

static int carry_out(struct volume *volume, struct choice choice, bool is_order)
{
    volume_note_progress(volume);
    int rc = allocate(volume, choice.number);
    if (rc <= 0)
        return rc;

    struct disk_row *rows = calloc(2 * volume->segments[choice.number].count + 1, sizeof *rows);
    rc = rows ? clear(volume, choice, is_order, rows) : -ENOMEM;
    free(rows);
    return rc;
}

int volume_make_room(struct volume *volume, uint32_t size, int64_t idle_ms)
{
    for (int tries = 0; !volume_fits(volume, disk_room_for(size), 1); tries++) {
        struct choice choice = {PLAN_NONE};

        disk_lock(volume->disk);
        if (tries < TRIES_MAX && volume_may_have_room(volume, size, idle_ms))
            choice = choose(volume, size, idle_ms);
        disk_unlock(volume->disk);
        if (choice.plan == PLAN_NONE)
            return 0;

        int rc = carry_out(volume, choice, idle_ms == 0);
        if (rc < 0)
            return rc;
    }
    return 1;
}
