#include "bench/page/markup.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"

#define TEXT_BYTES 16384

static void put_text(FILE *out, const char *text)
{
    char escaped[TEXT_BYTES];

    (void)text_escape(escaped, sizeof escaped, text);
    for (const char *at = escaped; *at; at++) {
        /* U+FFFE and U+FFFF are good UTF-8, but end an XML document. */
        if (text_starts_with(at, "\xef\xbf\xbe") || text_starts_with(at, "\xef\xbf\xbf")) {
            (void)fputs("&#xfffd;", out);
            at += 2;
        } else if (strchr("<>&\"'", *at)) {
            (void)fprintf(out, "&#%d;", *at);
        } else {
            (void)fputc(*at, out);
        }
    }
}

void markup(FILE *out, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    for (const char *at = format; *at; at++) {
        char conversion[8] = "";

        if (*at != '%' || at[1] == '%') {
            at += *at == '%';
            (void)fputc(*at, out);
            continue;
        }
        size_t length = strcspn(at, "sdufg") + 1;
        assert(length < sizeof conversion);
        memcpy(conversion, at, length);
        at += length - 1;
        if (*at == 's')
            put_text(out, va_arg(args, const char *));
        else if (*at == 'd')
            (void)fprintf(out, "%d", va_arg(args, int));
        else if (*at == 'u')
            (void)fprintf(out, "%zu", va_arg(args, size_t));
        else
            (void)fprintf(out, conversion, va_arg(args, double));
    }
    va_end(args);
}

struct label label_of(const char *format, ...)
{
    struct label label;
    char whole[2 * sizeof label.text];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(whole, sizeof whole, format, args);
    va_end(args);
    (void)text_escape(label.text, sizeof label.text, whole); /* which cuts between characters */
    return label;
}

static const char *skip_characters(const char *text, size_t count)
{
    for (; *text && count > 0; count--)
        for (text++; (*text & 0xc0) == 0x80;)
            text++;
    return text;
}

struct label label_shortened(const char *text, size_t characters)
{
    size_t tail = characters / 3;
    size_t length = 0;

    for (const char *at = text; *at; at = skip_characters(at, 1))
        length++;
    if (length <= characters)
        return label_of("%s", text);
    return label_of("%.*s…%s", (int)(skip_characters(text, characters - 1 - tail) - text), text,
                    skip_characters(text, length - tail));
}

struct label label_cell(const struct column *column, const json_t *phase)
{
    struct table table = {0};

    column_add_cell(column, phase, &table);
    struct label label = label_of("%s", table.cells.count > 0 ? table.cells.items[0] : "?");
    strings_free(&table.cells);
    return label;
}

struct label label_number(enum column_kind kind, double number)
{
    json_t *holder = json_pack("{s:f}", "number", number);
    struct label label = label_cell(&(struct column){"", "number", kind}, holder);

    json_decref(holder);
    return label;
}
