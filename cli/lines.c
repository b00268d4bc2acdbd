#include "cli/lines.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define PIECE_BYTES (256 * KIB)
#define MARK_BYTES 2

struct reading {
    const char *name;
    lines_take *take;
    void *arg;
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

/* Until the buffer is full. Returns 1 if there may be more. */
static int fill(struct reading *reading, int fd, struct error *err)
{
    while (reading->size < PIECE_BYTES) {
        ssize_t got = read(fd, reading->bytes + reading->size, PIECE_BYTES - reading->size);

        if (got == 0)
            return 0;
        if (got < 0)
            return error_sys(err, -errno, "cannot read %s", reading->name);
        reading->size += (size_t)got;
    }
    return 1;
}

static int read_pieces(struct reading *reading, int fd, struct error *err)
{
    int more = fill(reading, fd, err);

    if (reading->size >= MARK_BYTES && (memcmp(reading->bytes, "\xff\xfe", MARK_BYTES) == 0 ||
                                        memcmp(reading->bytes, "\xfe\xff", MARK_BYTES) == 0))
        memcpy(reading->mark, reading->bytes, MARK_BYTES);
    for (; more > 0; more = fill(reading, fd, err)) {
        size_t size = whole_lines(reading);

        if (size == 0)
            return error_set(err, -EINVAL, "%s is not a list with a path on each line",
                             reading->name);
        if (take_piece(reading, size, err) < 0)
            return err->code;
    }
    return more < 0 || reading->size == 0 ? more : take_piece(reading, reading->size, err);
}

int lines_read(const char *path, lines_take *take, void *arg, struct error *err)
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
        reading->arg = arg;
        rc = read_pieces(reading, fd, err);
    }
    free(reading);
    if (!is_input)
        (void)close(fd);
    return rc;
}
