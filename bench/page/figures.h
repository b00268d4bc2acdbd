/* Chooses the charts that a result calls for, and works out what they show. */
#pragma once

#include "bench/page/chart.h"

/* Draws them all, the headline first. There is at least one if the result has a phase. */
void figures_draw(struct canvas *canvas, const json_t *result, const struct column *columns);

/* "MB/s", "ops/s", or the like of "samples/s". */
struct label figure_unit(const json_t *phase);

/* The slowest and the fastest run, as shares of the one that is shown; 1 and 1 for a single run. */
void figure_spread(const json_t *phase, double *low, double *high);

/* In a few words, why a phase's or a node's figure is not to be taken as it stands; or "". */
struct label figure_trouble(const json_t *phase);

/* The parts of figures_draw(). Each takes an array of phases. */

void figures_draw_timeline(struct canvas *canvas, const json_t *phases);
void figures_draw_latency(struct canvas *canvas, const json_t *phases);
void figures_draw_growth(struct canvas *canvas, const json_t *processes); /* of a soak */
void figures_draw_sweep(struct canvas *canvas, const char *sweep, const json_t *phases);

/* An object with an array of phases for each text that `key` has, in the order of their coming. */
json_t *figures_group(struct canvas *canvas, const json_t *phases, const char *key);

/* Of a phase among those that figures_draw() has prepared: the same in every chart. */
int figure_colour(const json_t *phase);
