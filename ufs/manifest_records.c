/* No message here quotes the text, because any part of a line may be a signature. */
#include "ufs/manifest_records.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "ufs/manifest_csv.h"

#define SEPARATORS "\t,;| " /* in the order in which a header is tried with them */
#define SEPARATOR_COUNT (sizeof SEPARATORS - 1)
#define DIGITS "0123456789"
#define TITLE_LINES_MAX 10U
#define EXTENSION_LENGTH_MAX 12
#define NO_COLUMN SIZE_MAX

struct layout {
    char separator; /* 0 if there is one column */
    size_t width;
    size_t columns[FIELD_COUNT];
    size_t known; /* how many of the header's words name a field */
};

/* Tables. */

/* For each field, the words that name its column, the most telling first. */
static const char *const *const column_words[FIELD_COUNT] = {
    [FIELD_PATH] = (const char *const[]){"url", "uri", "fileurl", "s3uri", "s3url", "path",
                                         "filepath", "relativepath", "relpath", "fullpath", "key",
                                         "objectkey", "file", "filename", "name", NULL},
    [FIELD_SIZE] = (const char *const[]){"sizebytes", "sizeinbytes", "bytes", "filesize",
                                         "contentlength", "size", "length", NULL},
    [FIELD_ETAG] = (const char *const[]){"etag", NULL},
    [FIELD_MTIME] = (const char *const[]){"mtime", "lastmodified", "lastmodifieddate", "modified",
                                          "datemodified", "modtime", NULL},
};

/* Case, spaces and the punctuation of "# File_Size (bytes)" do not count. */
static bool spells(const char *title, const char *word)
{
    for (; *title; title++)
        if (!strchr(" _-()#", *title) && tolower((unsigned char)*title) != *word++)
            return false;
    return *word == '\0';
}

/* Returns how many columns have the best word that any has. */
static size_t find_column(struct csv *csv, const char *const *words, size_t *column)
{
    size_t found = 0;

    *column = NO_COLUMN;
    for (; *words && found == 0; words++)
        for (size_t i = 0; i < csv->count; i++)
            if (spells(csv_cell(csv, i), *words) && found++ == 0)
                *column = i;
    return found;
}

static bool is_whole_number(const char *text)
{
    return *text && text[strspn(text, DIGITS)] == '\0';
}

/* Reads the next record as a header. Returns 1 if it is one, 0 if not, or an error. */
static int try_header(struct csv *csv, char separator, struct layout *layout, struct error *err)
{
    bool repeats = false;

    if (csv_read_record(csv, separator, err) < 0)
        return err->code == -EINVAL ? 0 : err->code;
    *layout = (struct layout){.separator = separator, .width = csv->count};
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        size_t found = find_column(csv, column_words[field], &layout->columns[field]);
        layout->known += found > 0;
        repeats |= found > 1;
    }
    if (layout->columns[FIELD_PATH] == NO_COLUMN)
        return 0;
    /* "file,12" and "file one.txt" are files. */
    if (layout->known == 1 && layout->width > 1 &&
        (separator == ' ' || is_whole_number(csv_cell(csv, 1))))
        return 0;
    if (repeats)
        return error_set(err, -EINVAL, "two columns have one name; rename or remove one");
    return 1;
}

/* As try_header(), with each of `separators`. It moves only past a header. */
static int find_header_here(struct csv *csv, const char *separators, size_t known_min,
                            struct layout *layout, struct error *err)
{
    const struct csv_position start = csv->next;

    for (const char *separator = separators; *separator; separator++) {
        int rc = try_header(csv, *separator, layout, err);

        if (rc < 0)
            return error_wrap(err, "line %u", start.line);
        if (rc > 0 && layout->known >= known_min) {
            if (separators[1] && !memchr(start.at, *separator, strcspn(start.at, "\n")))
                layout->separator = '\0';
            return 1;
        }
        csv->next = start;
    }
    return 0;
}

/* Below a title, it takes two known words to make a header. */
static int find_header(struct csv *csv, const char *separators, struct layout *layout,
                       struct error *err)
{
    const struct csv_position start = csv->next;

    for (unsigned above = 0; above <= TITLE_LINES_MAX && csv_find_record(&csv->next); above++) {
        unsigned line = csv->next.line;
        int rc = find_header_here(csv, separators, above > 0 ? 2 : 1, layout, err);

        if (rc > 0 && above > 0)
            log_warn("manifest line %u is the header, so the lines above it are ignored", line);
        if (rc != 0)
            return rc;
        csv_skip_line(&csv->next);
    }
    csv->next = start;
    return 0;
}

