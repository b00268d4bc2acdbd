/* Blocks that a mount finds and claims by itself, through a mapping of its own. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "tests/cache/rig.h"

static struct cache *cache;

static void create(uint64_t bytes)
{
    cache = rig_open(&(struct cache_config){bytes, true, &policy_lru});
}

static void leave(struct borrower *mount)
{
    region_destroy(&mount->arena);
    cache_give_seat(cache, mount->seat);
}

static int claim(const struct borrower *mount, uint32_t number, uint32_t size, const uint8_t **data)
{
    struct block_id id = numbered(number);

    return roster_view_claim(&mount->view, &id, size, data);
}

Test(roster, it_lists_whole_blocks_only_and_unlisted_ones_again_at_their_next_hit)
{
    const uint8_t *data;
    struct asker asker;

    create(BLOCK_BYTES);
    rig_read(cache, 1, 1000);
    struct borrower mount = rig_borrow(cache);
    cr_assert_geq(claim(&mount, 1, 1000, &data), 0);
    const struct roster_plan *plan = &cache_roster(cache)->plan;
    memset(cache_region(cache)->base + plan->slots_offset, 0,
           plan->marks_offset - plan->slots_offset); /* as if others had taken its slot */
    cr_assert_eq(claim(&mount, 1, 1000, &data), -ENOENT);
    asker = rig_asker(1, 1000, 1000);
    cr_assert(cache_get_if_there(cache, &asker.request));
    cache_unpin(cache, asker.block);
    cr_assert_geq(claim(&mount, 1, 1000, &data), 0);
    cr_assert(pattern_matches(1, 0, data, 1000));

    rig_ask(cache, &asker, 2, 1000, 1000);
    cache_fill_advance(cache, asker.to_fill, 999, (struct supply){0});
    cr_assert_eq(claim(&mount, 2, 1000, &data), -ENOENT);
    cache_fill_end(cache, asker.to_fill, (struct supply){0}, &(struct error){-EIO, "cut"});
    cr_assert_eq(claim(&mount, 2, 1000, &data), -ENOENT);
    leave(&mount);
    cr_assert_eq(cache_stats(cache).hits, 3);
    rig_close(cache);
}

/* Numbers in a row would spread over the buckets more evenly than keys do. */
static struct block_id scattered(uint32_t number)
{
    return (struct block_id){.index = number * number * 977 + number};
}

Test(roster, it_lists_next_to_all_of_a_cache_that_small_files_have_filled)
{
    enum { FILES = 2000, SIZE = 16 * KIB };
    const uint8_t *data;
    int unlisted = 0;

    cache =
        rig_open(&(struct cache_config){FILES * cache_cost(SIZE) + 64 * KIB, true, &policy_auto});
    for (uint32_t number = 1; number <= FILES; number++) {
        struct asker asker = rig_asker(number, SIZE, SIZE);

        asker.request.id = scattered(number);
        asker.request.length = SIZE;
        cache_get(cache, &asker.request);
        rig_fill_whole(cache, asker.to_fill, number, SIZE);
        cache_unpin(cache, asker.block);
    }
    struct borrower mount = rig_borrow(cache);
    for (uint32_t number = 1; number <= FILES; number++) {
        const struct block_id id = scattered(number);
        int held = roster_view_claim(&mount.view, &id, SIZE, &data);

        if (held >= 0)
            roster_view_release(&mount.view, held);
        unlisted += held < 0;
    }
    cr_assert_leq(unlisted, 2, "%d are not listed", unlisted);
    leave(&mount);
    rig_close(cache);
}

Test(roster, a_claim_holds_its_block_until_it_is_released_or_the_seat_is_given_back)
{
    const uint8_t *data;
    struct asker parked;

    create(BLOCK_BYTES);
    struct borrower mount = rig_borrow(cache);
    rig_read(cache, 1, BLOCK_BYTES);
    for (uint32_t number = 1; number <= 2; number++) {
        int held = claim(&mount, number, BLOCK_BYTES, &data);
        cr_assert(rig_ask(cache, &parked, number + 1, BLOCK_BYTES, 1));
        cr_assert(cache_expire(cache, 0));
        cr_assert(pattern_matches(number, 0, data, BLOCK_BYTES));
        cr_assert_eq(claim(&mount, number, BLOCK_BYTES, &data), -ENOENT);
        if (number == 1)
            roster_view_release(&mount.view, held);
        else
            leave(&mount);
        cr_assert_not(cache_expire(cache, 0));
        rig_fill_whole(cache, parked.to_fill, number + 1, BLOCK_BYTES);
        cache_unpin(cache, parked.block);
    }
    rig_close(cache);
}

Test(roster, the_workers_own_process_claims_blocks_without_one_of_the_seats)
{
    struct borrower own = {0};
    const uint8_t *data;
    struct asker parked;

    create(BLOCK_BYTES);
    cr_assert_not_null(cache_roster(cache));
    own.view = *cache_roster(cache);
    rig_read(cache, 1, BLOCK_BYTES);
    int held = claim(&own, 1, BLOCK_BYTES, &data);
    cr_assert(held >= 0 && rig_ask(cache, &parked, 2, BLOCK_BYTES, 1) && cache_expire(cache, 0));
    cr_assert(pattern_matches(1, 0, data, BLOCK_BYTES));
    roster_view_release(&own.view, held);
    cr_assert_not(cache_expire(cache, 0));
    rig_fill_whole(cache, parked.to_fill, 2, BLOCK_BYTES);
    cache_unpin(cache, parked.block);

    const struct cache_stats stats = cache_stats(cache);
    cr_assert(stats.hits == 1 && stats.by_roster.hits == 0 && stats.seats == 0);
    rig_close(cache);
}

