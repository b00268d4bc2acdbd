/* Fills, pins, eviction and kept blocks, in one process. */
#include <errno.h>
#include <stdatomic.h>

#include "base/thread.h"
#include "tests/cache/rig.h"

static struct cache *cache;

static void create(uint64_t bytes)
{
    cache = rig_open(&(struct cache_config){bytes, false, &policy_lru});
}

Test(cache, misses_share_one_fill_and_each_is_answered_as_its_bytes_arrive)
{
    struct asker early;
    struct asker late;

    create(BLOCK_BYTES);
    rig_ask(cache, &late, 1, 1000, 1000);
    rig_ask(cache, &early, 1, 1000, 100);
    cr_assert(late.to_fill && !early.to_fill);
    cache_fill_advance(cache, late.to_fill, 99, (struct supply){0});
    cr_assert_not(early.done);
    cache_fill_advance(cache, late.to_fill, 1, (struct supply){0});
    cr_assert(early.done && !late.done && !rig_holds(cache, 1));
    cache_fill_advance(cache, late.to_fill, 900, (struct supply){0});
    cache_fill_end(cache, late.to_fill, (struct supply){0}, NULL);
    cr_assert(late.block == early.block && rig_holds(cache, 1));
    cache_unpin(cache, early.block);
    cache_unpin(cache, late.block);
    rig_close(cache);
}

Test(cache, a_failed_fill_fails_those_still_waiting_and_is_not_kept)
{
    struct asker early;
    struct asker late;

    create(2 * BLOCK_BYTES);
    rig_ask(cache, &early, 1, 1000, 100);
    rig_ask(cache, &late, 1, 1000, 1000);
    pattern_fill(50, 0, cache_data(cache, early.to_fill), 100);
    cache_fill_advance(cache, early.to_fill, 100, (struct supply){0});
    cache_fill_end(cache, early.to_fill, (struct supply){0}, &(struct error){-ESTALE, "changed"});
    cr_assert_eq(late.code, -ESTALE);

    rig_read(cache, 1, 1000);
    cr_assert(pattern_matches(50, 0, cache_data(cache, early.block), 100));
    cache_unpin(cache, early.block);
    cr_assert_eq(cache_stats(cache).blocks, 1);
    rig_close(cache);
}

Test(cache, the_least_recently_used_goes_first_and_a_pinned_block_never)
{
    create(3 * BLOCK_BYTES);
    struct block *pinned = rig_pin(cache, 1, BLOCK_BYTES);
    rig_read(cache, 2, BLOCK_BYTES);
    rig_read(cache, 3, BLOCK_BYTES);
    rig_read(cache, 2, BLOCK_BYTES);
    rig_read(cache, 4, BLOCK_BYTES);
    cr_assert(rig_holds(cache, 1) && rig_holds(cache, 2) && !rig_holds(cache, 3) &&
              rig_holds(cache, 4));
    cr_assert(pattern_matches(1, 0, cache_data(cache, pinned), BLOCK_BYTES));
    cache_unpin(cache, pinned);
    rig_close(cache);
}

Test(cache, small_files_take_about_their_size_and_make_way_for_a_whole_block)
{
    create(BLOCK_BYTES);
    for (uint32_t number = 0; number < 2000; number++)
        rig_read(cache, number, 1000);
    cr_assert_eq(cache_stats(cache).blocks, 2000);
    rig_read(cache, 5000, BLOCK_BYTES);
    rig_close(cache);
}

Test(cache, without_room_a_reader_waits_for_an_unpin_or_its_deadline_and_prefetch_yields)
{
    struct block_id other = numbered(9);
    struct block *reserved;
    struct asker parked;

    create(BLOCK_BYTES);
    struct block *pinned = rig_pin(cache, 1, BLOCK_BYTES);
    cr_assert(rig_ask(cache, &parked, 2, 1000, 1000));
    cr_assert_not(cache_expire(cache, FOREVER_MS));
    cr_assert_eq(parked.code, -ENOBUFS);

    cr_assert(rig_ask(cache, &parked, 2, 1000, 1000));
    cr_assert_eq(cache_reserve(cache, &other, 1000, MOTIVE_AHEAD, &reserved), -ENOSPC);
    cache_unpin(cache, pinned);
    rig_fill_whole(cache, parked.to_fill, 2, 1000);
    cache_unpin(cache, parked.block);
    rig_close(cache);
}

