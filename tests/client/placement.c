#include "client/placement.h"

#include <math.h>

#include "tests/support/support.h"

#define KEYS 100000
#define WORKERS 50

static struct contender workers[WORKERS + 1];

static void make_workers(void)
{
    uint64_t state = 1;

    for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
        workers[i] = (struct contender){random_next(&state), (i % 4 + 1) * GIB};
}

TestSuite(placement, .init = make_workers);

static uint64_t key_of(uint32_t index)
{
    return placement_block_key(&(struct block_id){.index = index});
}

static size_t first_of(uint64_t key, size_t count)
{
    struct rank first;

    cr_assert_eq(placement_rank(key, workers, count, 0, &first, 1), 1);
    return first.index;
}

/* Mounts of different releases would otherwise fetch and keep everything twice. */
Test(placement, the_formula_is_frozen)
{
    const struct block_id block = {{"0123456789abcdef"}, 7};
    const struct contender worker = {UINT64_C(0x0123456789abcdef), GIB};

    cr_assert_eq(placement_block_key(&block), UINT64_C(0xb5c9aa9d3ebd6770));
    cr_assert_eq(placement_directory_key("s3://bucket", "a/b/c", 3), UINT64_C(0x25f753efe1aff56e));
    cr_assert(fabs(placement_score(42, &worker) * GIB - 0.3276388475250649) < 1e-12);
}

Test(placement, shares_follow_capacity)
{
    unsigned shares[WORKERS] = {0};
    double total = 0;

    for (uint32_t i = 0; i < KEYS; i++)
        shares[first_of(key_of(i), WORKERS)]++;
    for (size_t i = 0; i < WORKERS; i++)
        total += (double)workers[i].capacity_bytes;
    for (size_t i = 0; i < WORKERS; i++) {
        double due = KEYS * (double)workers[i].capacity_bytes / total;
        cr_assert(fabs(shares[i] - due) < 4 * sqrt(due), "%u for %.0f", shares[i], due);
    }
}

Test(placement, a_new_worker_takes_keys_from_the_others_and_moves_no_more)
{
    unsigned moved = 0;

    for (uint32_t i = 0; i < KEYS; i++) {
        size_t now = first_of(key_of(i), WORKERS + 1);
        moved += now == WORKERS;
        cr_assert(now == WORKERS || now == first_of(key_of(i), WORKERS));
    }
    cr_assert(moved > KEYS * 3 / 126 * 9 / 10 && moved < KEYS * 3 / 126 * 11 / 10, "%u", moved);
}

Test(placement, ranks_are_in_order_of_score_and_go_on_after_any_of_them)
{
    for (uint32_t i = 0; i < 1000; i++) {
        struct rank all[WORKERS + 1];
        struct rank next[3];

        cr_assert_eq(placement_rank(key_of(i), workers, WORKERS, 0, all, WORKERS + 1), WORKERS);
        for (size_t k = 1; k < WORKERS; k++)
            cr_assert(all[k - 1].score < all[k].score &&
                      all[k].score == placement_score(key_of(i), &workers[all[k].index]));
        cr_assert_eq(placement_rank(key_of(i), workers, WORKERS, all[4].score, next, 3), 3);
        for (size_t k = 0; k < 3; k++)
            cr_assert_eq(next[k].index, all[5 + k].index);
    }
}