Test(roster, a_dropped_block_goes_once_its_claim_has_ended)
{
    const struct block_id id = numbered(1);
    const uint8_t *data;

    create(BLOCK_BYTES);
    struct borrower mount = rig_borrow(cache);
    for (int turn = 0; turn < 4; turn++) {
        const bool is_read_again = turn % 2;
        struct asker asker = rig_asker(1, 1000, 1000);

        rig_read(cache, 1, 1000);
        struct block *pinned = turn >= 2 ? rig_pin(cache, 1, 1000) : NULL;
        int held = claim(&mount, 1, 1000, &data);
        cr_assert(held >= 0 && cache_drop(cache, &id) == 0);
        cr_assert_eq(claim(&mount, 1, 1000, &data), -ENOENT);
        if (pinned)
            cache_unpin(cache, pinned);
        cr_assert(cache_stats(cache).blocks == 1 && pattern_matches(1, 0, data, 1000));
        roster_view_release(&mount.view, held);
        if (is_read_again)
            cr_assert_not(cache_get_if_there(cache, &asker.request));
        cr_assert_eq(cache_stats(cache).blocks, 0);
    }
    leave(&mount);
    rig_close(cache);
}

Test(roster, a_block_that_was_read_by_it_is_not_the_next_to_go)
{
    const uint8_t *data;

    create(3 * BLOCK_BYTES);
    struct borrower mount = rig_borrow(cache);
    for (uint32_t number = 1; number <= 4; number++)
        rig_read(cache, number, BLOCK_BYTES);
    roster_view_release(&mount.view, claim(&mount, 2, BLOCK_BYTES, &data));
    rig_read(cache, 5, BLOCK_BYTES);
    cr_assert(!rig_holds(cache, 1) && rig_holds(cache, 2) && !rig_holds(cache, 3));
    leave(&mount);
    rig_close(cache);
}

static const struct borrower *trapped;

static void evict_and_carry_on(int number)
{
    struct error err;

    rig_read(cache, 2, BLOCK_BYTES);
    region_allow_writes(&trapped->arena, trapped->view.plan.marks_offset, trapped->arena.size,
                        &err);
}

/* Writing the claim faults, which stops the reader just there. */
Test(roster, a_block_that_goes_between_being_found_and_being_claimed_is_a_miss)
{
    const uint8_t *data;

    skip_under_tsan("its signal handler allocates, which ThreadSanitizer forbids");
    create(BLOCK_BYTES);
    struct borrower mount = rig_borrow(cache);
    rig_read(cache, 1, BLOCK_BYTES);
    trapped = &mount;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = evict_and_carry_on}, NULL);
    cr_assert_eq(mprotect(mount.arena.base, mount.arena.size, PROT_READ), 0);
    cr_assert_eq(claim(&mount, 1, BLOCK_BYTES, &data), -ENOENT);
    cr_assert(rig_holds(cache, 2));
    leave(&mount);
    rig_close(cache);
}

Test(roster, claims_and_seats_run_out_and_a_strange_layout_is_refused)
{
    const uint8_t *data;
    struct error err;

    create(BLOCK_BYTES);
    struct borrower mount = rig_borrow(cache);
    rig_read(cache, 1, 1000);
    for (int i = 0; i < ROSTER_CLAIMS; i++)
        cr_assert_geq(claim(&mount, 1, 1000, &data), 0);
    cr_assert_eq(claim(&mount, 1, 1000, &data), -EBUSY);
    for (int i = 1; i < ROSTER_SEATS; i++)
        cr_assert(cache_take_seat(cache));
    cr_assert_null(cache_take_seat(cache));

    mount.seat->plan.buckets *= 1000;
    cr_assert_eq(rig_open_view(cache, &mount, &err), -EPROTO);
    mount.seat->plan.version++;
    cr_assert_eq(rig_open_view(cache, &mount, &err), -ENOTSUP);
    leave(&mount);
    rig_close(cache);
}

static _Atomic bool churn_over;
static _Atomic int roster_reads, wrong_blocks;

static void *read_by_roster(void *mount)
{
    uint64_t seed = 5;
    const uint8_t *data;

    while (!churn_over) {
        uint32_t number = (uint32_t)(random_next(&seed) % RIG_CHURNED);
        int held = claim(mount, number, rig_churned_size(number), &data);
        if (held < 0)
            continue;
        sched_yield();
        wrong_blocks += !pattern_matches(number, 0, data, rig_churned_size(number));
        roster_view_release(&((struct borrower *)mount)->view, held);
        roster_reads++;
    }
    return NULL;
}

Test(roster, readers_get_the_right_bytes_while_the_cache_churns)
{
    pthread_t readers[2];
    struct error err;

    create(2 * BLOCK_BYTES);
    struct borrower mount = rig_borrow(cache);
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
        assert_ok(thread_start(&readers[i], "reader", read_by_roster, &mount, &err), err);
    for (uint64_t seed = 1; roster_reads < 1000;)
        wrong_blocks += rig_churn(cache, &seed);
    churn_over = true;
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
        pthread_join(readers[i], NULL);
    cr_assert_eq(wrong_blocks, 0);
    leave(&mount);
    rig_close(cache);
}
