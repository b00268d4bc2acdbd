#include "ufs/manifest_csv.h"

#include <string.h>

#include "base/text.h"

#define UTF8_MARK "\xef\xbb\xbf"

static void skip_padding(struct csv_position *next, char separator)
{
    while (*next->at == ' ' || (*next->at == '\t' && separator != '\t'))
        next->at++;
}

void csv_skip_line(struct csv_position *next)
{
    next->at = strchrnul(next->at, '\n');
    next->at += *next->at == '\n';
    next->line++;
}

/* Joined files have byte order marks inside. */
bool csv_find_record(struct csv_position *next)
{
    for (;; csv_skip_line(next)) {
        if (text_starts_with(next->at, UTF8_MARK))
            next->at += strlen(UTF8_MARK);
        char first = next->at[strspn(next->at, " \t")];
        if (first != '\n')
            return first != '\0';
    }
}

static int scan_quoted(struct csv *csv, struct error *err)
{
    struct csv_position *next = &csv->next;

    for (next->at++;; next->at++) {
        size_t length = strcspn(next->at, "\"\n");

        put_bytes(&csv->cells, next->at, length);
        next->at += length;
        if (*next->at == '\0')
            return error_set(err, -EINVAL, "a quote is never closed; write one in a name as \"\"");
        if (*next->at == '\n')
            next->line++;
        else if (*++next->at != '"')
            break;
        put_u8(&csv->cells, (uint8_t)*next->at);
    }
    put_u8(&csv->cells, 0);
    return 0;
}

/* Takes the text up to `separator` or the end of the line, without padding. */
static void scan_bare(struct csv *csv, char separator)
{
    size_t length = strcspn(csv->next.at, (const char[]){'\n', separator, '\0'});
    struct writer *cells = &csv->cells;
    size_t start = cells->size;

    put_bytes(cells, csv->next.at, length);
    put_u8(cells, 0);
    csv->next.at += length;
    if (cells->failed)
        return;
    char *cell = (char *)cells->data + start;
    const char *trimmed = text_trim(cell);
    memmove(cell, trimmed, strlen(trimmed) + 1);
}

char *csv_cell(struct csv *csv, size_t column)
{
    return column < csv->count ? (char *)csv->cells.data + csv->starts[column] : csv->absent;
}

int csv_read_record(struct csv *csv, char separator, struct error *err)
{
    struct csv_position *next = &csv->next;

    csv->cells.size = csv->count = 0;
    for (size_t column = 0;; column++) {
        if (column == CSV_COLUMNS_MAX)
            return error_set(err, -EINVAL, "it has more than %u columns", CSV_COLUMNS_MAX);
        csv->starts[column] = csv->cells.size;
        skip_padding(next, separator);
        if (*next->at != '"')
            scan_bare(csv, separator);
        else if (scan_quoted(csv, err) < 0)
            return err->code;
        if (csv->cells.failed)
            return error_no_memory(err);
        if (csv->cells.data[csv->starts[column]] != 0)
            csv->count = column + 1;
        if (separator != ' ')
            skip_padding(next, separator);
        if (*next->at == '\n' || *next->at == '\0')
            break;
        if (*next->at++ != separator)
            return error_set(err, -EINVAL,
                             "text follows a closing quote; quote the whole field, and write a "
                             "quote in it as \"\"");
    }
    csv_skip_line(next);
    return 0;
}

int csv_read_line(struct csv *csv, struct error *err)
{
    csv->cells.size = csv->count = 0;
    skip_padding(&csv->next, '\0');
    if (*csv->next.at == '"') {
        csv->starts[csv->count++] = 0;
        if (scan_quoted(csv, err) < 0)
            return err->code;
    }
    csv->starts[csv->count++] = csv->cells.size;
    scan_bare(csv, '\0');
    csv_skip_line(&csv->next);
    return csv->cells.failed ? error_no_memory(err) : 0;
}
