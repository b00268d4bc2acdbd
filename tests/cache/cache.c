#include "cache/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "cache/roster_view.h"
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
    cache_fill_advance(cache, block, size, (struct supply){0});
    cache_fill_end(cache, block, (struct supply){0}, NULL);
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
    cache_fill_advance(cache, late.to_fill, 99, (struct supply){0});
    cr_assert_not(early.done);
    cache_fill_advance(cache, late.to_fill, 1, (struct supply){0});
    cr_assert(early.done && !late.done && !holds(1));
    cache_fill_advance(cache, late.to_fill, 900, (struct supply){0});
    cache_fill_end(cache, late.to_fill, (struct supply){0}, NULL);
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
    cache_fill_advance(cache, early.to_fill, 100, (struct supply){0});
    cache_fill_end(cache, early.to_fill, (struct supply){0}, &(struct error){-ESTALE, "changed"});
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
    cr_assert_eq(cache_reserve(cache, &other, 1000, MOTIVE_AHEAD, &reserved), -ENOSPC);
    cache_unpin(cache, pinned);
    fill(parked.to_fill, 2, 1000);
    cache_unpin(cache, parked.block);
    destroy();
}

static void keep(uint32_t number, uint32_t size)
{
    struct block *block = get(number, size);

    cr_assert_eq(cache_keep(cache, block), 0);
    cache_unpin(cache, block);
}

Test(cache, kept_blocks_stay_until_released_and_leave_readers_room)
{
    struct block_id first = id_of(1);

    create(4 * BLOCK_BYTES);
    keep(1, BLOCK_BYTES);
    keep(2, BLOCK_BYTES);
    keep(2, BLOCK_BYTES);
    struct block *third = get(3, 1);
    cr_assert_eq(cache_keep(cache, third), -ENOSPC);
    cache_unpin(cache, third);
    cr_assert_eq(cache_drop(cache, &first), -EPERM);
    for (uint32_t number = 10; number < 20; number++)
        cache_unpin(cache, get(number, BLOCK_BYTES));
    cr_assert(holds(1) && holds(2));
    cache_release(cache, &first);
    for (uint32_t number = 20; number < 23; number++)
        cache_unpin(cache, get(number, BLOCK_BYTES));
    cr_assert(!holds(1) && holds(2));
    destroy();
}

Test(cache, small_kept_blocks_move_aside_for_a_large_one_and_keep_their_bytes)
{
    enum { SIZE = 100000, COUNT = 160 };

    create(4 * BLOCK_BYTES);
    for (uint32_t number = 0; number < COUNT; number++)
        if (number % 3 == 1)
            keep(number, SIZE + number);
        else
            cache_unpin(cache, get(number, SIZE));
    struct block *large[] = {get(1000, BLOCK_BYTES), get(1001, BLOCK_BYTES)};
    for (uint32_t number = 1; number < COUNT; number += 3) {
        cr_assert(holds(number));
        cache_unpin(cache, get(number, SIZE + number));
    }
    cache_unpin(cache, large[0]);
    cache_unpin(cache, large[1]);
    destroy();
}

Test(cache, they_do_so_when_there_is_nothing_to_evict_too)
{
    enum { SIZE = 100000, COUNT = 160 };

    create(4 * BLOCK_BYTES);
    for (uint32_t number = 0; number < COUNT; number++)
        if (number % 10 == 0)
            keep(number, SIZE);
        else
            cache_unpin(cache, get(number, SIZE));
    for (struct block_id id = id_of(0); id.index < COUNT; id.index++)
        cr_assert_eq(cache_drop(cache, &id), id.index % 10 == 0 ? -EPERM : 0);
    cache_unpin(cache, get(1000, BLOCK_BYTES));
    cr_assert_eq(cache_stats(cache).blocks, COUNT / 10 + 1);
    destroy();
}

Test(cache, a_dropped_block_goes_when_its_reader_lets_go_unless_another_comes)
{
    create(BLOCK_BYTES);
    for (uint32_t number = 0; number < 2; number++) {
        struct block_id id = id_of(number);
        struct block *block = get(number, 1000);

        cr_assert_eq(cache_drop(cache, &id), 0);
        cr_assert_not(holds(number));
        if (number == 1)
            cache_unpin(cache, get(number, 1000));
        cr_assert(pattern_matches(number, 0, cache_data(cache, block), 1000));
        cache_unpin(cache, block);
        cr_assert_eq(cache_stats(cache).blocks, number);
    }
    destroy();
}

static _Atomic int wrong_blocks;

static void fill_at_once(struct cache_request *request, struct block *block)
{
    fill(block, request->id.index, request->size);
}

static uint32_t size_of(uint32_t number)
{
    return number % 40 == 0 ? (uint32_t)BLOCK_BYTES : 1 + number * 997;
}

