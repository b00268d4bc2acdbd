#include "base/units.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/memory.h"

/* Reads a plain decimal and returns the unit after it, or NULL. */
static const char *split_number(const char *text, long double *number)
{
    size_t length = strspn(text, "0123456789.");
    char *end;

    *number = strtold(text, &end);
    if (length == 0 || end != text + length)
        return NULL;
    return end + strspn(end, " ");
}

/* The bytes in one `unit`, or 0. */
static long double size_unit(const char *unit)
{
    static const char *const prefixes[] = {"k", "m", "g", "t", "p"};

    if (*unit == '\0' || strcasecmp(unit, "b") == 0)
        return 1;
    if (strcmp(unit, "%") == 0)
        return (long double)memory_allowed_bytes() / 100;
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        const char *rest = unit + 1;

        if (strncasecmp(unit, prefixes[i], 1) == 0 &&
            (*rest == '\0' || strcasecmp(rest, "b") == 0 || strcasecmp(rest, "i") == 0 ||
             strcasecmp(rest, "ib") == 0))
            return (long double)(KIB << (10 * i));
    }
    return 0;
}

/* The bytes a second in one `unit`, or 0. */
static long double rate_unit(const char *unit)
{
    static const char *const endings[] = {"", "B", "B/s", "/s"};
    const char *letter = *unit ? strchr("KMG", toupper((unsigned char)*unit)) : NULL;
    bool is_binary = letter && unit[1] == 'i';
    long double scale = 1;

    if (!letter)
        return *unit ? 0 : 1e6;
    for (ptrdiff_t power = *letter == 'K' ? 1 : *letter == 'M' ? 2 : 3; power > 0; power--)
        scale *= is_binary ? 1024 : 1000;
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) /* "Mb/s" may mean bits, so case matters */
        if (strcmp(unit + 1 + is_binary, endings[i]) == 0)
            return scale;
    return 0;
}

int units_parse_rate(const char *text, uint64_t *bytes_per_s, struct error *err)
{
    long double number;
    const char *unit = split_number(text, &number);
    long double rate = unit ? number * rate_unit(unit) : 0;

    if (rate < 1 || rate > 1e12)
        return error_set(err, -EINVAL,
                         "'%s' is not a rate; write MB/s, above 0 and up to 1000000, or like 500k "
                         "or 2GB/s",
                         text);
    *bytes_per_s = (uint64_t)(rate + 0.5);
    return 0;
}

int units_parse_size(const char *text, uint64_t *bytes, struct error *err)
{
    long double number;
    const char *unit = split_number(text, &number);
    long double scale = unit ? size_unit(unit) : 0;

    if (scale == 0)
        return error_set(err, -EINVAL, "'%s' is not a size; write it like 512M, 64G or 25%%", text);
    if (number * scale >= (long double)INT64_MAX)
        return error_set(err, -ERANGE, "'%s' is too large a size", text);
    *bytes = (uint64_t)(number * scale);
    return 0;
}

int units_parse_duration(const char *text, int64_t *ms, struct error *err)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = {{"ms", 1},      {"s", 1000},    {"sec", 1000},  {"m", 60000},
                 {"min", 60000}, {"h", 3600000}, {"d", 86400000}};
    long double number;
    const char *unit = split_number(text, &number);

    if (strcasecmp(text, "forever") == 0) {
        *ms = FOREVER_MS;
        return 0;
    }
    for (size_t i = 0; unit && i < ARRAY_SIZE(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 || (*unit == '\0' && number == 0)) {
            *ms = (int64_t)MIN(number * units[i].ms, FOREVER_MS);
            return 0;
        }
    }
    return error_set(err, -EINVAL, "'%s' is not a duration; write it like 250ms, 1s, 5m or forever",
                     text);
}

struct size_text units_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct size_text out;
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= 1024; unit++)
        amount /= 1024;
    (void)snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, amount, names[unit]);
    return out;
}
