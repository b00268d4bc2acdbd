/* What docs/caching.md promises of the default policy, on seeded traces. */
#include <math.h>
#include <stdlib.h>

#include "tests/client/replay.h"
#include "tests/support/support.h"

TestSuite(traces, .init = skip_lone_thread_under_tsan);

struct shape {
    const char *name;
    uint64_t min_bytes, max_bytes;
    struct replay_config config;
};

static const struct shape shapes[] = {
    {"16 KiB", 16 * KIB, 16 * KIB, {32 * MIB, &policy_auto, 8}},
    {"16 KiB by roster", 16 * KIB, 16 * KIB, {32 * MIB, &policy_auto, 8, true, true}},
    {"110 KB", 110000, 110000, {256 * MIB, &policy_auto, 8, true}},
    {"20 to 200 KB", 20000, 200000, {256 * MIB, &policy_auto, 8, true}},
    {"up to a block", 1000, BLOCK_BYTES, {2 * GIB, &policy_auto, 8, true}},
    {"64 MiB", 64 * MIB, 64 * MIB, {GIB, &policy_auto, 4, true}},
    {"64 MiB by roster", 64 * MIB, 64 * MIB, {GIB, &policy_auto, 4, true, true}},
    {"shards", 50 * MIB, 150 * MIB, {8 * GIB, &policy_auto, 32, true}},
    {"shards, no prefetch", 50 * MIB, 150 * MIB, {8 * GIB, &policy_auto, 8}},
};

/* A dataset of so many hundredths of the cache. */
static struct fileset dataset(const struct shape *shape, uint32_t name, uint64_t percent)
{
    return fileset_of(name, shape->config.cache_bytes * percent / 100, shape->min_bytes,
                      shape->max_bytes);
}

static void run_epochs(struct replay *replay, const struct fileset *files, uint64_t count)
{
    for (uint64_t epoch = 1; epoch <= count; epoch++)
        replay_epoch(replay, files, epoch);
}

static double cached_share(struct replay *replay, const struct fileset *files)
{
    return (double)replay_cached_bytes(replay, files) / (double)fileset_bytes(files);
}

static void check_epochs(const struct shape *shape, uint64_t quarters, bool repeats_order,
                         double least_of_share)
{
    struct replay replay = replay_start(shape->config);
    struct fileset files = dataset(shape, 1, 400 / quarters);
    double fits = (double)shape->config.cache_bytes / (double)fileset_bytes(&files);

    for (uint64_t epoch = 1; epoch <= 8; epoch++) {
        double hits = replay_epoch(&replay, &files, repeats_order ? 0 : epoch);

        cr_expect(epoch < 3 || hits >= least_of_share * fits,
                  "%s: epoch %ju hit %.3f where %.3f fits", shape->name, (uintmax_t)epoch, hits,
                  fits);
    }
    replay_end(&replay);
}

Test(traces, shuffled_epochs_hit_nearly_the_share_that_fits)
{
    for (const struct shape *shape = shapes; shape < shapes + ARRAY_SIZE(shapes); shape++)
        for (uint64_t quarters = 1; quarters <= 3; quarters++)
            check_epochs(shape, quarters, false, 0.93);
}

Test(traces, so_do_epochs_whose_order_repeats)
{
    for (const struct shape *shape = shapes; shape < shapes + ARRAY_SIZE(shapes); shape++)
        for (uint64_t quarters = 1; quarters <= 3; quarters++)
            check_epochs(shape, quarters, true, 0.93);
}

Test(traces, so_do_epochs_that_read_half_of_each_block)
{
    const uint64_t sizes[] = {110000, 128 * MIB};

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        struct replay replay = replay_start((struct replay_config){2 * GIB, &policy_auto, 4});
        struct fileset files = fileset_of(1, 4 * GIB, sizes[i], sizes[i]);

        replay.reads_halves = true;
        run_epochs(&replay, &files, 5);
        cr_expect_geq(replay_epoch(&replay, &files, 6), 0.93 * 0.5);
        replay_end(&replay);
    }
}

static void check_two_jobs(uint64_t times_the_cache, double least_hits)
{
    struct replay replay = replay_start((struct replay_config){256 * MIB, &policy_auto});
    struct fileset files = fileset_of(1, times_the_cache * 256 * MIB, 110000, 110000);

    for (uint64_t epoch = 1; epoch <= 8; epoch++) {
        uint32_t *orders[] = {replay_shuffle(&files, epoch), replay_shuffle(&files, 100 + epoch)};
        double hits = 0;

        for (uint32_t i = 0; i < 2 * files.count; i++)
            hits += replay_files(&replay, &files, &orders[i % 2][i / 2], 1) / (2 * files.count);
        cr_expect(epoch < 4 || hits >= least_hits, "epoch %ju hit %.3f", (uintmax_t)epoch, hits);
        free(orders[0]);
        free(orders[1]);
    }
    replay_end(&replay);
}

