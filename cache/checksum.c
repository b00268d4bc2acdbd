#include "cache/checksum.h"

#include <endian.h>
#include <xxhash.h>

#include "base/bytes.h"

/* The same hash with this processor's widest vectors, where the library is built with that. */
extern XXH64_hash_t XXH3_64bits_dispatch(const void *input, size_t size) __attribute__((weak));

uint64_t checksum_of_part(const void *bytes, size_t size)
{
    uint64_t sum =
        XXH3_64bits_dispatch ? XXH3_64bits_dispatch(bytes, size) : XXH3_64bits(bytes, size);

    return sum ?: 1;
}

uint64_t checksum_begin(const struct block_id *id, uint32_t offset, uint32_t length)
{
    uint8_t memory[sizeof id->file + 3 * sizeof(uint32_t)];
    struct writer name = writer_over(memory, sizeof memory);

    put_bytes(&name, &id->file, sizeof id->file);
    put_u32(&name, id->index);
    put_u32(&name, offset);
    put_u32(&name, length);
    return checksum_of_part(memory, sizeof memory);
}

uint64_t checksum_add(uint64_t sum, uint64_t part)
{
    const uint64_t both[] = {htole64(sum), htole64(part)};

    return checksum_of_part(both, sizeof both);
}

uint64_t checksum_of_range(const struct block_id *id, uint32_t offset, const void *bytes,
                           uint32_t length)
{
    uint64_t sum = checksum_begin(id, offset, length);

    for (uint32_t at = offset, end; at < offset + length; at = end) {
        end = checksum_part_end(at, offset + length);
        sum = checksum_add(sum, checksum_of_part((const uint8_t *)bytes + (at - offset), end - at));
    }
    return sum;
}
