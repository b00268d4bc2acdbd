#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/checksum.h"
#include "tests/cache/rig.h"

#define SMALL 100000

static char path[64];
static struct cache_config config = {3 * BLOCK_BYTES, true, &policy_lru, .file = path,
                                     .checks_lazily = true};

static void name_file(void)
{
    (void)snprintf(path, sizeof path, "/dev/shm/warmfs-test-arena-%d", getpid());
}

static void remove_file(void)
{
    (void)unlink(path);
}

TestSuite(vault, .init = name_file, .fini = remove_file);

static struct cache *restart(struct cache *cache)
{
    cache_destroy(cache);
    return rig_open(&config);
}

static void overwrite(uint64_t offset, const void *bytes, size_t size)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    cr_assert_eq(pwrite(fd, bytes, size, (off_t)offset), (ssize_t)size);
    close(fd);
}

static uint64_t offset_of(struct cache *cache, uint32_t number, uint32_t size)
{
    struct block *block = rig_get(cache, number, size).block;
    uint64_t offset = rig_offset(cache, block);

    cache_unpin(cache, block);
    return offset;
}

static uint64_t records_offset(const struct cache *cache)
{
    return cache_region(cache)->size;
}

Test(vault, whole_blocks_come_back_and_a_damaged_or_misnamed_one_is_a_miss)
{
    struct cache *cache = rig_open(&config);
    const struct block_id other = numbered(9);

    for (uint32_t number = 0; number < 3; number++)
        cr_assert(rig_read(cache, number, SMALL));
    overwrite(offset_of(cache, 1, SMALL) + SMALL - 1, "!", 1);
    overwrite(records_offset(cache) + 2 * sizeof(struct record), &other, sizeof other);
    cache = restart(cache);
    cr_assert(rig_holds(cache, 0) && cache_stats(cache).unchecked_blocks == 3);
    cr_assert_not(cache_get_if_there(cache, &(struct cache_request){numbered(1), SMALL, 1}));
    cr_assert_not(rig_read(cache, 0, SMALL));
    cr_assert(rig_read(cache, 1, SMALL) && rig_read(cache, 9, SMALL));
    cr_assert_eq(cache_stats(cache).damaged_blocks, 2);
    cr_assert_eq(cache_stats(cache).blocks, 3);
    cache_destroy(cache);
}

Test(vault, blocks_that_nobody_asks_for_are_checked_too)
{
    struct cache *cache = rig_open(&config);

    for (uint32_t number = 0; number < 3000; number++)
        rig_read(cache, number, 1000);
    overwrite(offset_of(cache, 7, 1000), "!", 1);
    config.checks_lazily = false;
    cache = restart(cache);
    wait_until(cache_stats(cache).unchecked_blocks == 0);
    cr_assert(cache_stats(cache).blocks == 2999 && !rig_holds(cache, 7));
    cache_destroy(cache);
}

Test(vault, garbage_in_the_records_costs_only_blocks)
{
    struct cache *cache = rig_open(&config);
    uint64_t random = 1;

    for (int round = 0; round < 50; round++) {
        for (uint32_t number = 0; number < 100; number++)
            rig_read(cache, number, 1 + number * 97);
        uint64_t records = records_offset(cache);
        cache_destroy(cache);
        for (int i = 0; i < 40; i++)
            overwrite(records + random_next(&random) % (100 * sizeof(struct record)),
                      &(uint8_t){(uint8_t)(random_next(&random) % (i % 2 ? 256 : 4))}, 1);
        cache = rig_open(&config);
    }
    cr_assert_gt(cache_stats(cache).recovered_blocks, 30);
    cache_destroy(cache);
}

Test(vault, blocks_that_were_kept_are_the_last_to_go_until_they_are_kept_again)
{
    config.policy = &policy_auto;
    struct cache *cache = rig_open(&config);
    struct block *block = rig_get(cache, 0, BLOCK_BYTES).block;

    cr_assert_eq(cache_keep(cache, block), 0);
    cache_unpin(cache, block);
    rig_read(cache, 1, BLOCK_BYTES);
    rig_read(cache, 2, BLOCK_BYTES);
    cache = restart(cache);
    for (uint32_t number = 3; number < 8; number++)
        rig_read(cache, number, BLOCK_BYTES);
    cr_assert_not(rig_read(cache, 0, BLOCK_BYTES));
    cache_destroy(cache);
}

Test(vault, a_lease_and_a_claim_hold_their_blocks_through_restarts_until_the_mount_has_gone)
{
    struct cache *cache = rig_open(&config);
    struct borrower mount = rig_borrow(cache);
    struct block *leased = rig_get(cache, 0, BLOCK_BYTES).block;
    const uint8_t *data[] = {mount.arena.base + rig_offset(cache, leased), NULL};
    const struct block_id claimed = numbered(1);

    cr_assert(cache_lend(cache, leased));
    rig_read(cache, 1, BLOCK_BYTES);
    cr_assert_geq(roster_view_claim(&mount.view, &claimed, BLOCK_BYTES, &data[1]), 0);
    cache_stop(cache); /* as a worker does, which then ends every loan */
    cache_unpin(cache, leased);
    cache_give_seat(cache, mount.seat);
    for (uint32_t number = 2; number < 11; number++) {
        cache = number % 3 == 2 ? restart(cache) : cache;
        rig_read(cache, number, BLOCK_BYTES);
    }
    for (uint32_t number = 0; number < 2; number++)
        cr_assert(pattern_matches(number, 0, data[number], BLOCK_BYTES));
    cr_assert_eq(cache_stats(cache).holds, 3);

    region_destroy(&mount.arena);
    wait_until(cache_stats(cache).holds == 0);
    for (uint32_t number = 11; number < 14; number++)
        rig_read(cache, number, BLOCK_BYTES);
    cr_assert(!rig_holds(cache, 0) && !rig_holds(cache, 1) && cache_stats(cache).seats == 0);
    cache_destroy(cache);
}

