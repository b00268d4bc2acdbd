/* Standard output as a terminal that is redrawn in place. */
#pragma once

#include <termios.h>

#include "cli/top_watch.h"

/* Starts zeroed. */
struct screen {
    bool is_taken;
    bool has_keys; /* standard input gives keys as they are pressed */
    struct termios saved;
};

bool screen_is_possible(void);

/* Each does nothing if it has been done. */
void screen_take(struct screen *screen);
void screen_give_back(struct screen *screen);

/* At the size that the terminal has now. */
int screen_draw(const struct report *report, struct error *err);
