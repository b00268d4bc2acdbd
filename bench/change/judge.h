/*
 * Tells a change from noise. Figures are compared as logarithms, since noise is a share of the
 * figure. Each is given Welch's one-sided t-test of "it is worse by no more than its tolerance",
 * and Holm's correction holds the chance of any false alarm, over all the figures, to JUDGE_RISK.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define JUDGE_RISK 0.05

/* Of the logarithms of a figure's values. Starts zeroed. */
struct tally {
    double count, mean, squares;
};

void tally_add(struct tally *tally, double value);

/* The geometric mean. */
double tally_figure(const struct tally *tally);

enum finding {
    FINDING_SAME,    /* within the tolerance */
    FINDING_UNCLEAR, /* beyond it, but noise could explain that */
    FINDING_BETTER,
    FINDING_REGRESSION,
};

struct change {
    struct tally before, after;
    bool less_is_better;
    double tolerance;     /* a share of the figure before, from 0 to below 1 */
    double assumed_noise; /* a standard deviation as a share, for one value against one */

    /* Set by judge(). */
    enum finding finding;
    bool is_noise_assumed;
    double p_worse, p_better; /* before the correction */
};

/* Each tally has at least one value. */
int judge(struct change *changes, size_t count, struct error *err);

/* For one of `count` that were judged together: the after / before that is a regression even if
 * no other is. */
double judge_limit(const struct change *change, size_t count);

/* The chance that Student's t, with `freedom` degrees of it, exceeds `t`. */
double student_tail(double t, double freedom);