Test(vault, another_size_starts_empty_and_leaves_an_old_mount_its_bytes)
{
    struct cache *cache = rig_open(&config);
    struct borrower mount = rig_borrow(cache);
    uint64_t offset = offset_of(cache, 0, SMALL);

    for (int round = 0; round < 2; round++) { /* the second finds no mount */
        config.bytes -= BLOCK_BYTES;
        cache = restart(cache);
        cr_assert_eq(cache_stats(cache).blocks, 0);
        rig_read(cache, 1, SMALL);
    }
    cr_assert(pattern_matches(0, 0, mount.arena.base + offset, SMALL));
    region_destroy(&mount.arena);
    cache_destroy(cache);
}

Test(vault, a_file_that_was_left_half_made_is_taken)
{
    static const char *const starts[] = {"\0\0\0\0\0\0\0\0", VAULT_MAGIC};

    for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
        int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);

        cr_assert(write(fd, starts[i], 8) == 8 && ftruncate(fd, sysconf(_SC_PAGESIZE)) == 0);
        close(fd);
        cache_destroy(rig_open(&config));
    }
}

Test(vault, an_heir_of_another_format_starts_empty)
{
    config.file = NULL;
    config.estate = estate_create();
    struct cache *cache = rig_open(&config);

    rig_read(cache, 0, SMALL);
    cache = restart(cache);
    cr_assert_not(rig_read(cache, 0, SMALL));
    ((struct vault_label *)(void *)cache_region(cache)->base)->format++;
    cache = restart(cache);
    cr_assert(rig_read(cache, 0, SMALL));
    cache_destroy(cache);
    estate_free(config.estate);
}

Test(vault, a_ranges_checksum_is_of_the_bytes_as_they_arrived)
{
    enum { SIZE = 5 * CHECKSUM_PART_BYTES + 7, PART = CHECKSUM_PART_BYTES };
    static const uint32_t ranges[][2] = {{0, SIZE},        {1, 1},        {PART - 1, 2},
                                         {PART, 2 * PART}, {5 * PART, 7}, {100, SIZE - 101}};
    struct cache *cache = rig_open(&config);
    struct block *block = rig_get(cache, 0, SIZE).block;
    const struct block_id id = numbered(0);
    uint8_t *data = cache_data(cache, block);

    for (size_t i = 0; i < 2 * ARRAY_SIZE(ranges); i++) {
        const uint32_t *range = ranges[i / 2];

        cr_assert_eq(cache_checksum(cache, block, range[0], range[1], i % 2),
                     checksum_of_range(&id, range[0], data + range[0], range[1]));
    }
    uint64_t right = checksum_of_range(&id, 0, data, PART);
    cr_assert_neq(checksum_of_range(&id, PART, data, PART), right);
    data[5] ^= 1;
    cr_assert(cache_checksum(cache, block, 0, PART, false) == right && rig_holds(cache, 0));
    cr_assert(cache_checksum(cache, block, 0, PART, true) == 0 && !rig_holds(cache, 0));
    cr_assert_eq(cache_checksum(cache, block, 0, 1, false), 0);
    cr_assert(rig_read(cache, 0, SIZE));
    cache_unpin(cache, block);
    cr_assert(cache_stats(cache).blocks == 1 && cache_stats(cache).damaged_blocks == 1);
    cache_destroy(cache);
}

#define CHURNED 4000

static uint32_t churned_size(uint32_t number)
{
    return number % 100 == 0 ? SMALL * 10 : 1 + number % 7 * 1500;
}

/* Small blocks, so that much of its time goes on records. Those that it keeps get moved. */
static _Noreturn void churn(uint64_t random, _Atomic uint64_t *steps)
{
    struct cache *cache;
    struct error err;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || cache_create(&config, &cache, &err) < 0)
        _exit(1);
    for (;; ++*steps) {
        uint32_t number = (uint32_t)(random_next(&random) % CHURNED);
        struct block *block = rig_get(cache, number, churned_size(number)).block;

        if (block && number % 20 == 1)
            (void)cache_keep(cache, block);
        if (block)
            cache_unpin(cache, block);
    }
}

Test(vault, a_kill_at_any_instant_leaves_right_blocks_and_spoils_one_at_most)
{
    _Atomic uint64_t *steps =
        mmap(NULL, sizeof *steps, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint64_t random = 7;
    uint64_t recovered = 0;
    int status;

    skip_under_tsan("ThreadSanitizer forbids threads after a fork");
    for (int round = 0; round < 30; round++) {
        uint64_t goal = *steps + random_next(&random) % 2000;
        pid_t child = fork_when_quiet();

        if (child == 0)
            churn(random, steps);
        while (*steps < goal && waitpid(child, &status, WNOHANG) == 0)
            clock_sleep_ms(1);
        cr_assert(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
        cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

        struct cache *cache = rig_open(&config);
        for (uint32_t number = 0; number < CHURNED; number++)
            if (rig_holds(cache, number))
                rig_read(cache, number, churned_size(number));
        cr_assert_leq(cache_stats(cache).damaged_blocks, 1); /* the one that was being moved */
        recovered += cache_stats(cache).recovered_blocks;
        cache_destroy(cache);
    }
    cr_assert_gt(recovered, 30 * 100);
}
