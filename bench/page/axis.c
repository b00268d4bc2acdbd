#include "bench/page/axis.h"

#include <math.h>

#define STEPS_MAX 5

void axis_mark(struct axis *axis, double value, struct label label)
{
    if (axis->count < AXIS_TICKS_MAX)
        axis->ticks[axis->count++] = (struct tick){value, label};
}

static struct label round_number(double value, double high, const char *unit)
{
    if (value > 0 && high >= 1e6)
        return label_of("%gM%s", value / 1e6, unit);
    if (value > 0 && high >= 1e4)
        return label_of("%gk%s", value / 1e3, unit);
    if (value >= 1000)
        return label_of("%s%s", label_number(COLUMN_FIGURE, value).text, unit);
    return label_of("%g%s", value, unit);
}

void axis_linear(struct axis *axis, double high, const char *unit)
{
    high = high > 1e-9 ? fmin(high, 1e18) : 1;

    double power = pow(10, floor(log10(high / STEPS_MAX)));
    double least = high / STEPS_MAX / power;
    double step = power * (least <= 1 ? 1 : least <= 2 ? 2 : least <= 5 ? 5 : 10);
    int steps = (int)ceil(high / step);

    *axis = (struct axis){.high = steps * step};
    for (int i = 0; i <= steps; i++)
        axis_mark(axis, i * step, round_number(i * step, axis->high, unit));
}

static struct label round_duration(double ms)
{
    if (ms < 0.999e-3)
        return label_of("%g ns", ms * 1e6);
    if (ms < 0.999)
        return label_of("%g us", ms * 1e3);
    return ms < 999 ? label_of("%g ms", ms) : label_of("%g s", ms / 1e3);
}

static struct label round_ratio(double value)
{
    return round_number(value, value, "");
}

static void mark_powers(struct axis *axis, double low, double high, struct label (*name)(double))
{
    int first = (int)floor(log10(fmin(fmax(low, 1e-6), 1e9)));
    int last = (int)ceil(log10(fmin(fmax(high, 1e-6), 1e9)));

    last = MAX(last, first + 1);
    *axis = (struct axis){pow(10, first), pow(10, last), true};
    for (int power = first; power <= last; power += (last - first - 1) / STEPS_MAX + 1) {
        axis_mark(axis, pow(10, power), name(pow(10, power)));
        if (last - first <= 2 && power < last)
            axis_mark(axis, 3 * pow(10, power), name(3 * pow(10, power)));
    }
}

void axis_logarithmic(struct axis *axis, double low, double high)
{
    mark_powers(axis, low, high, round_ratio);
}

void axis_durations(struct axis *axis, double low_ms, double high_ms)
{
    mark_powers(axis, low_ms, high_ms, round_duration);
}

double axis_percent(const struct axis *axis, double value)
{
    double share = axis->is_log ? log(value / axis->low) / log(axis->high / axis->low)
                                : (value - axis->low) / (axis->high - axis->low);

    return 100 * fmin(fmax(share, 0), 1); /* fmax() also turns what is not a number into 0 */
}
