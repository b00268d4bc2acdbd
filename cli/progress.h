/* One line on standard error that is redrawn in place. It shows only on a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PROGRESS_PERIOD_MS 100

enum progress_unit { PROGRESS_BYTES, PROGRESS_FILES };

struct progress {
    const char *label;
    enum progress_unit unit;
    uint64_t total; /* 0 if it is not known, and then there is a count but no bar */
    int64_t start_ms;
    int64_t drawn_ms;
    bool visible;
};

struct progress progress_start(const char *label, enum progress_unit unit, uint64_t total);

/* Call it as often as you like, from one thread. */
void progress_show(struct progress *progress, uint64_t done);

/* As progress_show(), with `text` behind the bar in place of the amount. */
void progress_draw(struct progress *progress, uint64_t done, const char *text);

/* Wipes the line. */
void progress_end(const struct progress *progress);
