#include "cli/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

#define BAR "=============================="
#define BAR_WIDTH ((int)sizeof BAR - 1)
#define BAR_WIDTH_MIN 10
#define LABEL_WIDTH 10
#define TEXT_WIDTH 58 /* what the bar leaves for all that follows it */
#define WIPE "\r\033[K"

struct progress progress_start(void)
{
    const char *terminal = getenv("TERM");

    return (struct progress){
        .label = "",
        .start_ms = clock_now_ms(),
        .visible = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
    };
}

static int terminal_columns(void)
{
    struct winsize size;

    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void progress_draw(struct progress *progress, uint64_t done, const char *text)
{
    const int64_t now_ms = clock_now_ms();
    int label_width = *progress->label ? LABEL_WIDTH : 0;
    char bar[BAR_WIDTH + 16] = "";
    char line[240];

    if (!progress->visible || now_ms - progress->drawn_ms < PROGRESS_PERIOD_MS / 2)
        return;
    progress->drawn_ms = now_ms;
    int columns = terminal_columns() - 1; /* a line that wraps cannot be redrawn */
    if (progress->total > 0) {
        double share = (double)MIN(done, progress->total) / (double)progress->total;
        int width = MAX(MIN(columns - label_width - TEXT_WIDTH, BAR_WIDTH), BAR_WIDTH_MIN);

        (void)snprintf(bar, sizeof bar, "[%-*.*s] %3d%%  ", width, (int)(share * width), BAR,
                       (int)(share * 100));
    }
    (void)snprintf(line, sizeof line, "%-*s%s%s", label_width, progress->label, bar, text);
    (void)fprintf(stderr, WIPE "%.*s", columns, line);
}

void progress_end(const struct progress *progress)
{
    if (progress->drawn_ms)
        (void)fputs(WIPE, stderr);
}
