#include "cache/runway.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cache/rig.h"

#define HUGE_BYTES REGION_HUGE_PAGE_BYTES

static uint64_t committed_in(const struct region *region, size_t offset, size_t size)
{
    const size_t page_bytes = region_page_bytes(-1);
    uint8_t *pages = malloc(size / page_bytes);
    uint64_t bytes = 0;

    cr_assert_eq(mincore(region->base + offset, size, pages), 0);
    for (size_t i = 0; i < size / page_bytes; i++)
        bytes += pages[i] & 1 ? page_bytes : 0;
    free(pages);
    return bytes;
}

/* Of the room for blocks, which the roster follows. */
static uint64_t committed_bytes(const struct cache *cache)
{
    return committed_in(cache_region(cache), 0, cache_roster(cache)->plan.slots_offset);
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

/* mincore() does not count the small pages that fallocate() gives. */
Test(runway, a_new_arena_file_is_committed_before_its_first_fill)
{
    char path[64];

    (void)snprintf(path, sizeof path, "/dev/shm/warmfs-test-runway-%d", getpid());
    struct cache *cache =
        rig_open(&(struct cache_config){4 * BLOCK_BYTES, true, &policy_lru, .file = path});
    cr_assert_eq(unlink(path), 0);
    if (madvise(cache_region(cache)->base, 0, MADV_POPULATE_WRITE) < 0)
        cr_skip_test("committing memory needs Linux 5.14");
    cr_assert_eq(committed_bytes(cache), cache_roster(cache)->plan.slots_offset);
    rig_close(cache);
}

/* `map` has a character for each huge page: '#' if all of it is committed, and '.' if none. */
static void assert_committed(const struct region *arena, const char *map)
{
    for (size_t page = 0, at = 0; at < arena->size; page++, at += HUGE_BYTES) {
        size_t size = MIN(HUGE_BYTES, arena->size - at);

        cr_assert_eq(committed_in(arena, at, size), map[page] == '#' ? size : 0, "page %zu of %s",
                     page, map);
    }
}

/* Without runway_extend() its thread does nothing, so there is nothing to wait for. */
Test(runway, a_writer_commits_just_the_pages_that_it_reaches_and_no_byte_changes)
{
    const size_t capacity = 6 * HUGE_BYTES + 64 * KIB;
    const size_t written_at = 2 * HUGE_BYTES - 3; /* across two pages */
    const char written[] = "warmfs";
    uint8_t *expected = calloc(1, capacity);
    struct runway *runway;
    struct region arena;
    struct error err;

    assert_ok(region_create(&arena, "arena", capacity, true, &err), err);
    if (madvise(arena.base, 0, MADV_POPULATE_WRITE) < 0)
        cr_skip_test("committing memory needs Linux 5.14");
    assert_ok(runway_start(&arena, capacity, &runway, &err), err);
    assert_committed(&arena, ".......");

    runway_reach(runway, 4 * HUGE_BYTES, HUGE_BYTES);
    assert_committed(&arena, "....#..");
    runway_reach(runway, capacity - 1, 1);
    assert_committed(&arena, "....#.#");
    memcpy(arena.base + written_at, written, sizeof written);
    runway_reach(runway, written_at, sizeof written);
    assert_committed(&arena, ".##.#.#");

    memcpy(expected + written_at, written, sizeof written);
    cr_assert_eq(memcmp(arena.base, expected, capacity), 0);
    free(expected);
    runway_stop(runway);
    region_destroy(&arena);
}
