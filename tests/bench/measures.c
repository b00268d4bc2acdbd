#include <string.h>

#include "bench/cloud/pass.h"
#include "bench/cloud/phases.h"
#include "bench/run/histogram.h"
#include "bench/run/result_json.h"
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
    struct evidence phase = {.bytes = 100};
    char why[256];

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        phase.kind = cases[i].kind;
        phase.origin_bytes = cases[i].origin_bytes;
        phase.fuse_bytes = cases[i].fuse_bytes;
        cr_assert_eq(phase_label_holds(&phase, why, sizeof why), !*cases[i].why);
        cr_assert_not_null(strstr(why, cases[i].why));
    }
}

static int meet_nobody(struct trial *trial, json_t *offer, json_t **offers, struct error *err)
{
    *offers = json_pack("[o]", offer);
    return 0;
}

static void show_nothing(struct trial *trial, const char *label, double share, const char *text)
{
}

Test(pass, a_mount_that_gives_other_bytes_than_the_source_is_caught)
{
    const char *source = temp_folder();
    const char *impostor = temp_folder();
    struct fingerprint fingerprints[3] = {0};
    const struct trial_ops ops = {.meet = meet_nobody, .show = show_nothing};
    struct trial trial = {&ops, .node_count = 1, .root = -1};
    struct own_mount mount = {0};
    json_t *phase;
    struct sources sources = {0};
    struct cloud cloud;
    struct pass pass = {&trial, "test", &cloud, {0, 3, 15000}, NULL, 2, fingerprints};
    struct error err;

    for (uint64_t i = 0; i < 3; i++) {
        write_pattern(path_in(source, "%d", (int)i), i, 5000);
        write_pattern(path_in(impostor, "%d", (int)i), i == 1 ? 9 : i, i == 2 ? 4999 : 5000);
    }
    assert_ok(sources_add(&sources, NULL, source, NULL, &err), err);
    assert_ok(cloud_open(&cloud, &sources, 2, &err), err);
    assert_ok(cloud_find_files(&cloud, &trial, GIB, CLOUD_ANY_ROOM, &err), err);
    assert_ok(pass_run(&pass, &phase, &err), err);
    cr_assert(result_number(phase, "bytes") == 15000 && result_number(phase, "errors") == 0);
    json_decref(phase);
    (void)snprintf(mount.folder, sizeof mount.folder, "%s", impostor);
    (void)snprintf(mount.point, sizeof mount.point, "%s", impostor);
    pass.mount = &mount;
    assert_ok(pass_run(&pass, &phase, &err), err);
    cr_assert(result_number(phase, "errors") == 2 && result_number(phase, "mismatches") == 1);
    json_decref(phase);
    cloud_close(&cloud);
    sources_free(&sources);
}

static json_t *worker_with(uint64_t used_bytes)
{
    return json_pack("{s:o, s:o}", "capacity_bytes", result_count(64 * GIB), "used_bytes",
                     result_count(used_bytes));
}

Test(guest, the_fullest_tier_of_the_fullest_worker_bounds_the_room)
{
    json_t *workers = json_pack("{s:o, s:o}", "a", worker_with(0), "b", worker_with(52 * GIB));
    uint64_t room = guest_room_bytes(workers, 1);

    cr_assert(room > 10 * GIB && room < 20 * GIB);
    cr_assert_leq(guest_room_bytes(workers, 2), 10 * GIB);
    json_object_update_new(json_object_get(workers, "a"),
                           json_pack("{s:i, s:i}", "disk_capacity_bytes", 9, "disk_used_bytes", 9));
    cr_assert_eq(guest_room_bytes(workers, 1), 0);
    json_decref(workers);
}
