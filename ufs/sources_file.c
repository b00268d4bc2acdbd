/*
 * Reads a sources file: INI with a section per subdirectory, whose keys are `url` and the
 * per-source flags. Keys above the first section apply to every section.
 */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "ufs/source.h"

#define FILE_BYTES_LIMIT (16 * MIB)

struct parser {
    struct sources *sources;
    const char *folder; /* of the file, which relative directories start from */
    unsigned line;      /* that an error is about */
    struct strings common_flags;

    /* The section being read. The strings lie in the file's text. */
    const char *name;
    unsigned name_line;
    const char *url;
    struct strings flags;
    size_t inherited_count; /* how many of `flags` came from `common_flags` */
};

static int copy_flags(struct strings *to, const struct strings *from, struct error *err)
{
    for (size_t i = 0; from && i < from->count; i++) {
        int rc = strings_add(to, err, "%s", from->items[i]);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* The URL, with a directory's path made independent of where the program runs. */
static char *anchor_url(const struct parser *parser)
{
    const char *home = getenv("HOME");
    const char *url = parser->url;
    char *anchored;
    int length;

    if (url[0] == '/' || strstr(url, "://"))
        return strdup(url);
    if (text_starts_with(url, "~/") && home)
        length = asprintf(&anchored, "%s%s", home, url + 1);
    else
        length = asprintf(&anchored, "%s/%s", parser->folder, url);
    return length < 0 ? NULL : anchored;
}

static int end_section(struct parser *parser, struct error *err)
{
    int rc;

    if (!parser->name)
        return 0;
    if (parser->url) {
        char *url = anchor_url(parser);
        rc = url ? sources_add(parser->sources, parser->name, url, &parser->flags, err)
                 : error_no_memory(err);
        free(url);
    } else {
        rc = error_set(err, -EINVAL, "[%s] has no url; add a line such as url = s3://BUCKET/PREFIX",
                       parser->name);
    }
    if (rc < 0)
        parser->line = parser->name_line;
    return rc;
}

/* Cuts off a comment, which begins a line or follows a blank, and is not within quotes. */
static void cut_comment(char *text)
{
    char *at = text;

    if (*at == '"' || *at == '\'') {
        char *closing = strchr(at + 1, *at);
        at = closing ? closing : at;
    }
    for (; *at; at++) {
        if ((*at == '#' || *at == ';') && (at == text || at[-1] == ' ' || at[-1] == '\t')) {
            *at = '\0';
            return;
        }
    }
}

static char *clean_value(char *text)
{
    text = text_trim(text);
    cut_comment(text);
    text = text_trim(text);
    size_t length = strlen(text);
    if (length >= 2 && (*text == '"' || *text == '\'') && text[length - 1] == *text) {
        text[length - 1] = '\0';
        text++;
    }
    return text;
}

static int begin_section(struct parser *parser, char *line, struct error *err)
{
    int rc = end_section(parser, err);
    if (rc < 0)
        return rc;

    char *closing = strchr(line, ']');
    if (!closing || *clean_value(closing + 1))
        return error_set(err, -EINVAL, "a section's line is [NAME] and nothing more");
    *closing = '\0';
    const char *name = clean_value(line + 1);
    if (!path_name_is_valid(name))
        return error_set(err, -EINVAL,
                         "[%s] cannot be a directory's name: it needs 1 to %d bytes and no slash",
                         name, NAME_LENGTH_MAX);
    for (size_t i = 0; i < parser->sources->count; i++) {
        const char *taken = parser->sources->items[i].name;
        if (taken && strcmp(taken, name) == 0)
            return error_set(err, -EINVAL, "[%s] is there twice; rename one", name);
    }

    parser->name = name;
    parser->name_line = parser->line;
    parser->url = NULL;
    strings_free(&parser->flags);
    parser->inherited_count = parser->common_flags.count;
    return copy_flags(&parser->flags, &parser->common_flags, err);
}

static int set_url(struct parser *parser, const char *value, struct error *err)
{
    if (!parser->name)
        return error_set(err, -EINVAL, "url needs a [NAME] line above it, to name its directory");
    if (parser->url)
        return error_set(err, -EINVAL, "[%s] has a second url; give each its own section",
                         parser->name);
    if (!value || !*value)
        return error_set(err, -EINVAL, "url has no value");
    parser->url = value;
    return 0;
}

static int set_flag(struct parser *parser, const char *key, const char *value, struct error *err)
{
    struct source_settings scratch = SOURCE_SETTINGS_INIT;
    struct strings *flags = parser->name ? &parser->flags : &parser->common_flags;
    const struct option_group groups[] = {
        {.specs = source_options, .values = &scratch, .given = flags}, {0}};

    int rc = options_set(groups, key, value, err);
    source_settings_free(&scratch);
    if (rc < 0 || !parser->name)
        return rc;
    const char *added = flags->items[flags->count - 1];
    size_t name_length = strcspn(added, "=") + 1;
    for (size_t i = parser->inherited_count; i + 1 < flags->count; i++)
        if (strncmp(flags->items[i], added, name_length) == 0)
            return error_set(err, -EINVAL, "[%s] sets %s twice; keep one", parser->name, key);
    return 0;
}

/* "key = value", "key: value", or a switch by its name alone. */
static int read_setting(struct parser *parser, char *line, struct error *err)
{
    char *separator = line + strcspn(line, "=:#;");
    const char *value = NULL;

    if (text_starts_with(separator, "://"))
        return error_set(err, -EINVAL, "a URL needs its key: url = ...");
    if (*separator == '=' || *separator == ':')
        value = clean_value(separator + 1);
    *separator = '\0';
    const char *key = text_trim(line + strspn(line, "-"));
    if (strcasecmp(key, "url") == 0)
        return set_url(parser, value, err);
    return set_flag(parser, key, value, err);
}

static int read_lines(struct parser *parser, char *text, struct error *err)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        parser->line++;
        line = text_trim(line);
        if (*line == '\0' || *line == '#' || *line == ';')
            continue;
        int rc = *line == '[' ? begin_section(parser, line, err) : read_setting(parser, line, err);
        if (rc < 0)
            return rc;
    }
    return end_section(parser, err);
}

int sources_read_file(struct sources *sources, const char *file, const struct strings *flags,
                      struct error *err)
{
    struct parser parser = {.sources = sources};
    char *text;

    int rc = text_read_file(file, FILE_BYTES_LIMIT, &text, err);
    if (rc < 0)
        return rc;
    char *folder = strdup(file);
    rc = folder ? copy_flags(&parser.common_flags, flags, err) : error_no_memory(err);
    if (rc == 0) {
        parser.folder = dirname(folder);
        rc = read_lines(&parser, text, err);
    }
    if (rc < 0)
        error_wrap(err, "%s, line %u", file, parser.line);
    else if (!parser.name)
        rc = error_set(err, -EINVAL, "%s names no source; add a [NAME] line, then url = ...", file);
    strings_free(&parser.common_flags);
    strings_free(&parser.flags);
    free(folder);
    free(text);
    return rc;
}
