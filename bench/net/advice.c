#include "bench/net/advice.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "bench/run/result_json.h"
#include "bench/sorted.h"

#define INTERVALS_MIN 4 /* fewer say nothing of the noise */

static bool is_set(const json_t *phase, const char *key)
{
    return json_is_true(json_object_get(phase, key));
}

static bool agree_on(const json_t *one, const json_t *other, const char *key)
{
    return json_equal(json_object_get(one, key), json_object_get(other, key));
}

static bool is_sound(const json_t *phase)
{
    return is_set(phase, "complete") && result_number(phase, "errors") == 0;
}

static bool are_neighbours(const json_t *phase, const json_t *other)
{
    return is_sound(other) && agree_on(phase, other, "sweep") && agree_on(phase, other, "series");
}

/* A larger message should never move fewer bytes a second, nor a smaller one fewer messages. */
static json_t *judge_size(const json_t *phases, const json_t *phase)
{
    const json_t *witness = NULL;
    double least = ADVICE_FAR_BELOW;
    const json_t *other;
    size_t i;

    json_array_foreach(phases, i, other) {
        const char *key =
            result_number(other, "x") < result_number(phase, "x") ? "mb_per_s" : "operations_per_s";
        double share = result_number(phase, key) / result_number(other, key);

        if (are_neighbours(phase, other) && share < least) {
            least = share;
            witness = other;
        }
    }
    if (!witness)
        return json_null();
    return json_sprintf("only %.0f%% of the %s a second that %s gets", 100 * least,
                        result_number(witness, "x") < result_number(phase, "x") ? "bytes"
                                                                                : "messages",
                        units_size((uint64_t)result_number(witness, "x")).text);
}

/*
 * Of a series' links. Of three nodes, one bad one spoils four links in six, so the median would be
 * bad too, and the upper quartile stands for a sound link.
 */
static double sound_link_mb_per_s(const json_t *phases, const json_t *link)
{
    double *figures = calloc(json_array_size(phases) + 1, sizeof *figures);
    size_t count = 0;

    if (!figures)
        return 0;
    for (size_t i = 0; i < json_array_size(phases); i++)
        if (are_neighbours(link, json_array_get(phases, i)))
            figures[count++] = result_number(json_array_get(phases, i), "mb_per_s");
    sorted_make_reals(figures, count);
    double usual = figures[3 * count / 4];
    free(figures);
    return usual;
}

/* `usual` remembers each series' figure, since a thousand nodes have a million links. */
static json_t *judge_link(const json_t *phases, const json_t *link, json_t *usual)
{
    const char *series = result_string(link, "series");

    if (!json_object_get(usual, series))
        json_object_set_new(usual, series, json_real(sound_link_mb_per_s(phases, link)));
    double share = result_number(link, "mb_per_s") / result_number(usual, series);
    return share < ADVICE_FAR_BELOW ? json_sprintf("only %.0f%% of the better links' %.0f MB/s",
                                                   100 * share, result_number(usual, series))
                                    : json_null();
}

void advice_flag(json_t *phases)
{
    json_t *usual = json_object();
    json_t *phase;
    size_t i;

    json_array_foreach(phases, i, phase) {
        const char *sweep = is_sound(phase) ? result_string(phase, "sweep") : "";
        /* Shm has no path on which a size could fare badly, only the processor's caches. */
        bool is_size = (strcmp(sweep, "size") == 0 || strcmp(sweep, "latency") == 0) &&
                       strcmp(result_string(phase, "series"), "shm") != 0;

        json_object_set_new(phase, "flagged",
                            is_size                       ? judge_size(phases, phase)
                            : strcmp(sweep, "pairs") == 0 ? judge_link(phases, phase, usual)
                                                          : json_null());
    }
    json_decref(usual);
}

/* As a share of its figure: half the range of its repeats, or else how its intervals vary. */
static double own_noise(const json_t *phase)
{
    const json_t *spread = json_object_get(phase, "spread");
    const json_t *counts = json_object_get(json_object_get(phase, "timeline"), "operations");
    size_t whole = json_array_size(counts) - (json_array_size(counts) > 0); /* less the last */
    double mean = 0;
    double squares = 0;

    if (json_is_object(spread))
        return (result_number(spread, "high") - result_number(spread, "low")) / 2 /
               result_figure(phase);
    if (whole < INTERVALS_MIN)
        return INFINITY;
    for (size_t i = 0; i < whole; i++)
        mean += json_number_value(json_array_get(counts, i)) / (double)whole;
    for (size_t i = 0; i < whole; i++)
        squares += pow(json_number_value(json_array_get(counts, i)) - mean, 2);
    return mean > 0 ? sqrt(squares / (double)(whole - 1)) / mean : INFINITY;
}

/* How far apart the same point came out, each time that a sweep measured it on new connections. */
static double drift(const json_t *phases, const json_t *control)
{
    double low = INFINITY;
    double high = 0;
    const json_t *other;
    size_t i;

    json_array_foreach(phases, i, other) {
        if (is_sound(other) && is_set(other, "unvaried") && agree_on(control, other, "series") &&
            agree_on(control, other, "figure")) {
            low = fmin(low, result_figure(other));
            high = fmax(high, result_figure(other));
        }
    }
    return high > 0 ? high / low - 1 : 0;
}

static json_t *describe_gain(const json_t *best, const json_t *control, double noise)
{
    double cpu = result_number(best, "cpu_s_per_gb") / result_number(control, "cpu_s_per_gb");
    bool is_rate = strcmp(result_string(best, "figure"), "mb_per_s") == 0;
    char cost[64] = "";

    if (isfinite(cpu) && cpu > 0)
        (void)snprintf(cost, sizeof cost, ", for %.1f times the CPU per GB", cpu);
    return json_pack("{s:s, s:o}", "flag", result_string(best, "flag"), "reason",
                     json_sprintf("%.0f%% more %s a second than \"%s\"%s; the noise is %.0f%%",
                                  100 * (result_figure(best) / result_figure(control) - 1),
                                  is_rate ? "bytes" : "round trips", result_string(control, "name"),
                                  cost, 100 * noise));
}

/* Values come in ascending order, and a later one must earn its place as the first did. */
static json_t *recommend_over(const json_t *phases, const json_t *control)
{
    double least_noise = drift(phases, control);
    const json_t *best = control;
    double best_noise = 0;
    const json_t *rival;
    size_t i;

    json_array_foreach(phases, i, rival) {
        if (!is_sound(rival) || !agree_on(control, rival, "sweep") ||
            !*result_string(rival, "flag"))
            continue;
        double noise = fmax(least_noise, own_noise(control) + own_noise(rival));
        if (result_figure(rival) > result_figure(control) * (1 + fmax(noise, ADVICE_GAIN_MIN)) &&
            result_figure(rival) > result_figure(best) * (1 + ADVICE_GAIN_MIN)) {
            best = rival;
            best_noise = noise;
        }
    }
    return best == control ? NULL : describe_gain(best, control, best_noise);
}

json_t *advice_recommend(const json_t *phases)
{
    json_t *advice = json_array();
    const json_t *phase;
    size_t i;

    json_array_foreach(phases, i, phase) {
        json_t *one = is_sound(phase) && is_set(phase, "control") && result_figure(phase) > 0
                          ? recommend_over(phases, phase)
                          : NULL;
        if (one)
            json_array_append_new(advice, one);
    }
    return advice;
}