Test(traces, so_do_two_jobs_with_their_own_orders_by_their_fourth_epoch)
{
    check_two_jobs(2, 0.9 * 0.5);
}

Test(traces, they_fall_a_fifth_short_where_a_quarter_fits)
{
    check_two_jobs(4, 0.19);
}

Test(traces, large_files_in_a_small_cache_fall_an_eighth_short_at_most)
{
    const struct shape shape = {"", 64 * MIB, 64 * MIB, {256 * MIB, &policy_auto, 4, true, true}};

    for (uint64_t quarters = 1; quarters <= 3; quarters++)
        check_epochs(&shape, quarters, false, 0.87);
}

/* Also shows that the replay can tell a poor policy from a good one. */
Test(traces, lru_hits_about_15_percent_where_half_fits)
{
    struct replay replay = replay_start((struct replay_config){256 * MIB, &policy_lru});
    struct fileset files = fileset_of(1, 512 * MIB, 110000, 110000);

    run_epochs(&replay, &files, 2);
    cr_assert_float_eq(replay_epoch(&replay, &files, 3), 0.153, 0.02);
    replay_end(&replay);
}

static void check_takeover(const struct shape *shape, uint64_t old_percent, uint64_t new_percent)
{
    struct replay replay = replay_start(shape->config);
    struct fileset old = dataset(shape, 1, old_percent);
    struct fileset new = dataset(shape, 2, new_percent);

    run_epochs(&replay, &old, 3);
    run_epochs(&replay, &new, 3);
    double hits = replay_epoch(&replay, &new, 4);
    cr_expect_geq(hits, 0.95, "%s: %ju%% after %ju%% hit %.3f", shape->name, (uintmax_t)new_percent,
                  (uintmax_t)old_percent, hits);
    replay_end(&replay);
}

Test(traces, a_new_dataset_that_fits_is_cached_by_its_fourth_epoch)
{
    for (const struct shape *shape = shapes; shape < shapes + ARRAY_SIZE(shapes); shape++) {
        check_takeover(shape, 200, 95);
        check_takeover(shape, 95, 95);
        check_takeover(shape, 95, 20);
    }
    check_takeover(&(struct shape){"tiny", 784, 784, {15 * MIB, &policy_auto}}, 100, 55);
}

/* The history has 16 entries at most for each block that fits. */
Test(traces, a_new_dataset_far_larger_than_the_history_takes_over_too)
{
    const struct shape shape = {"", 110000, 110000, {64 * MIB, &policy_auto}};
    struct replay replay = replay_start(shape.config);
    struct fileset old = dataset(&shape, 1, 100);
    struct fileset new = dataset(&shape, 2, 4000);

    run_epochs(&replay, &old, 3);
    run_epochs(&replay, &new, 6);
    cr_assert_geq(replay_epoch(&replay, &new, 7), 0.9 / 40);
    replay_end(&replay);
}

Test(traces, a_scan_leaves_a_working_set_alone)
{
    for (const struct shape *shape = shapes; shape < shapes + ARRAY_SIZE(shapes); shape++) {
        struct replay replay = replay_start(shape->config);
        struct fileset working = dataset(shape, 1, 50);
        struct fileset scanned = dataset(shape, 2, 1000);

        run_epochs(&replay, &working, 2);
        replay_epoch(&replay, &scanned, 1);
        uint64_t lost = fileset_bytes(&working) - replay_cached_bytes(&replay, &working);
        uint64_t readers_need = MIN(shape->max_bytes, BLOCK_BYTES) * 3 * shape->config.readers;
        cr_expect_leq(lost, readers_need, "%s: %ju bytes are lost", shape->name, (uintmax_t)lost);
        replay_end(&replay);
    }
}

Test(traces, so_it_does_a_small_one_that_came_to_a_full_cache)
{
    struct replay replay = replay_start((struct replay_config){256 * MIB, &policy_auto});
    struct fileset old = fileset_of(1, 300 * MIB, 110000, 110000);
    struct fileset working = fileset_of(2, 5 * MIB, 110000, 110000);
    struct fileset scanned = fileset_of(3, 300 * MIB, 110000, 110000);

    run_epochs(&replay, &old, 1);
    run_epochs(&replay, &working, 5);
    run_epochs(&replay, &scanned, 1);
    cr_assert_geq(cached_share(&replay, &working), 0.99);
    replay_end(&replay);
}

