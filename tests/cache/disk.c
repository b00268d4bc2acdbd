/* What the disk tier holds: across restarts, under epochs, and on users' orders. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/cache/disk_rig.h"

#define EPOCH_MS 1000000

TestSuite(disk, .fini = disk_rig_end);

static void start(size_t folder_count, uint64_t bytes)
{
    disk_rig_prepare(folder_count, bytes);
    disk_rig_start();
}

static enum disk_holding holding(uint32_t n)
{
    struct block_id id = id_of(n);

    return disk_holding(disk, &id);
}

static int touch(uint32_t n, bool keep)
{
    struct block_id id = id_of(n);

    return disk_touch(disk, &id, keep);
}

static int drop(uint32_t n)
{
    struct block_id id = id_of(n);

    return disk_drop(disk, &id);
}

static void release(uint32_t n)
{
    struct block_id id = id_of(n);

    disk_release(disk, &id);
}

Test(disk, a_stop_writes_blocks_of_every_size_and_the_next_start_finds_them)
{
    const uint32_t sizes[] = {1,          4095, 4096, 4097, MIB - 1, MIB, MIB + 1, BLOCK_BYTES - 1,
                              BLOCK_BYTES};
    struct pending_write pending[ARRAY_SIZE(sizes)];

    start(2, 32 * MIB);
    for (uint32_t n = 0; n < ARRAY_SIZE(sizes); n++)
        cr_assert_eq(begin_write(&pending[n], n, sizes[n], AS_MISS), DISK_WRITE_QUEUED);
    disk_rig_restart();
    for (uint32_t n = 0; n < ARRAY_SIZE(sizes); n++) {
        cr_expect_eq(end_write(&pending[n]), 0);
        cr_expect(recall(n, sizes[n]), "%u bytes", sizes[n]);
    }
    cr_expect_not(recall(100, 4096));
    cr_expect_not(recall(1, 4096), "it has another size");
    cr_expect_eq(disk_stats(disk).blocks, ARRAY_SIZE(sizes));
    cr_expect_eq(disk_stats(disk).errors, 0);
}

static void order_at_once(uint32_t first, uint32_t count, uint32_t size)
{
    struct pending_write *pending = calloc(count, sizeof *pending);
    uint32_t failures = 0;

    for (uint32_t i = 0; i < count; i++)
        begin_write(&pending[i], first + i, size, AS_ORDER);
    for (uint32_t i = 0; i < count; i++)
        failures += end_write(&pending[i]) != 0;
    free(pending);
    cr_assert_eq(failures, 0);
}

Test(disk, a_segment_holds_as_many_tiny_blocks_as_it_has_grains)
{
    const uint32_t count = 16 * MIB / 4096;

    start(1, 16 * MIB);
    order_at_once(0, count, 100);
    disk_rig_restart();
    cr_expect_eq(count_recalled(0, count, 100), count);
}

Test(disk, a_changed_size_keeps_what_still_fits)
{
    struct stat status;

    start(1, 48 * MIB);
    store_all(0, 12, BLOCK_BYTES, AS_MISS);
    disk_config.bytes = 32 * MIB;
    disk_rig_restart();
    cr_expect_eq(count_recalled(0, 12, BLOCK_BYTES), 8);
    cr_expect(stat(disk_rig_file("data-0"), &status) == 0 && status.st_size == 32 * MIB);

    disk_config.bytes = GIB;
    disk_rig_restart();
    store_all(8, 8, BLOCK_BYTES, AS_MISS);
    cr_expect_eq(count_recalled(0, 16, BLOCK_BYTES), 16);
    cr_expect_eq(disk_stats(disk).errors, 0);
}

struct epoch {
    uint64_t written_bytes;
    uint32_t hits;
};

/* Each file is `run` blocks, which are read in order. */
static struct epoch run_epoch(uint32_t first, uint32_t count, uint32_t run, uint32_t size)
{
    static uint64_t seed;
    uint32_t files = count / run;
    uint32_t *order = calloc(files, sizeof *order);
    struct epoch epoch = {disk_stats(disk).written_bytes};

