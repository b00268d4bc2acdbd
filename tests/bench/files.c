#include <stdatomic.h>
#include <string.h>

#include "bench/files/dealer.h"
#include "bench/files/pacer.h"
#include "bench/files/served.h"
#include "bench/files/shuffle.h"
#include "bench/files/stamp.h"
#include "bench/run/result_json.h"
#include "tests/support/support.h"

Test(stamp, any_stretch_is_the_same_as_in_the_whole)
{
    uint8_t whole[10000];
    uint8_t part[sizeof whole];

    stamp_fill(7, 0, whole, sizeof whole);
    for (size_t offset = 0; offset < 20; offset++) {
        for (size_t size = 0; size < 20; size++) {
            memset(part, 0, 32);
            stamp_fill(7, offset, part, size);
            cr_assert(memcmp(part, whole + offset, size) == 0 && part[size] == 0);
        }
    }
    cr_assert_eq(stamp_match(7, 3, whole + 3, 9000), 9000);
    cr_assert_lt(stamp_match(7, 4096, whole, 64), 8);
    cr_assert_lt(stamp_match(8, 0, whole, 64), 8);
    whole[9002] ^= 1;
    cr_assert_eq(stamp_match(7, 3, whole + 3, 9000), 8999);
}

Test(stamp, only_its_own_names_are_taken)
{
    const char *const others[] = {
        "",
        "cat.jpg",
        "1of3-0000012of20-4096-00000000000000ff.fsb2",
        "1of3-0000012of20-4096-00000000000000ff.fsb1.bak",
        "3of3-0000012of20-4096-00000000000000ff.fsb1",
        "1of3-0000012of12-4096-00000000000000ff.fsb1",
        "1of3-12of20-4096-ff.fsb1",
    };
    struct stamp stamp;

    cr_assert(stamp_parse("1of3-0000012of20-4096-00000000000000ff.fsb1", &stamp));
    cr_assert(stamp.node == 1 && stamp.node_count == 3 && stamp.count == 20 && stamp.size == 4096);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        cr_assert_not(stamp_parse(others[i], &stamp), "%s", others[i]);
}

Test(shuffle, each_place_comes_once_and_few_stay_put)
{
    for (uint64_t count = 1; count < 300; count++) {
        bool seen[300] = {false};
        uint64_t unmoved = 0;
        uint64_t alike = 0;

        for (uint64_t place = 0; place < count; place++) {
            uint64_t at = shuffle_at(count, count, place);

            cr_assert(at < count && !seen[at]);
            seen[at] = true;
            unmoved += at == place;
            alike += at == shuffle_at(count + 1, count, place);
        }
        cr_assert(unmoved < 12 && alike < 12);
    }
}

#define THREADS 4
#define BLOCKS 200

struct tally {
    atomic_uint times[BLOCKS + 1];
    atomic_uint lanes; /* a bit for each that has had a block of the large file */
    atomic_uint others;
};

/* No thread gets on until all have a block, which they can have only if the file is split. */
static bool count_block(void *arg, unsigned lane, struct block_of_file block)
{
    struct tally *tally = arg;
    int64_t deadline_ms = clock_now_ms() + WAIT_LIMIT_MS;

    if (block.file->size < MIB) {
        tally->others++;
        return true;
    }
    tally->times[block.offset / MIB] += block.offset % MIB == 0;
    tally->lanes |= 1U << lane;
    while (tally->lanes != (1U << THREADS) - 1 && clock_now_ms() < deadline_ms)
        clock_sleep_ms(1);
    return clock_now_ms() < deadline_ms;
}

Test(dealer, one_large_file_keeps_every_thread_busy_and_each_block_comes_once)
{
    struct listed_file files[] = {{"empty", 0}, {"large", BLOCKS * MIB + 5}, {"small", 9}};
    const struct fileset set = {.files = files, .count = ARRAY_SIZE(files)};
    struct tally tally = {0};
    struct error err;

    assert_ok(
        dealer_run(&(struct deal){&set, THREADS, MIB, .take = count_block, .arg = &tally}, &err),
        err);
    cr_assert_eq(tally.others, 2);
    for (size_t i = 0; i <= BLOCKS; i++)
        cr_assert_eq(tally.times[i], 1, "block %zu", i);
}

Test(pacer, a_short_last_step_takes_its_share_of_the_time)
{
    struct pacer pacer;
    struct error err;

    assert_ok(pacer_start(&pacer, &(struct pace){10, 4, 4, NS_PER_MS}, &err), err);
    for (int i = 0; i < 10; i++) {
        cr_assert(pacer_admit(&pacer));
        pacer_deliver(&pacer);
    }
    cr_assert_eq(pacer_finish(&pacer), 5 * NS_PER_MS / 2);
}

Test(pacer, nothing_is_computed_on_a_batch_that_never_fills)
{
    struct pacer pacer;
    struct error err;

    assert_ok(pacer_start(&pacer, &(struct pace){10, 4, 4, NS_PER_MS}, &err), err);
    for (int i = 0; i < 3; i++) {
        cr_assert(pacer_admit(&pacer));
        pacer_deliver(&pacer);
    }
    pacer_cancel(&pacer);
    cr_assert_not(pacer_admit(&pacer));
    cr_assert_eq(pacer_finish(&pacer), 0);
}

Test(served, a_hit_rate_is_given_only_where_the_origin_can_be_seen)
{
    json_t *phase = json_pack("{s:i, s:{s:i, s:i}, s:i}", "bytes", 100, "served", "ram", 75,
                              "origin", 25, "origin_bytes", 25);

    served_derive(phase);
    cr_assert_str_eq(result_string(phase, "served_by"), "RAM 75%, origin 25%");
    cr_assert_eq(result_number(phase, "hit_rate"), 0.75);
    json_object_del(phase, "origin_bytes");
    served_derive(phase);
    cr_assert(json_is_null(json_object_get(phase, "hit_rate")));
    json_decref(phase);
}
