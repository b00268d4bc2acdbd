#include "cli/figures.h"

#include <stdio.h>

#include "base/units.h"

static struct figure with_unit(double value, const char *unit)
{
    int decimals = value == 0 || value >= 99.95 ? 0 : value >= 0.995 ? 1 : 2;
    struct figure figure;

    (void)snprintf(figure.text, sizeof figure.text, "%.*f%s", decimals, value, unit);
    return figure;
}

struct figure figure_count(double count)
{
    return with_unit(count, "");
}

struct figure figure_seconds(double seconds)
{
    if (seconds < 1e-3)
        return with_unit(seconds * 1e6, " us");
    if (seconds < 1)
        return with_unit(seconds * 1e3, " ms");
    if (seconds < 120)
        return with_unit(seconds, " s");
    return seconds < 7200 ? with_unit(seconds / 60, " min") : with_unit(seconds / 3600, " h");
}

struct figure figure_rate(double bytes_per_s)
{
    return with_unit(bytes_per_s / 1e6, " MB/s");
}

struct figure figure_share(double share)
{
    struct figure figure;

    (void)snprintf(figure.text, sizeof figure.text, "%.0f%%", 100 * share);
    return figure;
}

struct figure figure_bytes(double bytes)
{
    struct figure figure;

    (void)snprintf(figure.text, sizeof figure.text, "%s",
                   units_size(bytes > 0 && bytes < 0x1p63 ? (uint64_t)bytes : 0).text);
    return figure;
}