static void keep(uint32_t number, uint32_t size)
{
    struct block *block = rig_pin(cache, number, size);

    cr_assert_eq(cache_keep(cache, block), 0);
    cache_unpin(cache, block);
}

Test(cache, kept_blocks_stay_until_released_and_leave_readers_room)
{
    struct block_id first = numbered(1);

    create(4 * BLOCK_BYTES);
    keep(1, BLOCK_BYTES);
    keep(2, BLOCK_BYTES);
    keep(2, BLOCK_BYTES);
    struct block *third = rig_pin(cache, 3, 1);
    cr_assert_eq(cache_keep(cache, third), -ENOSPC);
    cache_unpin(cache, third);
    cr_assert_eq(cache_drop(cache, &first), -EPERM);
    for (uint32_t number = 10; number < 20; number++)
        rig_read(cache, number, BLOCK_BYTES);
    cr_assert(rig_holds(cache, 1) && rig_holds(cache, 2));
    cache_release(cache, &first);
    for (uint32_t number = 20; number < 23; number++)
        rig_read(cache, number, BLOCK_BYTES);
    cr_assert(!rig_holds(cache, 1) && rig_holds(cache, 2));
    rig_close(cache);
}

Test(cache, small_kept_blocks_move_aside_for_a_large_one_and_keep_their_bytes)
{
    enum { SIZE = 100000, COUNT = 160 };

    create(4 * BLOCK_BYTES);
    for (uint32_t number = 0; number < COUNT; number++)
        if (number % 3 == 1)
            keep(number, SIZE + number);
        else
            rig_read(cache, number, SIZE);
    struct block *large[] = {rig_pin(cache, 1000, BLOCK_BYTES), rig_pin(cache, 1001, BLOCK_BYTES)};
    for (uint32_t number = 1; number < COUNT; number += 3) {
        cr_assert(rig_holds(cache, number));
        rig_read(cache, number, SIZE + number);
    }
    cache_unpin(cache, large[0]);
    cache_unpin(cache, large[1]);
    rig_close(cache);
}

Test(cache, they_do_so_when_there_is_nothing_to_evict_too)
{
    enum { SIZE = 100000, COUNT = 160 };

    create(4 * BLOCK_BYTES);
    for (uint32_t number = 0; number < COUNT; number++)
        if (number % 10 == 0)
            keep(number, SIZE);
        else
            rig_read(cache, number, SIZE);
    for (uint32_t number = 0; number < COUNT; number++) {
        const struct block_id id = numbered(number);

        cr_assert_eq(cache_drop(cache, &id), number % 10 == 0 ? -EPERM : 0);
    }
    rig_read(cache, 1000, BLOCK_BYTES);
    cr_assert_eq(cache_stats(cache).blocks, COUNT / 10 + 1);
    rig_close(cache);
}

Test(cache, a_dropped_block_goes_when_its_reader_lets_go_unless_another_comes)
{
    create(BLOCK_BYTES);
    for (uint32_t number = 0; number < 2; number++) {
        struct block_id id = numbered(number);
        struct block *block = rig_pin(cache, number, 1000);

        cr_assert_eq(cache_drop(cache, &id), 0);
        cr_assert_not(rig_holds(cache, number));
        if (number == 1)
            rig_read(cache, number, 1000);
        cr_assert(pattern_matches(number, 0, cache_data(cache, block), 1000));
        cache_unpin(cache, block);
        cr_assert_eq(cache_stats(cache).blocks, number);
    }
    rig_close(cache);
}

static _Atomic int wrong_blocks;

static void *churn(void *seed)
{
    wrong_blocks += rig_churn(cache, seed);
    return NULL;
}

Test(cache, threads_that_fight_over_a_small_cache_get_the_right_bytes)
{
    uint64_t seeds[] = {1, 2, 3, 4};
    pthread_t threads[ARRAY_SIZE(seeds)];
    struct error err;

    create(2 * BLOCK_BYTES);
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        assert_ok(thread_start(&threads[i], "churn", churn, &seeds[i], &err), err);
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(wrong_blocks, 0);
    cr_assert_gt(cache_stats(cache).evictions, 0);
    cr_assert_leq(cache_stats(cache).used_bytes, 2 * BLOCK_BYTES);
    rig_close(cache);
}
