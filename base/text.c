#include "base/text.h"

#include <ctype.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NO_BREAK_SPACE "\xc2\xa0"
#define UTF8_MARK "\xef\xbb\xbf"
#define GZIP_MARK "\x1f\x8b"

/* The length of the well-formed UTF-8 sequence at `text` (RFC 3629), or 0. */
static size_t sequence_length(const unsigned char *text, uint32_t *code_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = (size_t)__builtin_clz(~((uint32_t)text[0] << 24));

    *code_point = text[0];
    if (length == 0)
        return 1;
    if (length == 1 || length > 4)
        return 0;
    *code_point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code_point = *code_point << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = *code_point >= 0xd800 && *code_point <= 0xdfff;
    return *code_point < smallest[length] || *code_point > 0x10ffff || surrogate ? 0 : length;
}

size_t text_escape(char *out, size_t size, const char *text)
{
    const unsigned char *next = (const unsigned char *)text;
    size_t used = 0;

    while (*next) {
        uint32_t code_point;
        size_t length = sequence_length(next, &code_point);
        bool plain = length > 0 && code_point >= 0x20 && (code_point < 0x7f || code_point > 0x9f);

        if (used + (plain ? length : 4) >= size)
            break;
        if (plain) {
            memcpy(out + used, next, length);
            used += length;
            next += length;
        } else {
            used += (size_t)snprintf(out + used, size - used, "\\x%02x", *next++);
        }
    }
    out[used] = '\0';
    return used;
}

void text_hex(char *out, const void *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";

    for (const unsigned char *at = bytes; size > 0; at++, size--) {
        *out++ = digits[*at >> 4];
        *out++ = digits[*at & 15];
    }
    *out = '\0';
}

bool text_is_utf8(const char *text)
{
    uint32_t code_point;

    for (size_t length; *text; text += length) {
        length = sequence_length((const unsigned char *)text, &code_point);
        if (length == 0)
            return false;
    }
    return true;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text) || text_starts_with(text, NO_BREAK_SPACE))
        text += isspace((unsigned char)*text) ? 1 : 2;

    char *end = text + strlen(text);
    for (;;) {
        if (end > text && isspace((unsigned char)end[-1]))
            end--;
        else if (end - text >= 2 && text_starts_with(end - 2, NO_BREAK_SPACE))
            end -= 2;
        else
            break;
    }
    *end = '\0';
    return text;
}

static int read_all(const char *path, size_t max_bytes, struct writer *raw, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int rc = 0;

    if (fd < 0)
        return error_sys(err, -errno, "cannot open %s", path);
    while (rc == 0) {
        char piece[16384];
        ssize_t got = read(fd, piece, sizeof piece);

        if (got == 0)
            break;
        if (got > 0)
            put_bytes(raw, piece, (size_t)got);
        else if (errno != EINTR)
            rc = error_sys(err, -errno, "cannot read %s", path);
        if (raw->size > max_bytes)
            rc = error_set(err, -EFBIG, "%s is larger than %zu bytes", path, max_bytes);
    }
    (void)close(fd);
    return rc;
}

static int convert_utf16(const char *path, struct writer *raw, struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    struct writer utf8 = {0};
    char *in = (char *)raw->data;
    size_t in_left = raw->size;
    int rc = 0;

    if ((intptr_t)converter == -1)
        return error_set(err, -EINVAL, "%s is UTF-16; save it as UTF-8", path);
    while (rc == 0 && in_left > 0) {
        char piece[4096];
        char *out = piece;
        size_t out_left = sizeof piece;

        if (iconv(converter, &in, &in_left, &out, &out_left) == (size_t)-1 && errno != E2BIG)
            rc = error_set(err, -EINVAL, "%s is damaged UTF-16; save it as UTF-8", path);
        put_bytes(&utf8, piece, sizeof piece - out_left);
    }
    (void)iconv_close(converter);
    writer_free(raw);
    *raw = utf8;
    return rc;
}

static void normalise_lines(char *text)
{
    const char *in = text_starts_with(text, UTF8_MARK) ? text + strlen(UTF8_MARK) : text;

    for (; *in; in++) {
        if (*in != '\r')
            *text++ = *in;
        else if (in[1] != '\n')
            *text++ = '\n';
    }
    *text = '\0';
}

static bool has_mark(const struct writer *raw, const char *mark)
{
    return raw->size >= strlen(mark) && memcmp(raw->data, mark, strlen(mark)) == 0;
}

int text_decode(const char *name, struct writer *raw, char **out, struct error *err)
{
    int rc = 0;

    if (raw->failed)
        rc = error_no_memory(err);
    else if (has_mark(raw, GZIP_MARK))
        rc = error_set(err, -EINVAL, "%s is not a text file; unpack it with gunzip", name);
    else if (has_mark(raw, "\xff\xfe") || has_mark(raw, "\xfe\xff"))
        rc = convert_utf16(name, raw, err);
    put_u8(raw, 0);
    if (rc == 0 && raw->failed)
        rc = error_no_memory(err);
    if (rc == 0 && strlen((char *)raw->data) != raw->size - 1)
        rc = error_set(err, -EINVAL, "%s is not a text file", name);
    if (rc < 0) {
        writer_free(raw);
        return rc;
    }
    *out = (char *)raw->data;
    *raw = (struct writer){0};
    normalise_lines(*out);
    return 0;
}

int text_read_file(const char *path, size_t max_bytes, char **out, struct error *err)
{
    struct writer raw = {0};

    int rc = read_all(path, max_bytes, &raw, err);
    if (rc == 0)
        return text_decode(path, &raw, out, err);
    writer_free(&raw);
    return rc;
}