/* Excel's first line "sep=;". Returns the separator, or 0. */
static char take_separator_line(struct csv_position *next)
{
    const char *at = next->at + (*next->at == '"');

    if (strncasecmp(at, "sep=", 4) != 0 || !at[4] || isalnum((unsigned char)at[4]) ||
        at[4] == '\n' || strspn(at + 5, "\"" SEPARATORS) != strcspn(at + 5, "\n"))
        return '\0';
    csv_skip_line(next);
    return at[4];
}

/* Joined files repeat their header, where a size or a time is a word. */
static bool is_header_again(const struct manifest_record *record)
{
    size_t known = 0;

    for (size_t field = 0; field < FIELD_COUNT && (field == 0 || known > 0); field++)
        for (const char *const *word = column_words[field]; *word; word++)
            known += spells(record->fields[field], *word);
    return known > 1;
}

static int read_table(struct csv *csv, const struct layout *layout, manifest_record_taker *take,
                      void *arg, struct error *err)
{
    while (csv_find_record(&csv->next)) {
        struct manifest_record record = {.line = csv->next.line};
        int rc = csv_read_record(csv, layout->separator, err);

        for (size_t field = 0; field < FIELD_COUNT; field++)
            record.fields[field] = csv_cell(csv, layout->columns[field]);
        if (rc == 0 && csv->count > layout->width)
            rc = error_set(err, -EINVAL,
                           "it has %zu fields where %zu are expected; put a name that holds the "
                           "separator in double quotes",
                           csv->count, layout->width);
        if (rc == 0 && csv->count > 0 && !is_header_again(&record))
            rc = take(arg, &record, err);
        if (rc < 0)
            return error_wrap(err, "line %u", record.line);
    }
    return 0;
}

/*
 * Bare lines. "photo 12" is a name, or a name and a size, so all lines are counted by their shape
 * before any is believed.
 */

struct bare_line {
    char *name; /* if it is in doubt, the whole line */
    char *size;
    char *name_end; /* if it is in doubt, where the name ends should the rest be a size */
    char separator; /* before the size or an empty one; 0 if there is none */
    bool is_quoted;
};

struct census {
    size_t lines;
    size_t sure[SEPARATOR_COUNT];
    size_t doubtful[SEPARATOR_COUNT];
};

static bool is_separator(char byte)
{
    return byte != '\0' && strchr(SEPARATORS, byte);
}

/* Moves `end` back over separators and padding, and returns the most telling of them. */
static char cut_separators(const char *text, char **end)
{
    char separator = '\0';

    for (; *end > text && is_separator((*end)[-1]); --*end)
        if (separator == '\0' || (*end)[-1] != ' ')
            separator = (*end)[-1];
    return separator;
}

/* "12", and what only looks like a size and must not pass for part of a name: "1.2E+09", "4K". */
static bool looks_like_size(const char *text)
{
    if (!isdigit((unsigned char)*text))
        return false;
    text += strspn(text, DIGITS ".");
    if (toupper((unsigned char)*text) == 'E' && text[1] == '+')
        return is_whole_number(text + 2);
    return *text == '\0' || (strchr("KMGT", *text) && text[1 + strspn(text + 1, "iB")] == '\0');
}

/* Whether nothing is likely to follow: the name ends in a slash, or an extension such as ".mp3". */
static bool is_complete(const char *text, const char *end)
{
    const char *at = end;
    bool has_letter = false;

    for (; at > text && isalnum((unsigned char)at[-1]); at--)
        has_letter |= isalpha((unsigned char)at[-1]) != 0;
    return end[-1] == '/' ||
           (has_letter && at > text && at[-1] == '.' && end - at <= EXTENSION_LENGTH_MAX);
}

static char *last_word(const char *text, char *end)
{
    while (end > text && !is_separator(end[-1]))
        end--;
    return end;
}

static void split_unquoted(char *text, struct bare_line *line)
{
    char *end = text + strlen(text);
    char trailing = cut_separators(text, &end);

    *end = '\0';
    *line = (struct bare_line){.name = text, .size = end, .separator = trailing};
    char *word = last_word(text, end);
    char *name_end = word;
    char separator = cut_separators(text, &name_end);
    if (name_end == text || !looks_like_size(word) || (trailing && trailing != separator))
        return;
    line->separator = separator;
    line->size = word;
    bool is_url = strncasecmp(text, "http://", 7) == 0 || strncasecmp(text, "https://", 8) == 0;
    if (separator == '\t' || (separator == ' ' && is_url) || is_complete(text, name_end))
        *name_end = '\0';
    else
        line->name_end = name_end;
}

