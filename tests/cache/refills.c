#include "cache/refills.h"

#include "tests/support/support.h"

TestSuite(refills, .init = skip_lone_thread_under_tsan);

static uint64_t capacity = GIB;

static struct block_id id_of(uint64_t number)
{
    struct block_id id = {0};

    pattern_fill(number, 0, id.file.bytes, sizeof id.file.bytes);
    return id;
}

/* One pass over `count` blocks from `first`, through a cache that evicts the oldest. Returns the
 * share of its bytes that were taken for refills. */
static double pass(struct refills *refills, uint64_t first, uint64_t count, uint32_t size)
{
    uint64_t fitting = capacity / size;
    uint64_t refilled = 0;

    for (uint64_t i = 0; i < count + fitting; i++) {
        const struct block_id leaving = id_of(first + i - fitting);
        const struct block_id coming = id_of(first + i);

        if (i >= fitting)
            refills_note_eviction(refills, &leaving, size);
        if (i < count)
            refilled += refills_note_fill(refills, &coming, size);
    }
    return (double)refilled / (double)(count * size);
}

static double share_of_second_pass(uint64_t caches, uint32_t size)
{
    struct refills refills = refills_for(capacity);
    uint64_t count = caches * capacity / size;

    cr_assert_eq(pass(&refills, 0, count, size), 0);
    double share = pass(&refills, 0, count, size);
    cr_assert_eq(pass(&refills, count, count, size), 0, "another dataset is cold");
    refills_free(&refills);
    return share;
}

Test(refills, large_blocks_are_counted_exactly)
{
    cr_assert_eq(share_of_second_pass(5, BLOCK_BYTES), 1);
}

Test(refills, small_blocks_are_counted_by_a_fair_sample)
{
    cr_assert_float_eq(share_of_second_pass(5, 16 * KIB), 1, 0.05);
}

Test(refills, a_small_cache_knows_a_dataset_40_times_its_size)
{
    cr_assert_geq(share_of_second_pass(40, MIB), 0.95);
}

Test(refills, a_large_cache_knows_more)
{
    capacity = 4 * GIB;
    cr_assert_geq(share_of_second_pass(160, BLOCK_BYTES), 0.95);
}
