#include <stdlib.h>
#include <sys/mman.h>

#include "tests/cache/rig.h"

/* Of the room for blocks, which the roster follows. */
static uint64_t committed_bytes(const struct cache *cache)
{
    const size_t page_bytes = region_page_bytes(-1);
    const size_t size = cache_roster_plan(cache)->slots_offset;
    uint8_t *pages = malloc(size / page_bytes);
    uint64_t bytes = 0;

    cr_assert_eq(mincore(cache_region(cache)->base, size, pages), 0);
    for (size_t i = 0; i < size / page_bytes; i++)
        bytes += pages[i] & 1 ? page_bytes : 0;
    free(pages);
    return bytes;
}

Test(runway, memory_is_committed_ahead_of_its_use_and_no_byte_changes)
{
    struct cache *cache = rig_open(&(struct cache_config){16 * BLOCK_BYTES, true, &policy_lru});

    cr_assert_eq(committed_bytes(cache), 0);
    if (madvise(cache_region(cache)->base, 1, MADV_POPULATE_WRITE) < 0)
        cr_skip_test("committing memory needs Linux 5.14");
    rig_read(cache, 1, BLOCK_BYTES);
    wait_until(committed_bytes(cache) >= 2 * BLOCK_BYTES);
    rig_read(cache, 1, BLOCK_BYTES);
    cr_assert_eq(committed_bytes(cache), 2 * BLOCK_BYTES);
    rig_close(cache);
}
