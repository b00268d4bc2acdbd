#include "ufs/manifest_parse.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/file_ref.h"
#include "base/text.h"
#include "ufs/http.h"
#include "ufs/manifest_records.h"
#include "ufs/url.h"

#define DIGITS "0123456789"
#define SPACES_IN_NUMBERS "\u00a0\u202f"
#define EPOCH_DIGITS_MIN 9U /* fewer are a date, or a spreadsheet's count of days */
#define EPOCH_DIGITS_MAX 10U

struct parser {
    const struct source *source;
    struct manifest_table *table;
    unsigned first_skipped; /* a line, or 0 */
    uint64_t total_bytes;
    bool has_seen_time;
};

bool manifest_is_url(const char *text)
{
    const char *at = text;

    while (isalnum((unsigned char)*at))
        at++;
    return at > text && text_starts_with(at, "://");
}

/* What follows `top` and a slash in `url`, or NULL. Only the scheme may differ in case. */
static char *after_top(char *url, const char *top, size_t length)
{
    size_t scheme = strcspn(top, ":");

    if (strncasecmp(url, top, scheme) != 0 ||
        strncmp(url + scheme, top + scheme, length - scheme) != 0)
        return NULL;
    return url[length] == '/' ? url + length + 1 : (url[length] ? NULL : url + length);
}

int manifest_parse_url(const struct source *source, char *url, char **path, const char **signature,
                       struct error *err)
{
    struct web_address address;

    *signature = "";
    *path = after_top(url, source->store, strcspn(source->store, "@"));
    if (!source_traits(source->kind)->has_web_names)
        return 0;
    if (!*path && strncasecmp(url, "http", 4) == 0) { /* another spelling, perhaps */
        if (url_parse(url, &address, err) < 0)
            return err->code;
        if (strcmp(address.origin, source->store) == 0)
            *path = url + (address.rest - url) + (*address.rest == '/');
    }
    if (!*path)
        return 0;
    *strchrnul(*path, '#') = '\0';
    char *mark = strchr(*path, '?');
    if (mark) {
        *mark = '\0';
        *signature = mark + 1;
    }
    if (!url_decode(*path, false))
        return error_set(err, -EINVAL, "the URL holds %%00, which no name can");
    return 0;
}

static int refuse_outsider(const struct source *source, struct error *err)
{
    char url[SOURCE_URL_MAX];

    source_format_url(url, source->store, source->prefix);
    return error_set(err, -EINVAL,
                     "it is not under %.300s; write it relative to that, or mount a source that "
                     "holds it",
                     url);
}

/* Sets the row's path, relative to the source, and its signature. */
static int place(const struct source *source, char *name, struct manifest_row *row,
                 struct error *err)
{
    char *in_store = NULL;

    if (manifest_is_url(name)) {
        if (manifest_parse_url(source, name, &in_store, &row->signature, err) < 0)
            return err->code;
    } else if (*name == '/' && !source_traits(source->kind)->has_keys) {
        in_store = name + 1;
    } else {
        while (text_starts_with(name, "./"))
            name += 2;
        row->path = strcmp(name, ".") == 0 ? "" : name;
        return 0;
    }
    const char *below = in_store ? path_below(source->prefix, in_store) : NULL;
    if (!below)
        return refuse_outsider(source, err);
    row->path = below;
    return 0;
}

static bool can_be_shown(const struct source *source, const char *path)
{
    char bare[PATH_LENGTH_MAX + 1];
    size_t length = strlen(path);

    length -= path[length - 1] == '/';
    if (length == 0 || strlen(source->prefix) + 1 + length > PATH_LENGTH_MAX)
        return false;
    memcpy(bare, path, length);
    bare[length] = '\0';
    return path_is_valid(bare);
}

