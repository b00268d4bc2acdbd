#include "cli/lines.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define PIECE_BYTES (256 * KIB)
#define MARK_BYTES 2
#define FIRST_LULL_MS 1000
#define LULL_MS 100
#define NEVER INT64_MAX

struct reading {
    const char *name;
    lines_take *take;
    lines_lull *lull;
    void *arg;
    int64_t lull_ms; /* when it is due; NEVER until more has come */
    bool has_begun;
    char mark[MARK_BYTES + 1]; /* of UTF-16, which each piece needs; else "" */
    size_t size;
    char bytes[PIECE_BYTES];
};

/* How many of the bytes are whole lines. */
static size_t whole_lines(const struct reading *reading)
{
    size_t unit = *reading->mark ? 2 : 1;
    size_t low = *reading->mark == '\xfe';

    for (size_t end = round_down(reading->size, unit); end > 0; end -= unit) {
        const char *last = &reading->bytes[end - unit];

        if ((last[low] == '\n' || last[low] == '\r') && (unit == 1 || last[!low] == '\0'))
            return end;
    }
    return 0;
}

/* Takes the first `size` bytes away. */
static int take_piece(struct reading *reading, size_t size, struct error *err)
{
    struct writer raw = {0};
    char *text;

    if (*reading->mark)
        put_bytes(&raw, reading->mark, MARK_BYTES);
    put_bytes(&raw, reading->bytes, size);
    reading->size -= size;
    memmove(reading->bytes, reading->bytes + size, reading->size);
    if (text_decode(reading->name, &raw, &text, err) < 0)
        return err->code;

    int rc = 0;
    for (char *rest = text, *line; rc == 0 && (line = strsep(&rest, "\n"));)
        if (line[strspn(line, " \t")])
            rc = reading->take(reading->arg, line, err);
    free(text);
    return rc;
}

static bool is_lull_due(const struct reading *reading)
{
    return reading->lull && clock_now_ms() >= reading->lull_ms;
}

/* False if the lull is due first. */
static bool await_input(const struct reading *reading, int fd)
{
    if (!reading->lull || reading->lull_ms == NEVER)
        return true;
    int64_t left_ms = reading->lull_ms - clock_now_ms();
    return left_ms > 0 && poll(&(struct pollfd){fd, POLLIN}, 1, (int)left_ms) != 0;
}

/* Until the buffer is full, or a lull is due. Returns 1 if there may be more. */
static int fill(struct reading *reading, int fd, struct error *err)
{
    while (reading->size < PIECE_BYTES && await_input(reading, fd)) {
        ssize_t got = read(fd, reading->bytes + reading->size, PIECE_BYTES - reading->size);

        if (got == 0)
            return 0;
        if (got < 0)
            return error_sys(err, -errno, "cannot read %s", reading->name);
        reading->size += (size_t)got;
        if (reading->lull_ms == NEVER)
            reading->lull_ms = clock_now_ms() + LULL_MS;
    }
    return 1;
}

static void note_mark(struct reading *reading)
{
    if (reading->has_begun || reading->size < MARK_BYTES)
        return;
    reading->has_begun = true;
    if (memcmp(reading->bytes, "\xff\xfe", MARK_BYTES) == 0 ||
        memcmp(reading->bytes, "\xfe\xff", MARK_BYTES) == 0)
        memcpy(reading->mark, reading->bytes, MARK_BYTES);
}

static int read_pieces(struct reading *reading, int fd, struct error *err)
{
    int more;

    while ((more = fill(reading, fd, err)) > 0) {
        note_mark(reading);
        size_t size = whole_lines(reading);
        bool is_lull = is_lull_due(reading);

        if (size == 0 && reading->size == PIECE_BYTES)
            return error_set(err, -EINVAL, "%s is not a list with a path on each line",
                             reading->name);
        if ((size > 0 && take_piece(reading, size, err) < 0) ||
            (is_lull && reading->lull(reading->arg, err) < 0))
            return err->code;
        if (is_lull)
            reading->lull_ms = NEVER;
    }
    note_mark(reading);
    return more < 0 || reading->size == 0 ? more : take_piece(reading, reading->size, err);
}

bool lines_are_piped(const char *path)
{
    struct stat attributes;
    int rc = strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &attributes) : stat(path, &attributes);

    return rc == 0 && !S_ISREG(attributes.st_mode);
}

int lines_read(const char *path, lines_take *take, lines_lull *lull, void *arg, struct error *err)
{
    bool is_input = strcmp(path, "-") == 0;
    int fd = is_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_sys(err, -errno, "cannot open %s", path);
    struct reading *reading = calloc(1, sizeof *reading);
    int rc = reading ? 0 : error_no_memory(err);
    if (rc == 0) {
        reading->name = is_input ? "standard input" : path;
        reading->take = take;
        reading->lull = lull;
        reading->arg = arg;
        reading->lull_ms = clock_now_ms() + FIRST_LULL_MS;
        rc = read_pieces(reading, fd, err);
    }
    free(reading);
    if (!is_input)
        (void)close(fd);
    return rc;
}
