#include "bench/change/judge.h"

#include <math.h>
#include <stdlib.h>

/* Runs that agree exactly have met the histogram's resolution, not a machine without noise. */
#define NOISE_MIN 0.005
#define VALUE_MIN 1e-9
#define FREEDOM_OF_KNOWN_NOISE 1000
#define FRACTION_TERMS 200
#define LOGARITHM_MAX 50

void tally_add(struct tally *tally, double value)
{
    double logarithm = log(fmax(value, VALUE_MIN));
    double gap = logarithm - tally->mean;

    tally->mean += gap / ++tally->count;
    tally->squares += gap * (logarithm - tally->mean);
}

double tally_figure(const struct tally *tally)
{
    return exp(tally->mean);
}

/* The regularised incomplete beta function by its continued fraction, summed from the far end.
 * That converges quickly for x up to (a + 1) / (a + b + 2). */
static double beta_share(double x, double a, double b)
{
    double rest = 0;
    int sign;

    for (int term = FRACTION_TERMS; term > 0; term--) {
        double m = floor(term / 2.0);
        double top = term % 2 ? -(a + m) * (a + b + m) : m * (b - m);

        rest = top * x / ((a + term - 1) * (a + term)) / (1 + rest);
    }
    double scale = lgamma_r(a + b, &sign) - lgamma_r(a, &sign) - lgamma_r(b, &sign);
    return exp(scale + a * log(x) + b * log1p(-x)) / a / (1 + rest);
}

double student_tail(double t, double freedom)
{
    double a = freedom / 2;
    double x = freedom / (freedom + t * t);
    double both = x < (a + 1) / (a + 2.5) ? beta_share(x, a, 0.5) : 1 - beta_share(1 - x, 0.5, a);

    return t > 0 ? both / 2 : 1 - both / 2;
}

/* The t whose tail is `chance`, which is at most a half. */
static double student_bound(double chance, double freedom)
{
    double low = 1e-6;
    double high = 1e9;

    while (high / low > 1.0001) {
        double middle = sqrt(low * high);

        *(student_tail(middle, freedom) > chance ? &low : &high) = middle;
    }
    return high;
}

static double variance_of(const struct tally *tally)
{
    return fmax(tally->squares / (tally->count - 1), NOISE_MIN * NOISE_MIN);
}

/* Returns the standard error of the difference between the means. */
static double uncertainty_of(const struct change *change, double *freedom)
{
    const struct tally *before = &change->before;
    const struct tally *after = &change->after;

    if (change->is_noise_assumed) {
        *freedom = FREEDOM_OF_KNOWN_NOISE;
        return change->assumed_noise * M_SQRT2;
    }
    if (before->count == 1 || after->count == 1) { /* the lone value is taken to be as noisy */
        const struct tally *several = before->count > 1 ? before : after;

        *freedom = several->count - 1;
        return sqrt(variance_of(several) * (1 + 1 / several->count));
    }
    /* Two or three runs often agree by luck, and Welch's test then cries wolf far in its tail. So
     * the side with fewer is taken to be no quieter than both together. */
    double pooled =
        (variance_of(before) * (before->count - 1) + variance_of(after) * (after->count - 1)) /
        (before->count + after->count - 2);
    double a = fmax(variance_of(before), before->count < after->count ? pooled : 0) / before->count;
    double b = fmax(variance_of(after), after->count < before->count ? pooled : 0) / after->count;
    *freedom = (a + b) * (a + b) / (a * a / (before->count - 1) + b * b / (after->count - 1));
    return sqrt(a + b);
}

/* 1 if a rise is for the worse, and otherwise -1. */
static double sign_of(const struct change *change)
{
    return change->less_is_better ? 1 : -1;
}

static double worsening_allowed(const struct change *change)
{
    return fabs(log1p(sign_of(change) * change->tolerance));
}

static void test(struct change *change)
{
    double worsening = sign_of(change) * (change->after.mean - change->before.mean);
    double allowed = worsening_allowed(change);
    double freedom;

    change->is_noise_assumed = change->before.count == 1 && change->after.count == 1;
    double uncertainty = uncertainty_of(change, &freedom);
    change->p_worse = student_tail((worsening - allowed) / uncertainty, freedom);
    change->p_better = student_tail((-worsening - allowed) / uncertainty, freedom);
    change->finding = fabs(worsening) <= allowed ? FINDING_SAME : FINDING_UNCLEAR;
}

double judge_limit(const struct change *change, size_t count)
{
    double freedom;
    double uncertainty = uncertainty_of(change, &freedom);
    double margin = student_bound(JUDGE_RISK / (double)count, freedom) * uncertainty;

    return exp(sign_of(change) * fmin(worsening_allowed(change) + margin, LOGARITHM_MAX));
}

struct suspect {
    double p;
    struct change *change;
};

static int surest_first(const void *left, const void *right)
{
    double gap = ((const struct suspect *)left)->p - ((const struct suspect *)right)->p;

    return (gap > 0) - (gap < 0);
}

static void apply_holm(struct change *changes, size_t count, enum finding finding,
                       struct suspect *suspects)
{
    for (size_t i = 0; i < count; i++)
        suspects[i] = (struct suspect){
            finding == FINDING_BETTER ? changes[i].p_better : changes[i].p_worse, &changes[i]};
    qsort(suspects, count, sizeof *suspects, surest_first);
    for (size_t i = 0; i < count && suspects[i].p <= JUDGE_RISK / (double)(count - i); i++)
        suspects[i].change->finding = finding;
}

int judge(struct change *changes, size_t count, struct error *err)
{
    struct suspect *suspects = calloc(count + 1, sizeof *suspects);

    if (!suspects)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        test(&changes[i]);
    apply_holm(changes, count, FINDING_BETTER, suspects);
    apply_holm(changes, count, FINDING_REGRESSION, suspects);
    free(suspects);
    return 0;
}
