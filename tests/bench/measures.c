#include <string.h>

#include "bench/phases.h"
#include "tests/support/support.h"

Test(histogram, merged_percentiles_are_within_one_percent)
{
    static struct histogram low;
    static struct histogram high;

    for (int64_t i = 1; i <= 1000; i++)
        histogram_add(i <= 900 ? &low : &high, i * 1000);
    histogram_merge(&low, &high);
    cr_assert_leq(labs(histogram_percentile_ns(&low, 50) - 500000), 5000);
    cr_assert_leq(labs(histogram_percentile_ns(&low, 99) - 990000), 9900);
}

Test(phases, a_label_holds_only_if_the_counters_bear_it_out)
{
    const struct {
        enum phase_kind kind;
        uint64_t origin_bytes, fuse_bytes;
        const char *why;
    } cases[] = {
        {PHASE_COLD, 100, 100, ""},
        {PHASE_COLD, 99, 100, "cached already"},
        {PHASE_COLD, 200, 100, "more than was read"},
        {PHASE_COLD, 100, 99, "page cache served"},
        {PHASE_WARM, 0, 100, ""},
        {PHASE_WARM, 1, 100, "from the origin"},
        {PHASE_WARM, 0, 99, "page cache served"},
        {PHASE_HOT, 0, 0, ""},
        {PHASE_HOT, 0, 1, "from the worker"},
    };
    static struct phase phase = {.pass.bytes = 100};
    char why[256];

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        phase.kind = cases[i].kind;
        phase.origin_bytes = cases[i].origin_bytes;
        phase.fuse_bytes = cases[i].fuse_bytes;
        cr_assert_eq(phase_label_holds(&phase, why, sizeof why), !*cases[i].why);
        cr_assert_not_null(strstr(why, cases[i].why));
    }
}

Test(pass, a_mount_that_gives_other_bytes_than_the_source_is_caught)
{
    const char *source = temp_folder();
    const char *impostor = temp_folder();
    struct fingerprint fingerprints[3] = {0};
    static struct pass_result result;
    struct sources sources = {0};
    struct cloud cloud;
    struct pass pass = {"test", &cloud, NULL, 2, fingerprints};
    struct error err;

    for (uint64_t i = 0; i < 3; i++) {
        write_pattern(path_in(source, "%d", (int)i), i, 5000);
        write_pattern(path_in(impostor, "%d", (int)i), i == 1 ? 9 : i, i == 2 ? 4999 : 5000);
    }
    assert_ok(sources_add(&sources, NULL, source, NULL, &err), err);
    assert_ok(cloud_open(&cloud, &sources, 2, &err), err);
    assert_ok(cloud_find_files(&cloud, GIB, &err), err);
    assert_ok(pass_run(&pass, &result, &err), err);
    cr_assert(result.bytes == 15000 && result.errors == 0);
    pass.mount_point = impostor;
    assert_ok(pass_run(&pass, &result, &err), err);
    cr_assert(result.errors == 2 && result.mismatches == 1);
    cloud_close(&cloud);
    sources_free(&sources);
}
