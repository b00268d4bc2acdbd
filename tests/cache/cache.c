#include "cache/cache.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/thread.h"
#include "tests/support/support.h"

struct asker {
    struct cache_request request;
    struct block *to_fill;
    struct block *block;
    int code;
    _Atomic bool done;
};

static struct cache *cache;

static void create(uint64_t bytes)
{
    struct error err;

    assert_ok(cache_create(&(struct cache_config){bytes, false, &policy_lru}, &cache, &err), err);
}

static void destroy(void)
{
    cr_assert_eq(cache_stats(cache).pinned_blocks, 0);
    cache_destroy(cache);
}

static struct block_id id_of(uint32_t number)
{
    return (struct block_id){.index = number};
}

static void on_fill(struct cache_request *request, struct block *block)
{
    CONTAINER_OF(request, struct asker, request)->to_fill = block;
}

static void on_done(struct cache_request *request, struct block *block, const struct error *err)
{
    struct asker *asker = CONTAINER_OF(request, struct asker, request);

    asker->block = block;
    asker->code = block ? 0 : err->code;
    asker->done = true;
}

static bool ask(struct asker *asker, uint32_t number, uint32_t size, uint32_t need)
{
    *asker = (struct asker){{id_of(number), size, need, on_fill, on_done}};
    return cache_get(cache, &asker->request);
}

static void fill(struct block *block, uint32_t number, uint32_t size)
{
    pattern_fill(number, 0, cache_data(cache, block), size);
    cache_fill_advance(cache, block, size);
    cache_fill_end(cache, block, NULL);
}

/* Returns it pinned. */
static struct block *get(uint32_t number, uint32_t size)
{
    struct asker asker;

    ask(&asker, number, size, size);
    if (asker.to_fill)
        fill(asker.to_fill, number, size);
    cr_assert(asker.done && asker.block);
    cr_assert(pattern_matches(number, 0, cache_data(cache, asker.block), size));
    return asker.block;
}

static bool holds(uint32_t number)
{
    struct block_id id = id_of(number);

    return cache_holds(cache, &id);
}

Test(cache, misses_share_one_fill_and_each_is_answered_as_its_bytes_arrive)
{
    struct asker early;
    struct asker late;

    create(BLOCK_BYTES);
    ask(&late, 1, 1000, 1000);
    ask(&early, 1, 1000, 100);
    cr_assert(late.to_fill && !early.to_fill);
    cache_fill_advance(cache, late.to_fill, 99);
    cr_assert_not(early.done);
    cache_fill_advance(cache, late.to_fill, 1);
    cr_assert(early.done && !late.done && !holds(1));
    cache_fill_advance(cache, late.to_fill, 900);
    cache_fill_end(cache, late.to_fill, NULL);
    cr_assert(late.block == early.block && holds(1));
    cache_unpin(cache, early.block);
    cache_unpin(cache, late.block);
    destroy();
}

Test(cache, a_failed_fill_fails_those_still_waiting_and_is_not_kept)
{
    struct asker early;
    struct asker late;

    create(2 * BLOCK_BYTES);
    ask(&early, 1, 1000, 100);
    ask(&late, 1, 1000, 1000);
    pattern_fill(50, 0, cache_data(cache, early.to_fill), 100);
    cache_fill_advance(cache, early.to_fill, 100);
    cache_fill_end(cache, early.to_fill, &(struct error){-ESTALE, "changed"});
    cr_assert_eq(late.code, -ESTALE);

    cache_unpin(cache, get(1, 1000));
    cr_assert(pattern_matches(50, 0, cache_data(cache, early.block), 100));
    cache_unpin(cache, early.block);
    cr_assert_eq(cache_stats(cache).blocks, 1);
    destroy();
}

Test(cache, the_least_recently_used_goes_first_and_a_pinned_block_never)
{
    create(3 * BLOCK_BYTES);
    struct block *pinned = get(1, BLOCK_BYTES);
    cache_unpin(cache, get(2, BLOCK_BYTES));
    cache_unpin(cache, get(3, BLOCK_BYTES));
    cache_unpin(cache, get(2, BLOCK_BYTES));
    cache_unpin(cache, get(4, BLOCK_BYTES));
    cr_assert(holds(1) && holds(2) && !holds(3) && holds(4));
    cr_assert(pattern_matches(1, 0, cache_data(cache, pinned), BLOCK_BYTES));
    cache_unpin(cache, pinned);
    destroy();
}

Test(cache, small_files_take_about_their_size_and_make_way_for_a_whole_block)
{
    create(BLOCK_BYTES);
    for (uint32_t number = 0; number < 2000; number++)
        cache_unpin(cache, get(number, 1000));
    cr_assert_eq(cache_stats(cache).blocks, 2000);
    cache_unpin(cache, get(5000, BLOCK_BYTES));
    destroy();
}

Test(cache, without_room_a_reader_waits_for_an_unpin_or_its_deadline_and_prefetch_yields)
{
    struct block_id other = id_of(9);
    struct block *reserved;
    struct asker parked;

    create(BLOCK_BYTES);
    struct block *pinned = get(1, BLOCK_BYTES);
    cr_assert(ask(&parked, 2, 1000, 1000));
    cr_assert_not(cache_expire(cache, FOREVER_MS));
    cr_assert_eq(parked.code, -ENOBUFS);

    cr_assert(ask(&parked, 2, 1000, 1000));
    cr_assert_eq(cache_reserve(cache, &other, 1000, true, &reserved), -ENOSPC);
    cache_unpin(cache, pinned);
    fill(parked.to_fill, 2, 1000);
    cache_unpin(cache, parked.block);
    destroy();
}

static _Atomic int wrong_blocks;

static void fill_at_once(struct cache_request *request, struct block *block)
{
    fill(block, request->id.index, request->size);
}

static void *churn(void *seed)
{
    for (int round = 0; round < 1500; round++) {
        uint32_t number = (uint32_t)(random_next(seed) % 200);
        uint32_t size = number % 40 == 0 ? (uint32_t)BLOCK_BYTES : 1 + number * 997;
        struct asker asker = {{id_of(number), size, size, fill_at_once, on_done}};
        cache_get(cache, &asker.request);
        while (!asker.done)
            sched_yield();
        wrong_blocks += !pattern_matches(number, 0, cache_data(cache, asker.block), size);
        cache_unpin(cache, asker.block);
    }
    return NULL;
}

Test(cache, threads_that_fight_over_a_small_cache_get_the_right_bytes, .timeout = 300)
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
    destroy();
}

Test(block_id, every_field_of_a_file_changes_its_key)
{
    const struct file_ref files[] = {{"s", "p", "v", 1},   {"S", "p", "v", 1}, {"s", "P", "v", 1},
                                     {"s", "p", "V", 1},   {"s", "p", "v", 2}, {"sp", "", "v", 1},
                                     {"s", "p", "v", 1, 1}};

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        for (size_t k = 0; k < i; k++) {
            struct file_key keys[] = {file_key_of(&files[i]), file_key_of(&files[k])};
            cr_assert_arr_neq(&keys[0], &keys[1], sizeof *keys);
        }
    }
}
