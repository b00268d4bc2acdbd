#include "base/units.h"

#include <errno.h>

#include "base/memory.h"
#include "tests/support/support.h"

Test(units, sizes_are_binary_however_they_are_spelt)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"4096", 4096},      {"512M", 512 * MIB},    {"64G", 64 * GIB},
                 {"64GiB", 64 * GIB}, {"1.5 gb", 1536 * MIB}, {"100%", memory_allowed_bytes()}};
    const char *const bad[] = {"", "G", "-1G", "1X", "1G1", "99999999999999999999G", "nan"};
    uint64_t bytes;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(units_parse_size(cases[i].text, &bytes, &err), err);
        cr_assert_eq(bytes, cases[i].bytes, "%s", cases[i].text);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        cr_assert_lt(units_parse_size(bad[i], &bytes, &err), 0, "%s", bad[i]);
}

Test(units, a_duration_needs_its_unit)
{
    const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"0", 0}, {"250ms", 250}, {"1.5 min", 90000}, {"5m", 300000}, {"forever", FOREVER_MS}};
    int64_t ms;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(units_parse_duration(cases[i].text, &ms, &err), err);
        cr_assert_eq(ms, cases[i].ms, "%s", cases[i].text);
    }
    cr_assert_lt(units_parse_duration("5", &ms, &err), 0);
    cr_assert_lt(units_parse_duration("-1s", &ms, &err), 0);
}

Test(units, rates_are_decimal_and_never_bits)
{
    const struct {
        const char *text;
        uint64_t bytes_per_s;
    } cases[] = {{"100", 100000000}, {"0.5", 500000},          {"500k", 500000},
                 {"20M", 20000000},  {"1.5 GB/s", 1500000000}, {"2MiB/s", 2 * MIB}};
    const char *const bad[] = {"", "0", "-1", "M", "5Mb/s", "5Mbps", "5%", "50000000", "nan"};
    uint64_t rate;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(units_parse_rate(cases[i].text, &rate, &err), err);
        cr_assert_eq(rate, cases[i].bytes_per_s, "%s", cases[i].text);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        cr_assert_lt(units_parse_rate(bad[i], &rate, &err), 0, "%s", bad[i]);
}
