#include "cli/top_screen.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/top_views.h"

/* The alternate screen, with no cursor and no wrapping. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"
#define CLEAR_LINE "\033[2K"
#define BOLD "\033[1m"
#define PLAIN "\033[m"

bool screen_is_possible(void)
{
    const char *terminal = getenv("TERM");

    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void screen_take(struct screen *screen)
{
    if (screen->is_taken)
        return;
    screen->is_taken = true;
    /* In the background, changing the terminal would stop the process. */
    screen->has_keys =
        tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &screen->saved) == 0;
    if (screen->has_keys) {
        struct termios raw = screen->saved;

        raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        raw.c_cc[VMIN] = 1;
        raw.c_cc[VTIME] = 0;
        (void)tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    (void)fputs(ENTER, stdout);
}

void screen_give_back(struct screen *screen)
{
    if (!screen->is_taken)
        return;
    (void)fputs(LEAVE, stdout);
    (void)fflush(stdout);
    if (screen->has_keys)
        (void)tcsetattr(STDIN_FILENO, TCSAFLUSH, &screen->saved);
    *screen = (struct screen){0};
}

static size_t count_lines(const char *text)
{
    size_t count = 0;

    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

/* Shortens the tables until it fits, or they have one row. The caller frees `text`. */
static int lay_out(const struct report *report, const struct winsize *size, char **text,
                   struct error *err)
{
    for (size_t rows_max = size->ws_row;; rows_max--) {
        size_t length;
        FILE *out = open_memstream(text, &length);

        if (!out)
            return error_no_memory(err);
        int rc = top_print_text(report, size->ws_col, rows_max, out, err);
        if (fclose(out) != 0)
            return error_no_memory(err);
        if (rc < 0 || rows_max == 1 || count_lines(*text) <= size->ws_row)
            return rc;
        free(*text);
        *text = NULL;
    }
}

/* How many bytes of the line are its first so many characters. */
static int fitting_bytes(const char *line, size_t columns)
{
    int size = 0;

    for (; line[size] && line[size] != '\n'; size++)
        if ((line[size] & 0xC0) != 0x80 && columns-- == 0)
            break;
    return size;
}

static bool stands_out(const char *line)
{
    return strncmp(line, "Bottleneck", strlen("Bottleneck")) == 0;
}

int screen_draw(const struct report *report, struct error *err)
{
    struct winsize size;
    char *text = NULL;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_row == 0 || size.ws_col == 0)
        size = (struct winsize){24, 80};
    int rc = lay_out(report, &size, &text, err);
    const char *line = text;
    for (unsigned row = 1; rc == 0 && row <= size.ws_row; row++) {
        (void)printf("\033[%uH" CLEAR_LINE "%s%.*s" PLAIN, row, stands_out(line) ? BOLD : "",
                     fitting_bytes(line, size.ws_col), line);
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    free(text);
    return rc;
}
