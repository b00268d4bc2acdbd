/* What the disk tier stores, and its one codec. docs/disk.md has the layout. */
#pragma once

#include "cache/block_id.h"

#define DISK_FORMAT 1

/* Blocks start at multiples of this, which suits direct I/O on devices with either sector size. */
#define DISK_GRAIN ((uint32_t)4096)
#define DISK_SEGMENT_BYTES_MIN (16 * MIB)
#define DISK_SEGMENT_BYTES_MAX (64 * MIB)
#define DISK_ENTRIES_MAX (DISK_SEGMENT_BYTES_MAX / DISK_GRAIN)

#define DISK_LABEL_BYTES 32
#define DISK_HEAD_BYTES 20 /* and then a byte for each entry */
#define DISK_ENTRY_BYTES 48

/* The bits of an entry's byte in its segment's head. */
#define DISK_STORED_LIVE 1
#define DISK_STORED_PINNED 2

struct disk_label {
    uint32_t format;
    uint32_t segment_bytes;
};

struct disk_sum {
    uint8_t bytes[16];
};

/* One block of a segment. */
struct disk_entry {
    struct block_id id;
    uint32_t offset; /* in the segment */
    uint32_t size;
    struct disk_sum sum;
};

struct disk_head {
    int64_t used_unix_ms;
    uint32_t count;
    const uint8_t *states; /* `count` of them; once decoded, in the input */
};

/* Each `get` is false if the bytes are damaged, or belong in another place. */
void disk_label_put(uint8_t out[DISK_LABEL_BYTES], struct disk_label label);
bool disk_label_get(const uint8_t bytes[DISK_LABEL_BYTES], struct disk_label *label);

/* `out` takes DISK_HEAD_BYTES and the count. A head of zeros is that of an unused segment. */
void disk_head_put(uint8_t *out, uint32_t segment, const struct disk_head *head);
bool disk_head_get(const uint8_t *bytes, size_t size, uint32_t segment, struct disk_head *head);

void disk_entry_put(uint8_t out[DISK_ENTRY_BYTES], uint32_t segment, uint32_t number,
                    const struct disk_entry *entry);
bool disk_entry_get(const uint8_t bytes[DISK_ENTRY_BYTES], uint32_t segment, uint32_t number,
                    struct disk_entry *entry);

/* Each segment has a slot in the table of contents: its head, and then its entries. */
uint64_t disk_head_offset(uint32_t segment_bytes, uint32_t segment);
uint64_t disk_entry_offset(uint32_t segment_bytes, uint32_t segment, uint32_t number);

/*
 * A block's checksum starts from its name and size, so it holds for no other block's bytes. Add the
 * bytes in order, in multiples of DISK_SUM_PIECE_BYTES but for the last. They are copied to `copy`
 * while the processor's cache has them, unless that is NULL.
 */
#define DISK_SUM_PIECE_BYTES (128 * KIB)

struct disk_sum disk_sum_start(const struct block_id *id, uint32_t size);
void disk_sum_add(struct disk_sum *sum, const uint8_t *bytes, size_t size, uint8_t *copy);

static inline bool disk_sum_equal(const struct disk_sum *a, const struct disk_sum *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* The room that a block takes. */
static inline uint32_t disk_room_for(uint32_t size)
{
    return (uint32_t)round_up(size, DISK_GRAIN);
}
