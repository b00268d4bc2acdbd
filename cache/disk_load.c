/* Makes the index from the volumes' tables of contents. What is damaged there is left out. */
#include <stdlib.h>

#include "base/clock.h"
#include "cache/disk_state.h"

/* Rows are sorted in lots, so that each page of the index is written once a lot. */
#define LOT_ROWS ((size_t)1 << 20)
#define TRANSACTION_ROWS ((size_t)1 << 13)
#define SEGMENTS_AHEAD 64
#define IDLE_MS_MAX (INT64_C(10) * 365 * 24 * 3600 * 1000)

struct load {
    struct disk *disk;
    struct disk_row *rows;
    size_t count;
    size_t capacity;
    struct disk_place replaced[TRANSACTION_ROWS];
    uint8_t head[DISK_HEAD_BYTES + DISK_ENTRIES_MAX];
    uint8_t entries[DISK_ENTRIES_MAX * DISK_ENTRY_BYTES];
    uint64_t damaged; /* heads and entries, of the volume at hand */
};

/* A folder that was left out for a while may have blocks that another has too. */
static void keep_one_copy(struct disk *disk, const struct disk_row *row,
                          const struct disk_place *replaced)
{
    uint8_t inherited = disk_supersede(disk, replaced, row->entry.size);

    if (inherited)
        disk_set_state(disk, &row->place, row->entry.size, ENTRY_LIVE | inherited);
}

static int index_lot(struct load *load, struct error *err)
{
    disk_index_sort(load->rows, load->count);
    for (size_t first = 0; first < load->count; first += TRANSACTION_ROWS) {
        size_t count = MIN(load->count - first, TRANSACTION_ROWS);

        if (disk_index_put(load->disk->index, load->rows + first, count, load->replaced, err) < 0)
            return err->code;
        for (size_t i = 0; i < count; i++)
            keep_one_copy(load->disk, &load->rows[first + i], &load->replaced[i]);
    }
    load->count = 0;
    return 0;
}

/* Most heads fit the first page. */
static bool read_head(struct load *load, const struct disk_files *files, uint32_t number,
                      struct disk_head *head)
{
    const size_t sizes[] = {DISK_GRAIN, DISK_HEAD_BYTES + files->segment_bytes / DISK_GRAIN};

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        if (disk_files_read_contents(files, disk_head_offset(files->segment_bytes, number),
                                     load->head, sizes[i]) < 0)
            return false;
        if (disk_head_get(load->head, sizes[i], number, head))
            return true;
    }
    return false;
}

static void load_entries(struct load *load, struct volume *volume, uint32_t number,
                         const struct disk_head *head)
{
    struct segment *segment = &volume->segments[number];
    uint32_t extent = disk_files_extent(&volume->files, number);

    for (uint32_t i = 0; i < head->count; i++) {
        struct disk_row *row = &load->rows[load->count];
        struct disk_entry *entry = &row->entry;

        segment->states[segment->count++] = 0;
        if (!(head->states[i] & DISK_STORED_LIVE))
            continue;
        if (!disk_entry_get(load->entries + (size_t)i * DISK_ENTRY_BYTES, number, i, entry) ||
            entry->offset < segment->end ||
            (uint64_t)entry->offset + disk_room_for(entry->size) > extent) {
            load->damaged++;
            continue;
        }
        row->place = (struct disk_place){volume->number, number, segment->generation, i};
        disk_set_state(load->disk, &row->place, entry->size,
                       ENTRY_LIVE | (head->states[i] & DISK_STORED_PINNED ? ENTRY_RESERVED : 0));
        segment->end = entry->offset + disk_room_for(entry->size);
        load->count++;
    }
    segment->is_allocated = extent == volume->files.segment_bytes && segment->live_bytes > 0;
}

static int load_segment(struct load *load, struct volume *volume, uint32_t number,
                        struct error *err)
{
    const struct disk_files *files = &volume->files;
    struct segment *segment = &volume->segments[number];
    uint64_t damaged_before = load->damaged;
    struct disk_head head;

    if (!read_head(load, files, number, &head) ||
        disk_files_read_contents(files, disk_entry_offset(files->segment_bytes, number, 0),
                                 load->entries, (size_t)head.count * DISK_ENTRY_BYTES) < 0) {
        load->damaged++;
        volume_mark_dirty(volume, number);
        return 0;
    }
    if (head.count == 0)
        return 0;
    if (load->count + head.count > load->capacity && index_lot(load, err) < 0)
        return err->code;
    if (!segment_extend(segment, head.count))
        return error_no_memory(err);

    int64_t now_ms = disk_unix_ms();
    segment->used_ms = load->disk->config.clock_ms() -
                       (now_ms - MIN(MAX(head.used_unix_ms, now_ms - IDLE_MS_MAX), now_ms));
    segment->is_dirty = true; /* so that what the head says already does not make it so */
    load_entries(load, volume, number, &head);
    segment->is_dirty = false;
    if (load->damaged > damaged_before)
        volume_mark_dirty(volume, number);
    return 0;
}

static int load_volume(struct load *load, struct volume *volume, struct error *err)
{
    const struct disk_files *files = &volume->files;
    uint32_t expected = 0;

    load->damaged = 0;
    for (uint32_t number = 0; number < files->segment_count; number++) {
        const struct segment *segment = &volume->segments[number];

        while (expected < MIN(number + SEGMENTS_AHEAD, files->segment_count))
            disk_files_expect(files, expected++);
        if (load_segment(load, volume, number, err) < 0)
            return err->code;
        volume->allocated_count += segment->is_allocated;
        if (segment->is_allocated &&
            (volume->open == DISK_NO_SEGMENT || segment->end < volume->segments[volume->open].end))
            volume->open = number;
    }
    if (load->damaged > 0)
        volume_report(volume, TROUBLE_DAMAGE,
                      "its files are damaged or cut short in %ju places; what was there is "
                      "fetched again",
                      (uintmax_t)load->damaged);
    return 0;
}

int disk_load(struct disk *disk, struct error *err)
{
    size_t capacity = clamp(disk->total_bytes / DISK_GRAIN, DISK_ENTRIES_MAX, LOT_ROWS);
    struct load *load = calloc(1, sizeof *load);
    struct disk_row *rows = malloc(capacity * sizeof *rows);
    int rc = load && rows ? 0 : error_no_memory(err);

    if (rc == 0) {
        load->disk = disk;
        load->rows = rows;
        load->capacity = capacity;
    }
    for (size_t i = 0; rc == 0 && i < disk->volume_count; i++)
        rc = load_volume(load, &disk->volumes[i], err);
    if (rc == 0)
        rc = index_lot(load, err);
    free(rows);
    free(load);
    return rc;
}