static void split_quoted(char *name, char *rest, struct bare_line *line)
{
    char *end = rest + strlen(rest);

    *line = (struct bare_line){.name = name, .is_quoted = true, .separator = ' '};
    if (is_separator(*rest))
        line->separator = *rest;
    cut_separators(rest, &end);
    *end = '\0';
    line->size = rest + strspn(rest, SEPARATORS);
    if (*line->size == '\0')
        line->separator = '\0';
    if (*line->size == '"' && end - line->size > 1 && end[-1] == '"') {
        line->size++;
        end[-1] = '\0';
    }
}

static int scan_bare_line(struct csv *csv, struct bare_line *line, struct error *err)
{
    int rc = csv_read_line(csv, err);
    if (rc < 0)
        return rc;
    if (csv->count == 2) {
        split_quoted(csv_cell(csv, 0), csv_cell(csv, 1), line);
        return 0;
    }
    split_unquoted(csv_cell(csv, 0), line);
    if (strchr(line->name, '\t'))
        return error_set(err, -EINVAL,
                         "it is not a name and a size; add a header that names the columns, such "
                         "as path and size");
    return 0;
}

static size_t separator_index(char separator)
{
    return strcspn(SEPARATORS, (const char[]){separator, '\0'});
}

static void count_line(struct census *census, const struct bare_line *line)
{
    size_t length = strlen(line->name);

    if (length == 0 || line->name[length - 1] == '/') /* a directory needs no size */
        return;
    census->lines++;
    if (line->separator)
        (line->name_end ? census->doubtful : census->sure)[separator_index(line->separator)]++;
}

/* It is a size if every line has one, and a name if none surely has and most surely have not. */
static int settle(const struct census *census, struct bare_line *line, struct error *err)
{
    size_t index = separator_index(line->separator);
    size_t without = census->lines - census->sure[index] - census->doubtful[index];

    if (census->sure[index] == 0 && without > census->doubtful[index]) {
        line->size += strlen(line->size);
        return 0;
    }
    if (without > 0 || census->lines == 1)
        return error_set(err, -EINVAL,
                         "the number at its end may be a size or part of the name; put the name in "
                         "double quotes, or add a header");
    *line->name_end = '\0';
    char *word = last_word(line->name, line->name_end);
    if (line->separator != ' ' && word > line->name && word[-1] == line->separator &&
        looks_like_size(word))
        return error_set(err, -EINVAL,
                         "it ends in two numbers; add a header that names the columns, or put the "
                         "name in double quotes");
    return 0;
}

/* Among lines like "a.jpg;12", the line "b.jpg;1,234" is not a name. */
static int check_sizeless(const struct census *census, const char *name, struct error *err)
{
    for (const char *at = name + 1; (at = strpbrk(at, SEPARATORS)); at++)
        if (census->sure[separator_index(*at)] > 0 && at[-1] != '/' && is_complete(name, at))
            return error_set(err, -EINVAL,
                             "what follows the name is not a number of bytes; correct it, or put "
                             "the whole name in double quotes");
    return 0;
}

static int read_bare_lines(struct csv *csv, manifest_record_taker *take, void *arg,
                           struct error *err)
{
    const struct csv_position start = csv->next;
    struct census census = {0};
    struct bare_line line = {0};

    while (csv_find_record(&csv->next) && scan_bare_line(csv, &line, err) == 0)
        count_line(&census, &line);
    for (csv->next = start; csv_find_record(&csv->next);) {
        unsigned number = csv->next.line;
        int rc = scan_bare_line(csv, &line, err);

        if (rc == 0 && line.name_end)
            rc = settle(&census, &line, err);
        if (rc == 0 && *line.name && !*line.size && !line.is_quoted)
            rc = check_sizeless(&census, line.name, err);
        if (rc == 0 && (*line.name || *line.size)) {
            struct manifest_record record = {{line.name, line.size, csv->absent, csv->absent},
                                             number};
            rc = take(arg, &record, err);
        }
        if (rc < 0)
            return error_wrap(err, "line %u", number);
    }
    return 0;
}

int manifest_records_read(const char *text, manifest_record_taker *take, void *arg,
                          struct error *err)
{
    struct csv csv = {.next = {text, 1}};
    struct layout layout = {0};

    csv_find_record(&csv.next);
    const char stated[] = {take_separator_line(&csv.next), '\0'};
    int rc = find_header(&csv, *stated ? stated : SEPARATORS, &layout, err);
    if (rc == 0 && *stated)
        layout = (struct layout){*stated, 2, {0, 1, NO_COLUMN, NO_COLUMN}};
    if (rc > 0 || (rc == 0 && *stated))
        rc = read_table(&csv, &layout, take, arg, err);
    else if (rc == 0)
        rc = read_bare_lines(&csv, take, arg, err);
    writer_free(&csv.cells);
    return rc;
}