    for (uint32_t i = 0; i < files; i++) {
        uint32_t other = (uint32_t)(random_next(&seed) % (i + 1));

        order[i] = order[other];
        order[other] = i;
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t n = first + order[i / run] * run + i % run;

        disk_clock_ms += EPOCH_MS / count;
        if (recall(n, size))
            epoch.hits++;
        else
            store(n, size, AS_MISS);
    }
    free(order);
    epoch.written_bytes = disk_stats(disk).written_bytes - epoch.written_bytes;
    return epoch;
}

/* The dataset is twice the disk. */
static void check_epochs(size_t folder_count, uint64_t bytes, uint32_t run, uint32_t size)
{
    uint32_t held = (uint32_t)(bytes / size);
    uint64_t rewritten_bytes = 0;

    start(folder_count, bytes);
    cr_assert_eq(run_epoch(0, 2 * held, run, size).written_bytes, bytes);
    for (int i = 0; i < 4; i++) {
        struct epoch epoch = run_epoch(0, 2 * held, run, size);

        rewritten_bytes += epoch.written_bytes;
        cr_expect_geq(epoch.hits, held * 7 / 8);
    }
    cr_expect_leq(rewritten_bytes, bytes / 8, "%ju bytes", (uintmax_t)rewritten_bytes);

    for (int i = 0; i < 4; i++)
        run_epoch(2 * held, 2 * held, run, size);
    struct epoch fifth = run_epoch(2 * held, 2 * held, run, size);
    cr_expect_geq(fifth.hits, held * 7 / 8, "%u of %u", fifth.hits, held);
    cr_expect_leq(fifth.written_bytes, bytes / 8);
}

Test(disk, epochs_of_small_files_do_not_rewrite_it_yet_a_new_dataset_takes_over)
{
    check_epochs(2, 32 * MIB, 1, 64 * KIB);
}

Test(disk, epochs_of_large_files_do_not_rewrite_it_yet_a_new_dataset_takes_over)
{
    skip_under_tsan("it moves gigabytes, a block at a time; the epochs of small files do run");
    check_epochs(1, 128 * MIB, 4, BLOCK_BYTES);
}

static bool is_among_the_first(void *arg, const struct block_id *id)
{
    for (uint32_t n = 0; n < 16; n++) {
        struct block_id first = id_of(n);

        if (block_id_equal(id, &first))
            return true;
    }
    return false;
}

/* Misses a block twice in quick succession, long after all else. */
static void earn_a_place(uint32_t n)
{
    disk_clock_ms += EPOCH_MS;
    cr_assert_neq(store(n, MIB, AS_MISS), 0);
    cr_assert_eq(store(n, MIB, AS_MISS), 0);
}

Test(disk, what_is_read_from_ram_is_not_idle)
{
    disk_rig_prepare(1, 32 * MIB);
    disk_config.is_in_ram = is_among_the_first;
    disk_rig_start();
    store_all(0, 16, MIB, AS_MISS);
    disk_clock_ms++;
    store_all(16, 16, MIB, AS_MISS);
    earn_a_place(100);
    cr_expect_eq(count_recalled(0, 16, MIB), 16);
    cr_expect_eq(count_recalled(16, 16, MIB), 0);
}

Test(disk, one_busy_block_does_not_hold_a_segment_of_idle_ones)
{
    start(1, 32 * MIB);
    store_all(0, 16, MIB, AS_MISS);
    disk_clock_ms++;
    store_all(16, 16, MIB, AS_MISS);
    disk_clock_ms++;
    cr_assert(recall(0, MIB) && recall(0, MIB));
    earn_a_place(100);
    cr_expect_eq(count_recalled(16, 16, MIB), 16);
}

Test(disk, orders_displace_the_idlest_at_once_and_a_restart_remembers_which)
{
    start(1, 48 * MIB);
    store_all(0, 48, MIB, AS_MISS);
    disk_clock_ms += EPOCH_MS;
    cr_assert_eq(count_recalled(0, 16, MIB), 16);
    cr_assert_eq(touch(32, false), 0);
    cr_assert_eq(touch(16, false), 0);
    disk_clock_ms += EPOCH_MS;
    cr_assert_eq(drop(16), 0); /* so that its head is written with that age */
    cr_assert_eq(touch(0, false), 0);
    cr_assert_eq(touch(32, false), 0);
    disk_rig_restart();

    store_all(100, 16, MIB, AS_ORDER);
    cr_expect_eq(count_recalled(0, 16, MIB) + count_recalled(32, 16, MIB), 32);
    cr_expect_eq(count_recalled(100, 16, MIB), 16);
    cr_expect_eq(disk_stats(disk).evictions, 15);
}