/* Each rank is so many files behind the one before. */
static void check_scan_by_ranks(uint32_t ranks, uint32_t lag, double least_left)
{
    enum { FILES = 10000 };
    struct replay replay = replay_start((struct replay_config){256 * MIB, &policy_auto});
    struct fileset working = fileset_of(1, 230 * MIB, 110000, 110000);
    struct fileset scanned = {2, FILES, 110000, 110000};

    run_epochs(&replay, &working, 2);
    replay.fetched_bytes = 0;
    for (uint32_t first = 0; first < FILES + ranks * lag; first++)
        for (uint32_t rank = 0, number = first; rank < ranks; rank++, number -= lag)
            if (number < FILES)
                replay_files(&replay, &scanned, &number, 1);
    cr_expect_geq(cached_share(&replay, &working), least_left, "%u ranks", ranks);
    cr_expect_leq(replay.fetched_bytes, fileset_bytes(&scanned) * 110 / 100, "%u ranks", ranks);
    replay_end(&replay);
}

/* The cache holds 2,400 of the files. */
Test(traces, so_does_one_that_several_ranks_make_nearly_in_step)
{
    check_scan_by_ranks(8, 3, 0.99);
    check_scan_by_ranks(2, 120, 0.85);
    check_scan_by_ranks(8, 17, 0.85);
}

/* After every `drift` reads, if that is not 0, another file becomes the most popular. */
static uint32_t *zipf_trace(size_t length, uint32_t files, double skew, size_t drift)
{
    double *sums = calloc(files, sizeof *sums);
    uint32_t *trace = calloc(length, sizeof *trace);
    uint64_t random = 1;

    cr_assert(sums && trace);
    for (uint32_t rank = 0; rank < files; rank++)
        sums[rank] = (rank > 0 ? sums[rank - 1] : 0) + pow(rank + 1, -skew);
    for (size_t i = 0; i < length; i++) {
        double drawn = (double)(random_next(&random) >> 11) * 0x1p-53 * sums[files - 1];
        uint32_t low = 0;

        for (uint32_t high = files - 1; low < high;) {
            uint32_t middle = (low + high) / 2;
            if (sums[middle] < drawn)
                low = middle + 1;
            else
                high = middle;
        }
        trace[i] = (uint32_t)((low + files - (drift > 0 ? i / drift : 0) % files) % files);
    }
    free(sums);
    return trace;
}

struct zipf {
    uint64_t times_the_cache;
    double skew;
    size_t drift;
    bool is_takeover; /* the first reads in a cache that is full of other data */
};

/* The lesser of the default's leads, with and without a roster. LRU hears of each read. */
static double lead_over_lru(struct zipf zipf)
{
    const struct replay_config configs[] = {{64 * MIB, &policy_auto, .roster = true},
                                            {64 * MIB, &policy_auto},
                                            {64 * MIB, &policy_lru}};
    size_t length = zipf.is_takeover ? 10000 : 60000;
    struct fileset files = fileset_of(1, zipf.times_the_cache * 64 * MIB, 20000, 200000);
    struct fileset old = fileset_of(2, 100 * MIB, 20000, 200000);
    uint32_t *trace = zipf_trace(length, files.count, zipf.skew, zipf.drift);
    double hits[ARRAY_SIZE(configs)];

    for (size_t i = 0; i < ARRAY_SIZE(configs); i++) {
        struct replay replay = replay_start(configs[i]);

        run_epochs(&replay, &old, zipf.is_takeover ? 3 : 0);
        hits[i] = replay_files(&replay, &files, trace, length);
        replay_end(&replay);
    }
    free(trace);
    return MIN(hits[0], hits[1]) - hits[2];
}

Test(traces, zipf_traffic_hits_no_less_than_with_lru_and_little_less_while_it_changes)
{
    for (int tenths = 6; tenths <= 12; tenths += 2) {
        for (uint64_t times = 2; times <= 50; times *= 5) {
            double skew = tenths / 10.0;

            cr_expect_geq(lead_over_lru((struct zipf){times, skew}), 0, "skew %.1f", skew);
            cr_expect_geq(lead_over_lru((struct zipf){times, skew, .drift = 20}), -0.04,
                          "skew %.1f", skew);
            cr_expect_geq(lead_over_lru((struct zipf){times, skew, .is_takeover = true}), -0.04,
                          "skew %.1f", skew);
        }
    }
}

Test(traces, space_goes_from_small_files_to_large_ones_and_back)
{
    const uint64_t sizes[] = {16 * KIB, 16 * MIB, 110000, 16 * MIB, 16 * KIB};
    const struct policy_ops *policies[] = {&policy_auto, &policy_lru};

    for (int i = 0; i < 2; i++) {
        struct replay replay =
            replay_start((struct replay_config){256 * MIB, policies[i], 2, true});

        for (uint32_t turn = 0; turn < ARRAY_SIZE(sizes); turn++) {
            struct fileset files = fileset_of(turn, 384 * MIB, sizes[turn], sizes[turn]);

            run_epochs(&replay, &files, 4);
            double filled = (double)replay_cached_bytes(&replay, &files) / (double)(256 * MIB);
            cr_expect_geq(filled, 0.85, "policy %d, turn %u: %.3f", i, turn, filled);
        }
        replay_end(&replay);
    }
}
