/* A chart's scale, and the round values that are marked on it. */
#pragma once

#include "bench/page/markup.h"

/* Few enough that their labels fit side by side on a phone. */
#define AXIS_TICKS_MAX 7

struct axis {
    double low, high;
    bool is_log;
    size_t count;
    struct tick {
        double value;
        struct label label;
    } ticks[AXIS_TICKS_MAX];
};

/* From 0 to a round value at or above `high`. `unit` follows each label at once. */
void axis_linear(struct axis *axis, double high, const char *unit);

/* Both are logarithmic, over the powers of ten around two values. */
void axis_logarithmic(struct axis *axis, double low, double high);
void axis_durations(struct axis *axis, double low_ms, double high_ms);

/* Does nothing if the axis is full. */
void axis_mark(struct axis *axis, double value, struct label label);

/* How far along it `value` lies, from 0 to 100. */
double axis_percent(const struct axis *axis, double value);
