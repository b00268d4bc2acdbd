#include "cache/disk_format.h"

#include <xxhash.h>

#include "base/bytes.h"

/* The same hash with this processor's widest vectors, where the library is built with that. */
extern XXH128_hash_t XXH3_128bits_dispatch(const void *input, size_t size) __attribute__((weak));

static const char magic[16] = "warmfs disk";

void disk_label_put(uint8_t out[DISK_LABEL_BYTES], struct disk_label label)
{
    struct writer writer = writer_over(out, DISK_LABEL_BYTES);

    put_bytes(&writer, magic, sizeof magic);
    put_u32(&writer, label.format);
    put_u32(&writer, label.segment_bytes);
    put_u64(&writer, XXH3_64bits(out, writer.size));
}

bool disk_label_get(const uint8_t bytes[DISK_LABEL_BYTES], struct disk_label *label)
{
    struct reader reader = reader_over(bytes + sizeof magic, DISK_LABEL_BYTES - sizeof magic);

    label->format = get_u32(&reader);
    label->segment_bytes = get_u32(&reader);
    return memcmp(bytes, magic, sizeof magic) == 0 &&
           get_u64(&reader) == XXH3_64bits(bytes, DISK_LABEL_BYTES - sizeof(uint64_t));
}

static uint64_t head_check(const uint8_t *bytes, uint32_t segment, uint32_t count)
{
    return XXH3_64bits_withSeed(bytes + sizeof(uint64_t),
                                DISK_HEAD_BYTES - sizeof(uint64_t) + count, segment);
}

void disk_head_put(uint8_t *out, uint32_t segment, const struct disk_head *head)
{
    struct writer writer = writer_over(out, DISK_HEAD_BYTES + head->count);
    struct writer check = writer_over(out, sizeof(uint64_t));

    put_u64(&writer, 0);
    put_u64(&writer, (uint64_t)head->used_unix_ms);
    put_u32(&writer, head->count);
    put_bytes(&writer, head->states, head->count);
    put_u64(&check, head_check(out, segment, head->count));
}

bool disk_head_get(const uint8_t *bytes, size_t size, uint32_t segment, struct disk_head *head)
{
    struct reader reader = reader_over(bytes, size);
    uint64_t check = get_u64(&reader);

    head->used_unix_ms = (int64_t)get_u64(&reader);
    head->count = get_u32(&reader);
    head->states = reader.next;
    if (reader.failed || head->count > reader.left)
        return false;
    return (check == 0 && head->count == 0) || check == head_check(bytes, segment, head->count);
}

static uint32_t entry_check(const uint8_t *bytes, uint32_t segment, uint32_t number)
{
    return (uint32_t)XXH3_64bits_withSeed(bytes, DISK_ENTRY_BYTES - sizeof(uint32_t),
                                          (uint64_t)segment << 32 | number);
}

void disk_entry_put(uint8_t out[DISK_ENTRY_BYTES], uint32_t segment, uint32_t number,
                    const struct disk_entry *entry)
{
    struct writer writer = writer_over(out, DISK_ENTRY_BYTES);

    put_bytes(&writer, &entry->id.file, sizeof entry->id.file);
    put_u32(&writer, entry->id.index);
    put_u32(&writer, entry->offset);
    put_u32(&writer, entry->size);
    put_bytes(&writer, &entry->sum, sizeof entry->sum);
    put_u32(&writer, entry_check(out, segment, number));
}

bool disk_entry_get(const uint8_t bytes[DISK_ENTRY_BYTES], uint32_t segment, uint32_t number,
                    struct disk_entry *entry)
{
    struct reader reader = reader_over(bytes, DISK_ENTRY_BYTES);

    get_bytes(&reader, &entry->id.file, sizeof entry->id.file);
    entry->id.index = get_u32(&reader);
    entry->offset = get_u32(&reader);
    entry->size = get_u32(&reader);
    get_bytes(&reader, &entry->sum, sizeof entry->sum);
    return get_u32(&reader) == entry_check(bytes, segment, number) && entry->size > 0 &&
           entry->size <= BLOCK_BYTES && entry->offset % DISK_GRAIN == 0;
}

uint64_t disk_head_offset(uint32_t segment_bytes, uint32_t segment)
{
    return (uint64_t)segment * (segment_bytes / 64);
}

uint64_t disk_entry_offset(uint32_t segment_bytes, uint32_t segment, uint32_t number)
{
    return disk_head_offset(segment_bytes, segment) + segment_bytes / DISK_GRAIN + DISK_GRAIN +
           (uint64_t)number * DISK_ENTRY_BYTES;
}

static struct disk_sum sum_of(const void *bytes, size_t size)
{
    XXH128_canonical_t digest;
    struct disk_sum sum;

    XXH128_canonicalFromHash(&digest, XXH3_128bits_dispatch ? XXH3_128bits_dispatch(bytes, size)
                                                            : XXH3_128bits(bytes, size));
    memcpy(sum.bytes, digest.digest, sizeof sum.bytes);
    return sum;
}

struct disk_sum disk_sum_start(const struct block_id *id, uint32_t size)
{
    uint8_t memory[sizeof id->file + 2 * sizeof(uint32_t)];
    struct writer name = writer_over(memory, sizeof memory);

    put_bytes(&name, &id->file, sizeof id->file);
    put_u32(&name, id->index);
    put_u32(&name, size);
    return sum_of(name.data, name.size);
}

void disk_sum_add(struct disk_sum *sum, const uint8_t *bytes, size_t size, uint8_t *copy)
{
    for (size_t done = 0; done < size; done += DISK_SUM_PIECE_BYTES) {
        size_t piece = MIN(size - done, DISK_SUM_PIECE_BYTES);
        const struct disk_sum pair[] = {*sum, sum_of(bytes + done, piece)};

        *sum = sum_of(pair, sizeof pair);
        if (copy)
            memcpy(copy + done, bytes + done, piece);
    }
}