/* How spreadsheets, databases and data frames write an empty cell. */
static bool is_blank(const char *text)
{
    static const char *const words[] = {"", "-", "NA", "N/A", "#N/A", "NaN", "null", "None", "\\N"};

    for (size_t i = 0; !isdigit((unsigned char)*text) && i < ARRAY_SIZE(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

/* A data frame writes 12.0 in a column with gaps. 12.000 may be twelve thousand. */
static int parse_size(const char *text, int64_t *size, struct error *err)
{
    const char *rest = text + strspn(text, DIGITS);

    *size = MANIFEST_NO_SIZE;
    if (is_blank(text))
        return 0;
    if (rest == text)
        return error_set(err, -EINVAL,
                         "its size is not a number; write the number of bytes, and name any other "
                         "columns in a header");
    if (*rest && strcmp(rest, ".0") != 0 && strcmp(rest, ".00") != 0)
        return error_set(err, -EINVAL,
                         "the size %.*s may be rounded; write the exact number of bytes in digits "
                         "alone, or leave it out",
                         (int)MIN(strspn(text, DIGITS ".,' Ee+kKMGTiB" SPACES_IN_NUMBERS), 24U),
                         text);
    *size = strtoll(text, NULL, 10);
    if ((uint64_t)*size > FILE_BYTES_MAX)
        return error_set(err, -EINVAL, "its size is larger than a file can be; correct it");
    return 0;
}

/* A weak tag does not stand for the bytes, and what is no tag at all would never match. */
static void parse_etag(const char *text, char *out, size_t size)
{
    if (is_blank(text) || text_starts_with(text, "W/") || !http_etag_strip(out, size, text))
        *out = '\0';
    for (const char *at = out; *at; at++)
        if (!isgraph((unsigned char)*at) || *at == '"')
            *out = '\0';
}

/* The last row of a spreadsheet, or of du -c. */
static bool is_total(const struct parser *parser, const struct manifest_row *row)
{
    return row->size > 0 && (uint64_t)row->size == parser->total_bytes &&
           manifest_table_count(parser->table) > 1 && strcasecmp(row->path, "total") == 0;
}

/* The first time stands for its column. */
static void check_time(struct parser *parser, const struct manifest_row *row)
{
    if (*row->mtime == '\0' || parser->has_seen_time)
        return;
    parser->has_seen_time = true;
    if (manifest_parse_time(row->mtime) == 0)
        manifest_table_remark(parser->table, row->line,
                              "has a time that is not shown; write it as 2024-01-31T12:00:00Z",
                              row->path);
}

static int take_record(void *arg, struct manifest_record *record, struct error *err)
{
    struct parser *parser = arg;
    char etag[HTTP_ETAG_SIZE];
    const char *mtime = record->fields[FIELD_MTIME];
    struct manifest_row row = {.path = "",
                               .etag = etag,
                               .mtime = is_blank(mtime) ? "" : mtime,
                               .signature = "",
                               .line = record->line};

    if (*record->fields[FIELD_PATH] == '\0')
        return error_set(err, -EINVAL, "it names no file; fill in the path, or remove the line");
    if (parse_size(record->fields[FIELD_SIZE], &row.size, err) < 0 ||
        place(parser->source, record->fields[FIELD_PATH], &row, err) < 0)
        return err->code;
    if (*row.path == '\0') /* the source itself */
        return 0;
    if (is_total(parser, &row)) {
        manifest_table_remark(parser->table, row.line, "is skipped: it is a sum", row.path);
        return 0;
    }
    parser->total_bytes += (uint64_t)MAX(row.size, 0);
    if (!can_be_shown(parser->source, row.path)) {
        manifest_table_remark(parser->table, row.line,
                              "is skipped: it is too long, or has an empty part, \".\" or \"..\"",
                              row.path);
        parser->first_skipped = parser->first_skipped ? parser->first_skipped : row.line;
        return 0;
    }
    if (!text_is_utf8(row.path)) {
        if (source_traits(parser->source->kind)->has_keys)
            return error_set(err, -EINVAL, "it is not UTF-8, as keys are; save the file as UTF-8");
        manifest_table_remark(parser->table, row.line, "is not UTF-8, and is taken byte for byte",
                              row.path);
    }
    check_time(parser, &row);
    parse_etag(record->fields[FIELD_ETAG], etag, sizeof etag);
    return manifest_table_add(parser->table, &row, err);
}

/* Such as a server's page for logging in, whose every line would pass for a name. */
static bool is_markup(const char *text)
{
    static const char *const starts[] = {"<!doctype", "<html", "<?xml", "{\"",
                                         "{\n",       "[{",    "[\"",   "[\n"};

    text += strspn(text, " \t\n");
    for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
        if (strncasecmp(text, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static int fill(struct parser *parser, const char *text, struct error *err)
{
    if (is_markup(text))
        return error_set(err, -EINVAL, "it is HTML, XML or JSON; write one file a line, or CSV");
    if (manifest_records_read(text, take_record, parser, err) < 0)
        return err->code;
    if (manifest_table_count(parser->table) > 0)
        return manifest_table_seal(parser->table, err);
    if (parser->first_skipped == 0)
        return error_set(err, -EINVAL, "it lists no file");
    return error_set(err, -EINVAL,
                     "it lists no file that can be shown; from line %u on, write paths relative to "
                     "the source, with no leading slash and no \"..\"",
                     parser->first_skipped);
}

int manifest_parse(const struct source *source, const char *text, struct manifest_table **out,
                   struct error *err)
{
    struct parser parser = {.source = source, .table = manifest_table_create()};

    int rc = parser.table ? fill(&parser, text, err) : error_no_memory(err);
    if (rc < 0)
        manifest_table_release(parser.table);
    else
        *out = parser.table;
    return rc;
}

int64_t manifest_parse_time(const char *text)
{
    size_t digits = strspn(text, DIGITS);
    struct tm time = {0};

    if (digits >= EPOCH_DIGITS_MIN && digits <= EPOCH_DIGITS_MAX &&
        (text[digits] == '\0' || text[digits] == '.'))
        return strtoll(text, NULL, 10);
    const char *rest = digits == 4 ? strptime(text, "%Y-%m-%d", &time) : NULL;
    if (!rest || (*rest != 'T' && *rest != ' ') || !(rest = strptime(rest + 1, "%H:%M", &time)))
        return 0;
    if (*rest == ':' && !(rest = strptime(rest, ":%S", &time)))
        return 0;
    rest += strspn(rest, "." DIGITS);
    if (*rest && strcmp(rest, " UTC") != 0 && (!(rest = strptime(rest, " %z", &time)) || *rest))
        return 0;
    long ahead_s = time.tm_gmtoff;
    return timegm(&time) - ahead_s;
}