/* Leaves the even blocks below 32 ordered, among odd ones that are not. */
static void order_every_other(void)
{
    start(1, 32 * MIB);
    store_all(0, 32, MIB, AS_MISS);
    for (uint32_t n = 0; n < 32; n += 2)
        cr_assert_eq(touch(n, false), 0);
}

Test(disk, a_load_displaces_the_neighbours_of_what_it_found_there)
{
    order_every_other();
    for (uint32_t n = 100; n < 116; n++) {
        disk_clock_ms++;
        cr_assert_eq(store(n, MIB, AS_ORDER), 0);
    }
    for (uint32_t n = 0; n < 32; n++)
        cr_expect_eq(recall(n, MIB), n % 2 == 0, "block %u", n);
    cr_expect_eq(count_recalled(100, 16, MIB), 16);
}

Test(disk, a_load_does_not_spare_what_an_earlier_one_found)
{
    order_every_other();
    disk_clock_ms += EPOCH_MS;
    store_all(100, 32, MIB, AS_ORDER);
    cr_expect_eq(count_recalled(100, 32, MIB), 32);
    cr_expect_eq(disk_stats(disk).written_bytes, 64 * MIB);
}

Test(disk, kept_blocks_stay_and_do_not_hold_their_neighbours)
{
    start(2, 32 * MIB);
    store_all(0, 32, MIB, AS_MISS);
    for (uint32_t n = 3; n < 32; n += 7)
        cr_assert_eq(touch(n, true), 0);
    cr_expect_eq(drop(3), -EPERM);
    for (uint32_t n = 100; n < 200; n++) {
        disk_clock_ms++;
        cr_assert_eq(store(n, MIB, AS_ORDER), 0);
    }
    cr_expect_eq(disk_stats(disk).kept_bytes, 5 * MIB);
    cr_expect_eq(holding(3), DISK_KEPT);
    disk_rig_restart();
    for (uint32_t n = 0; n < 32; n++)
        cr_expect_eq(recall(n, MIB), n % 7 == 3, "block %u", n);
    cr_expect_eq(disk_stats(disk).errors, 0);
}

static _Atomic bool is_churning;

static void *recall_kept(void *misses)
{
    while (is_churning)
        *(uint32_t *)misses += !recall(9, 100);
    return NULL;
}

Test(disk, a_segment_with_a_kept_block_never_runs_out_of_entries)
{
    const uint32_t count = 16 * MIB / 4096 - 1;
    uint32_t misses = 0;
    pthread_t reader;

    start(1, 16 * MIB);
    order_at_once(0, count + 1, 100);
    cr_assert_eq(touch(9, true), 0);
    is_churning = true;
    pthread_create(&reader, NULL, recall_kept, &misses);
    for (uint32_t round = 1; round <= 2; round++)
        order_at_once(round * 10000, count, 100);
    is_churning = false;
    pthread_join(reader, NULL);
    cr_expect_eq(misses, 0);
    cr_expect_eq(holding(9), DISK_KEPT);

    disk_rig_restart();
    cr_expect(recall(9, 100) && recall(20000, 100) && recall(20000 + count - 1, 100));
    cr_expect_eq(disk_stats(disk).used_bytes, 16 * MIB);
    cr_expect_eq(disk_stats(disk).errors, 0);
}

Test(disk, as_much_can_be_kept_as_it_says_whatever_the_sizes)
{
    const uint32_t size = 3 * MIB + 300 * KIB; /* four to a segment */

    start(2, 64 * MIB);
    store_all(1000, 64, MIB, AS_MISS);
    uint32_t count = (uint32_t)(disk_stats(disk).keepable_bytes / disk_cost(size));
    store_all(0, count, size, AS_PIN);
    cr_expect_eq(store(count, size, AS_PIN), -ENOSPC);
    release(0);
    cr_expect_eq(store(count, size, AS_PIN), 0);
    cr_expect_eq(count_recalled(1, count, size), count);
}

