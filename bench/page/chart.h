/*
 * Draws charts as SVG, and knows nothing of results. Widths are percentages and heights are pixels,
 * so a chart fills any screen while its text keeps its size.
 */
#pragma once

#include "bench/page/axis.h"

#define CHART_COLOURS 8

struct canvas {
    FILE *out;
    bool is_standalone;  /* an SVG document, which takes the first chart and ignores the rest */
    struct label stamp;  /* a warning that no copy of a chart may lose, or "" */
    struct label credit; /* under a standalone chart: what was run, and where */
    size_t charts;       /* drawn so far */
    bool lacks_memory;
};

struct heading {
    struct label title, caption;
};

/* Zeroed room for what a chart shows, which the caller frees; or NULL, which the canvas notes. */
void *canvas_allocate(struct canvas *canvas, size_t count, size_t size);

struct bar {
    struct label name, remark, text; /* the last is the value in words */
    double value;
    double low, high; /* a whisker, if they differ */
    int colour;
    bool is_flagged;
};

/* Lying bars, each under its name. `full` is the value that fills the width; 0 is the greatest. */
void chart_bars(struct canvas *canvas, const struct heading *heading, const struct bar *bars,
                size_t count, double full);

/* Upright bars, for more than can be named: only the first and the last are. */
void chart_columns(struct canvas *canvas, const struct heading *heading, const struct bar *bars,
                   size_t count, const char *unit);

struct point {
    double x, y;
    double low, high; /* a whisker, if they differ */
    bool is_flagged;
};

struct line {
    struct label name; /* "" stays out of the legend */
    const struct point *points;
    size_t count;
    int colour;
    bool is_filled, is_dashed, has_dots;
};

struct plot {
    struct axis x, y;
    struct label x_title;
    const struct line *lines;
    size_t count;
};

void chart_lines(struct canvas *canvas, const struct heading *heading, const struct plot *plot);

struct cell {
    size_t row, column;
    double value;
    bool is_flagged;
};

/* A table of shades. `rows` and `columns` are arrays of their names. */
void chart_grid(struct canvas *canvas, const struct heading *heading, const json_t *rows,
                const json_t *columns, const struct cell *cells, size_t count);
