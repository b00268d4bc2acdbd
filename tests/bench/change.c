/* The rates at which `compare` cries wolf and finds one, on seeded noise. */
#include <math.h>

#include "bench/change/judge.h"
#include "tests/support/support.h"

#define TRIALS 1000
#define FIGURES_MAX 40
#define TOLERANCE 0.05

struct world {
    size_t figures;
    int runs_before, runs_after;
    double noise_before, noise_after;
    double loss_of_all, loss_of_first;
    double stall_chance; /* that a run has half the speed */
};

static double uniform(uint64_t *state)
{
    return ((double)(random_next(state) >> 11) + 0.5) / 0x1p53;
}

static struct tally measure(uint64_t *state, int runs, double figure, double noise, double stalls)
{
    struct tally tally = {0};

    for (int i = 0; i < runs; i++) {
        double radius = sqrt(-2 * log(uniform(state)));
        double value = figure * exp(noise * radius * cos(2 * M_PI * uniform(state)));

        tally_add(&tally, uniform(state) < stalls ? value / 2 : value);
    }
    return tally;
}

/* The share of comparisons with a regression: in the first figure if it has a loss of its own. */
static double alarm_rate(struct world world)
{
    uint64_t state = 1;
    int alarms = 0;

    for (int trial = 0; trial < TRIALS; trial++) {
        struct change changes[FIGURES_MAX];
        bool is_raised = false;
        struct error err;

        for (size_t i = 0; i < world.figures; i++) {
            double left = 1 - world.loss_of_all - (i == 0 ? world.loss_of_first : 0);

            changes[i] = (struct change){.tolerance = TOLERANCE, .assumed_noise = 0.15};
            changes[i].before =
                measure(&state, world.runs_before, 900, world.noise_before, world.stall_chance);
            changes[i].after = measure(&state, world.runs_after, 900 * left, world.noise_after,
                                       world.stall_chance);
        }
        if (judge(changes, world.figures, &err) < 0)
            cr_assert_fail("%s", err.text);
        for (size_t i = 0; i < (world.loss_of_first > 0 ? 1 : world.figures); i++)
            is_raised |= changes[i].finding == FINDING_REGRESSION;
        alarms += is_raised;
    }
    return (double)alarms / TRIALS;
}

Test(judge, students_tail_agrees_with_the_tables)
{
    const double rows[][3] = {{6.3138, 1, 0.05},   {4.3027, 2, 0.025},    {3.7469, 4, 0.01},
                              {4.1437, 10, 0.001}, {1.9623, 1000, 0.025}, {-0.7267, 5, 0.75},
                              {0, 7, 0.5}};

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        cr_assert_float_eq(student_tail(rows[i][0], rows[i][1]), rows[i][2], rows[i][2] / 1000);
}

Test(judge, the_limit_is_where_the_finding_changes)
{
    struct change change = {{5, 0, 0.01}, {4, 0, 0.02}, .tolerance = TOLERANCE};
    double limit = judge_limit(&change, 1);
    struct error err;

    for (int side = -1; side <= 1; side += 2) {
        change.after.mean = log(limit) + side * 0.001;
        assert_ok(judge(&change, 1, &err), err);
        cr_assert_eq(change.finding, side < 0 ? FINDING_REGRESSION : FINDING_UNCLEAR);
    }
}

Test(judge, noise_alone_seldom_raises_an_alarm)
{
    const struct world worlds[] = {
        {2, 5, 5, 0.05, 0.05}, {40, 5, 5, 0.05, 0.05}, {40, 3, 3, 0.3, 0.3},
        {8, 2, 2, 0.2, 0.2},   {8, 20, 2, 0.2, 0.2},   {8, 5, 5, 0.02, 0.3},
        {8, 14, 1, 0.1, 0.1},  {8, 1, 1, 0.15, 0.15},  {8, 5, 5, 0.05, 0.05, .stall_chance = 0.1},
    };

    for (size_t i = 0; i < ARRAY_SIZE(worlds); i++) {
        double rate = alarm_rate(worlds[i]);

        cr_log_info("world %zu: %.3f", i, rate);
        cr_expect_leq(rate, JUDGE_RISK, "world %zu: %.3f", i, rate);
    }
}

/* The worst case, in which the rate should be the stated risk and neither far more nor far less. */
Test(judge, a_loss_of_just_the_tolerance_in_every_figure_meets_the_stated_risk)
{
    for (size_t figures = 1; figures <= FIGURES_MAX; figures *= 5) {
        double rate = alarm_rate((struct world){figures, 5, 5, 0.1, 0.1, TOLERANCE});

        cr_log_info("%zu figures: %.3f", figures, rate);
        cr_expect(rate > 0.02 && rate < 0.065, "%zu figures: %.3f", figures, rate);
    }
}

Test(judge, one_real_loss_among_many_figures_is_found)
{
    const struct world worlds[] = {
        {8, 5, 5, 0.02, 0.02, .loss_of_first = 0.12},  {8, 5, 5, 0.05, 0.05, .loss_of_first = 0.2},
        {40, 5, 5, 0.05, 0.05, .loss_of_first = 0.25}, {8, 3, 3, 0.05, 0.05, .loss_of_first = 0.3},
        {8, 14, 1, 0.05, 0.05, .loss_of_first = 0.25}, {8, 1, 1, 0.05, 0.05, .loss_of_first = 0.5},
    };

    for (size_t i = 0; i < ARRAY_SIZE(worlds); i++) {
        double rate = alarm_rate(worlds[i]);

        cr_log_info("world %zu: %.3f", i, rate);
        cr_expect_geq(rate, 0.8, "world %zu: %.3f", i, rate);
    }
}