Test(disk, what_was_kept_is_spared_after_a_restart_until_the_replay_ends)
{
    start(1, 32 * MIB);
    store_all(0, 16, MIB, AS_PIN);
    disk_rig_restart();
    disk_rig_restart();
    cr_expect_eq(holding(0), DISK_HELD);
    store_all(100, 40, MIB, AS_ORDER);
    cr_expect_eq(count_recalled(0, 16, MIB), 16);

    cr_assert_eq(touch(5, true), 0);
    disk_end_replay(disk);
    disk_clock_ms++;
    store_all(200, 40, MIB, AS_ORDER);
    cr_expect_eq(count_recalled(0, 16, MIB), 1);
    cr_expect(recall(5, MIB));
}

struct settling {
    struct disk_barrier barrier;
    struct latch latch;
};

static void settled(struct disk_barrier *barrier)
{
    latch_open(&CONTAINER_OF(barrier, struct settling, barrier)->latch);
}

Test(disk, a_drop_is_on_the_disk_once_it_has_settled)
{
    struct settling settling = {{settled}, LATCH_INIT};
    char *copy[] = {(char *)temp_folder()};
    char command[1024];

    start(1, 16 * MIB);
    store_all(0, 2, 100, AS_MISS);
    cr_expect_eq(drop(0), 0);
    cr_expect_eq(drop(0), -ENOENT);
    disk_settle(disk, &settling.barrier);
    latch_wait(&settling.latch);

    (void)snprintf(command, sizeof command, "cp -a '%s' '%s'", disk_rig_file(""), copy[0]);
    cr_assert_eq(system(command), 0); // NOLINT(cert-env33-c): as a crash would leave it
    disk_config.folders = copy;
    disk_rig_restart();
    cr_expect(!recall(0, 100) && recall(1, 100));
}

Test(disk, the_room_of_dropped_blocks_is_used_again_without_displacing)
{
    start(1, 32 * MIB);
    store_all(0, 32, MIB, AS_MISS);
    cr_assert_neq(store(99, MIB, AS_MISS), 0);
    for (uint32_t n = 0; n < 32; n += 2)
        cr_assert_eq(drop(n), 0);
    store_all(100, 16, MIB, AS_MISS);
    disk_rig_restart();
    cr_expect_eq(count_recalled(0, 32, MIB), 16);
    cr_expect_eq(count_recalled(100, 16, MIB), 16);
}

#define CHURNED 600
#define CHURNED_KEPT_EVERY 10

static uint32_t churned_size(uint32_t n)
{
    return 1 + n * 7919 % (300 * KIB);
}

static _Atomic uint32_t kept_misses;

static void *churn(void *arg)
{
    uint64_t seed = (uintptr_t)arg;

    for (int i = 0; i < 1000; i++) {
        uint32_t n = (uint32_t)(random_next(&seed) % CHURNED);

        disk_clock_ms++;
        if (i % 7 == 0)
            drop(n);
        if (recall(n, churned_size(n)))
            continue;
        kept_misses += n % CHURNED_KEPT_EVERY == 0;
        store(n, churned_size(n), i % 2 ? AS_ORDER : AS_MISS);
    }
    return NULL;
}

Test(disk, reads_that_race_eviction_and_moves_are_right_and_never_miss_what_is_kept)
{
    pthread_t threads[6];

    start(2, 32 * MIB);
    for (uint32_t n = 0; n < CHURNED; n++)
        cr_assert_eq(store(n, churned_size(n), n % CHURNED_KEPT_EVERY ? AS_ORDER : AS_PIN), 0);
    for (uintptr_t i = 0; i < ARRAY_SIZE(threads); i++)
        pthread_create(&threads[i], NULL, churn, (void *)i);
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        pthread_join(threads[i], NULL);

    struct disk_stats before = disk_stats(disk);
    cr_expect_eq(kept_misses, 0);
    cr_expect_eq(before.errors, 0);
    cr_expect_gt(before.evictions, CHURNED);
    disk_rig_restart();
    cr_expect_eq(disk_stats(disk).used_bytes, before.used_bytes);
    cr_expect_eq(disk_stats(disk).errors, 0);
}
