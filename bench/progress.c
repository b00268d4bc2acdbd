#include "bench/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"

#define BAR "=============================="
#define BAR_WIDTH ((int)sizeof BAR - 1)
#define WIPE "\r\033[K"

struct progress progress_start(const char *label, enum progress_unit unit, uint64_t total)
{
    const char *terminal = getenv("TERM");

    return (struct progress){
        .label = label,
        .unit = unit,
        .total = total,
        .start_ms = clock_now_ms(),
        .visible = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
    };
}

static int terminal_columns(void)
{
    struct winsize size;

    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void progress_show(struct progress *progress, uint64_t done)
{
    const int64_t now_ms = clock_now_ms();
    char bar[BAR_WIDTH + 16] = "";
    char amount[64];
    char line[160];

    if (!progress->visible || now_ms - progress->drawn_ms < PROGRESS_PERIOD_MS / 2)
        return;
    progress->drawn_ms = now_ms;
    if (progress->total > 0) {
        double share = (double)MIN(done, progress->total) / (double)progress->total;

        (void)snprintf(bar, sizeof bar, "[%-*.*s] %3d%%  ", BAR_WIDTH, (int)(share * BAR_WIDTH),
                       BAR, (int)(share * 100));
    }
    if (progress->unit == PROGRESS_BYTES)
        (void)snprintf(amount, sizeof amount, "%s  %.0f MB/s", units_size(done).text,
                       (double)done / 1000 / (double)MAX(now_ms - progress->start_ms, 1));
    else
        (void)snprintf(amount, sizeof amount, "%" PRIu64 " files", done);
    (void)snprintf(line, sizeof line, "%-9s %s%s", progress->label, bar, amount);
    /* A line that wraps cannot be redrawn. */
    (void)fprintf(stderr, WIPE "%.*s", terminal_columns() - 1, line);
}

void progress_end(const struct progress *progress)
{
    if (progress->drawn_ms)
        (void)fputs(WIPE, stderr);
}