static void *churn(void *seed)
{
    for (int round = 0; round < 1500; round++) {
        uint32_t number = (uint32_t)(random_next(seed) % 200);
        uint32_t size = size_of(number);
        struct asker asker = {{id_of(number), size, size, fill_at_once, on_done}};
        cache_get(cache, &asker.request);
        while (!asker.done) {
            sched_yield();
            cache_expire(cache, 0); /* in case only a claim on the roster was in the way */
        }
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

/* A mount's end of the roster, through a mapping of its own. */
struct mount {
    struct region arena;
    struct roster_seat *seat;
    struct roster_view view;
};

static void create_shared(uint64_t bytes)
{
    struct error err;

    assert_ok(cache_create(&(struct cache_config){bytes, true, &policy_lru}, &cache, &err), err);
}

static int open_view(struct mount *mount, struct error *err)
{
    const uint8_t *seat = mount->arena.base + ((uint8_t *)mount->seat - cache_region(cache)->base);

    return roster_view_open(&mount->view, &mount->arena, seat, sizeof *mount->seat, err);
}

static struct mount join(void)
{
    struct mount mount = {.seat = cache_take_seat(cache)};
    struct error err;

    cr_assert(mount.seat);
    assert_ok(region_attach(&mount.arena, fcntl(cache_region(cache)->fd, F_DUPFD_CLOEXEC, 0), &err),
              err);
    assert_ok(open_view(&mount, &err), err);
    return mount;
}

static void leave(struct mount *mount)
{
    region_destroy(&mount->arena);
    cache_give_seat(cache, mount->seat);
}

static int claim(const struct mount *mount, uint32_t number, uint32_t size, const uint8_t **data)
{
    struct block_id id = id_of(number);

    return roster_view_claim(&mount->view, &id, size, data);
}

Test(roster, it_lists_whole_blocks_only_and_unlisted_ones_again_at_their_next_hit)
{
    const uint8_t *data;
    struct asker asker;

    create_shared(BLOCK_BYTES);
    cache_unpin(cache, get(1, 1000));
    struct mount mount = join();
    cr_assert_geq(claim(&mount, 1, 1000, &data), 0);
    const struct roster_plan *plan = cache_roster_plan(cache);
    memset(cache_region(cache)->base + plan->slots_offset, 0,
           plan->marks_offset - plan->slots_offset); /* as if others had taken its slot */
    cr_assert_eq(claim(&mount, 1, 1000, &data), -ENOENT);
    asker = (struct asker){{id_of(1), 1000, 1000, on_fill, on_done}};
    cr_assert(cache_get_if_there(cache, &asker.request));
    cache_unpin(cache, asker.block);
    cr_assert_geq(claim(&mount, 1, 1000, &data), 0);
    cr_assert(pattern_matches(1, 0, data, 1000));

    ask(&asker, 2, 1000, 1000);
    cache_fill_advance(cache, asker.to_fill, 999, (struct supply){0});
    cr_assert_eq(claim(&mount, 2, 1000, &data), -ENOENT);
    cache_fill_end(cache, asker.to_fill, (struct supply){0}, &(struct error){-EIO, "cut"});
    cr_assert_eq(claim(&mount, 2, 1000, &data), -ENOENT);
    leave(&mount);
    cr_assert_eq(cache_stats(cache).hits, 3);
    destroy();
}

/* Numbers in a row would spread over the buckets more evenly than keys do. */
static uint32_t scattered(uint32_t number)
{
    return number * number * 977 + number;
}

Test(roster, it_lists_next_to_all_of_a_cache_that_small_files_have_filled)
{
    enum { FILES = 2000, SIZE = 16 * KIB };
    const uint8_t *data;
    struct error err;
    int unlisted = 0;

    assert_ok(cache_create(
                  &(struct cache_config){FILES * cache_cost(SIZE) + 64 * KIB, true, &policy_auto},
                  &cache, &err),
              err);
    for (uint32_t number = 1; number <= FILES; number++) {
        struct asker asker = {
            {id_of(scattered(number)), SIZE, SIZE, on_fill, on_done, .length = SIZE}};

        cache_get(cache, &asker.request);
        fill(asker.to_fill, number, SIZE);
        cache_unpin(cache, asker.block);
    }
    struct mount mount = join();
    for (uint32_t number = 1; number <= FILES; number++) {
        int held = claim(&mount, scattered(number), SIZE, &data);

        if (held >= 0)
            roster_view_release(&mount.view, held);
        unlisted += held < 0;
    }
    cr_assert_leq(unlisted, 2);
    leave(&mount);
    destroy();
}

Test(roster, a_claim_holds_its_block_until_it_is_released_or_the_seat_is_given_back)
{
    const uint8_t *data;
    struct asker parked;

    create_shared(BLOCK_BYTES);
    struct mount mount = join();
    cache_unpin(cache, get(1, BLOCK_BYTES));
    for (uint32_t number = 1; number <= 2; number++) {
        int held = claim(&mount, number, BLOCK_BYTES, &data);
        cr_assert(ask(&parked, number + 1, BLOCK_BYTES, 1));
        cr_assert(cache_expire(cache, 0));
        cr_assert(pattern_matches(number, 0, data, BLOCK_BYTES));
        cr_assert_eq(claim(&mount, number, BLOCK_BYTES, &data), -ENOENT);
        if (number == 1)
            roster_view_release(&mount.view, held);
        else
            leave(&mount);
        cr_assert_not(cache_expire(cache, 0));
        fill(parked.to_fill, number + 1, BLOCK_BYTES);
        cache_unpin(cache, parked.block);
    }
    destroy();
}

Test(roster, a_block_that_was_read_by_it_is_not_the_next_to_go)
{
    const uint8_t *data;

    create_shared(3 * BLOCK_BYTES);
    struct mount mount = join();
    for (uint32_t number = 1; number <= 4; number++)
        cache_unpin(cache, get(number, BLOCK_BYTES));
    roster_view_release(&mount.view, claim(&mount, 2, BLOCK_BYTES, &data));
    cache_unpin(cache, get(5, BLOCK_BYTES));
    cr_assert(!holds(1) && holds(2) && !holds(3));
    leave(&mount);
    destroy();
}

static const struct mount *trapped;

static void evict_and_carry_on(int number)
{
    struct error err;

    cache_unpin(cache, get(2, BLOCK_BYTES));
    region_allow_writes(&trapped->arena, trapped->view.plan.marks_offset, trapped->arena.size,
                        &err);
}

/* Writing the claim faults, which stops the reader just there. */
Test(roster, a_block_that_goes_between_being_found_and_being_claimed_is_a_miss)
{
    const uint8_t *data;

    skip_under_tsan("its signal handler allocates, which ThreadSanitizer forbids");
    create_shared(BLOCK_BYTES);
    struct mount mount = join();
    cache_unpin(cache, get(1, BLOCK_BYTES));
    trapped = &mount;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = evict_and_carry_on}, NULL);
    cr_assert_eq(mprotect(mount.arena.base, mount.arena.size, PROT_READ), 0);
    cr_assert_eq(claim(&mount, 1, BLOCK_BYTES, &data), -ENOENT);
    cr_assert(holds(2));
    leave(&mount);
    destroy();
}

