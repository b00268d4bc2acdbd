/*
 * Where each block on the disks lies: one LMDB table for all folders. LMDB trusts its file, and a
 * mapped file that fails or hangs takes the reading thread with it. So the index is not on the
 * disks that it describes, and is never inherited: it is made at each start from their checksummed
 * tables of contents, in a file that has no name. Any thread; changes take turns.
 */
#pragma once

#include "base/error.h"
#include "cache/disk_format.h"

struct disk_index;

/* An entry of a segment, for as long as the segment has this generation. */
struct disk_place {
    uint32_t volume;
    uint32_t segment;
    uint32_t generation;
    uint32_t number;
};

struct disk_row {
    struct disk_entry entry;
    struct disk_place place;
};

/* `blocks_max` bounds the address space that it takes. */
int disk_index_create(const char *folder, uint64_t blocks_max, struct disk_index **out,
                      struct error *err);

/* NULL is allowed. */
void disk_index_destroy(struct disk_index *index);

bool disk_index_find(struct disk_index *index, const struct block_id *id, struct disk_row *row);

/*
 * Adds all the rows or none. `replaced[i]` is the place that row i's block had, or has the volume
 * DISK_NO_VOLUME.
 */
#define DISK_NO_VOLUME UINT32_MAX

int disk_index_put(struct disk_index *index, const struct disk_row *rows, size_t count,
                   struct disk_place *replaced, struct error *err);

/* Removes those of the rows that still give their block's place. */
int disk_index_remove(struct disk_index *index, const struct disk_row *rows, size_t count,
                      struct error *err);

/* Rows in this order are the quickest to add. */
void disk_index_sort(struct disk_row *rows, size_t count);

static inline bool disk_place_equal(const struct disk_place *a, const struct disk_place *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}
