#include "fs/readership.h"

#include <math.h>

#include "tests/support/support.h"

static struct readership readership;

static void read_files(uint64_t first, uint64_t count, int64_t now_ns)
{
    for (uint64_t i = 0; i < count; i++)
        readership_note(&readership, first + i, now_ns);
}

Test(readership, a_file_counts_once_and_for_a_second)
{
    cr_assert_eq(readership_count(&readership, 1), 0);
    read_files(100, 30, 10 * NS_PER_MS);
    read_files(120, 30, 500 * NS_PER_MS);
    cr_assert_eq(readership_count(&readership, 900 * NS_PER_MS), 50);
    cr_assert_eq(readership_count(&readership, 1100 * NS_PER_MS), 30);
    cr_assert_eq(readership_count(&readership, 1600 * NS_PER_MS), 0);
}

Test(readership, many_files_are_estimated_within_three_percent)
{
    static const uint64_t counts[] = {1000, 10000, 50000, 200000};

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        int64_t now_ns = 2 * (int64_t)i * NS_PER_S;

        read_files(2, counts[i], now_ns);
        double share = (double)readership_count(&readership, now_ns) / (double)counts[i];
        cr_assert_lt(fabs(share - 1), 0.03, "%ju files: %f", (uintmax_t)counts[i], share);
    }
}