Test(roster, claims_and_seats_run_out_and_a_strange_layout_is_refused)
{
    const uint8_t *data;
    struct error err;

    create_shared(BLOCK_BYTES);
    struct mount mount = join();
    cache_unpin(cache, get(1, 1000));
    for (int i = 0; i < ROSTER_CLAIMS; i++)
        cr_assert_geq(claim(&mount, 1, 1000, &data), 0);
    cr_assert_eq(claim(&mount, 1, 1000, &data), -EBUSY);
    for (int i = 1; i < ROSTER_SEATS; i++)
        cr_assert(cache_take_seat(cache));
    cr_assert_null(cache_take_seat(cache));

    mount.seat->plan.buckets *= 1000;
    cr_assert_eq(open_view(&mount, &err), -EPROTO);
    mount.seat->plan.version++;
    cr_assert_eq(open_view(&mount, &err), -ENOTSUP);
    leave(&mount);
    destroy();
}

static _Atomic bool churn_over;
static _Atomic int roster_reads;

static void *read_by_roster(void *mount)
{
    uint64_t seed = 5;
    const uint8_t *data;

    while (!churn_over) {
        uint32_t number = (uint32_t)(random_next(&seed) % 200);
        int held = claim(mount, number, size_of(number), &data);
        if (held < 0)
            continue;
        sched_yield();
        wrong_blocks += !pattern_matches(number, 0, data, size_of(number));
        roster_view_release(&((struct mount *)mount)->view, held);
        roster_reads++;
    }
    return NULL;
}

Test(roster, readers_get_the_right_bytes_while_the_cache_churns, .timeout = 300)
{
    pthread_t readers[2];
    struct error err;

    create_shared(2 * BLOCK_BYTES);
    struct mount mount = join();
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
        assert_ok(thread_start(&readers[i], "reader", read_by_roster, &mount, &err), err);
    for (uint64_t seed = 1; roster_reads < 1000;)
        churn(&seed);
    churn_over = true;
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
        pthread_join(readers[i], NULL);
    cr_assert_eq(wrong_blocks, 0);
    leave(&mount);
    destroy();
}

/* Of the room for blocks, which the roster follows. */
static uint64_t committed_bytes(void)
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
    create_shared(16 * BLOCK_BYTES);
    cr_assert_eq(committed_bytes(), 0);
    if (madvise(cache_region(cache)->base, 1, MADV_POPULATE_WRITE) < 0)
        cr_skip_test("committing memory needs Linux 5.14");
    cache_unpin(cache, get(1, BLOCK_BYTES));
    wait_until(committed_bytes() >= 2 * BLOCK_BYTES);
    cache_unpin(cache, get(1, BLOCK_BYTES));
    cr_assert_eq(committed_bytes(), 2 * BLOCK_BYTES);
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
