/* One line on standard error that is redrawn in place. It shows only on a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PROGRESS_PERIOD_MS 100

struct progress {
    const char *label; /* or "" */
    uint64_t total;    /* 0 if it is not known, and then there is no bar */
    int64_t start_ms;
    int64_t drawn_ms;
    bool visible;
};

/* With no label and no total, which the caller may set at any time. */
struct progress progress_start(void);

/* With `text` behind the bar. Call it as often as you like, from one thread. */
void progress_draw(struct progress *progress, uint64_t done, const char *text);

/* Wipes the line. */
void progress_end(const struct progress *progress);
