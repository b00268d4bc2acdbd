/*
 * Reads a sources file: INI with a section per subdirectory, whose keys are `url` and the
 * per-source flags. Keys above the first section apply to every section. A line may hold a secret,
 * so no message quotes one whole.
 */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/ini.h"
#include "base/text.h"
#include "ufs/source_flags.h"

#define FILE_BYTES_LIMIT (16 * MIB)
#define HEADER_FLAG "--header="

struct parser {
    struct sources *sources;
    const char *file;
    const char *folder;          /* of the file, which relative paths start from */
    unsigned line;               /* that an error is about */
    bool follows_secret;         /* so this line may be the rest of it */
    struct strings common_flags; /* the command line's, and over them those of the file's top */
    struct strings top_flags;

    /* The section being read, or the top. The name and the URL lie in the file's text. */
    const char *name;
    unsigned name_line;
    const char *url;
    struct strings flags;
};

/* Whether two flags begin alike up to and with the first `end`. */
static bool agree_up_to(const char *flag, const char *other, const char *end)
{
    return strncasecmp(flag, other, strcspn(flag, end) + 1) == 0;
}

/* Of most flags the last wins, but headers add up. So one gives way here to its namesake. */
static bool is_replaced(const char *flag, const struct strings *inner)
{
    for (size_t i = 0; text_starts_with(flag, HEADER_FLAG) && i < inner->count; i++)
        if (agree_up_to(flag, inner->items[i], ":"))
            return true;
    return false;
}

static int merge_flags(struct strings *out, const struct strings *outer,
                       const struct strings *inner, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && outer && i < outer->count; i++)
        if (!is_replaced(outer->items[i], inner))
            rc = strings_add(out, err, "%s", outer->items[i]);
    for (size_t i = 0; rc == 0 && i < inner->count; i++)
        rc = strings_add(out, err, "%s", inner->items[i]);
    return rc;
}

static int add_source(struct parser *parser, const struct strings *flags, struct error *err)
{
    struct strings url = {0};

    if (!parser->url)
        return error_set(err, -EINVAL,
                         "[%s] has no url; add a line such as url = s3://BUCKET/PREFIX",
                         parser->name);
    int rc = source_scheme_length(parser->url) > 0
                 ? strings_add(&url, err, "%s", parser->url)
                 : source_path_add(&url, "", parser->url, parser->folder, err);
    if (rc == 0)
        rc = sources_add(parser->sources, parser->name, url.items[0], flags, err);
    strings_free(&url);
    return rc;
}

static void note_idle_keys(const struct parser *parser)
{
    const struct source *added = &parser->sources->items[parser->sources->count - 1];
    char place[PATH_MAX];

    (void)snprintf(place, sizeof place, "%s, line %u: [%s]", parser->file, parser->name_line,
                   parser->name);
    for (size_t i = 0; i < parser->flags.count; i++)
        source_flag_note_idle(parser->flags.items[i], place, added, 1);
}

static int end_section(struct parser *parser, struct error *err)
{
    struct strings merged = {0};

    int rc = merge_flags(&merged, &parser->common_flags, &parser->flags, err);
    if (!parser->name) {
        strings_free(&parser->common_flags);
        parser->common_flags = merged;
        parser->top_flags = parser->flags;
        parser->flags = (struct strings){0};
        return rc;
    }
    if (rc == 0)
        rc = add_source(parser, &merged, err);
    if (rc == 0)
        note_idle_keys(parser);
    else
        parser->line = parser->name_line;
    strings_free(&merged);
    return rc;
}

static int begin_section(struct parser *parser, const char *name, struct error *err)
{
    if (end_section(parser, err) < 0)
        return err->code;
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
    return 0;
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
    parser->follows_secret = false;
    return 0;
}

static int keep_flag(struct parser *parser, const char *key, const char *flag, struct error *err)
{
    bool may_repeat = options_find(source_options, key)->kind == OPTION_LIST;

    for (size_t i = 0; !may_repeat && i < parser->flags.count; i++) {
        if (!agree_up_to(flag, parser->flags.items[i], "="))
            continue;
        if (!parser->name)
            return error_set(err, -EINVAL, "%s is set twice; keep one", key);
        return error_set(err, -EINVAL, "[%s] sets %s twice; keep one", parser->name, key);
    }
    parser->follows_secret = source_flag_is_secret(flag);
    return source_flag_add(&parser->flags, flag, parser->folder, err);
}

static int set_flag(struct parser *parser, const char *key, const char *value, struct error *err)
{
    struct source_settings scratch = SOURCE_SETTINGS_INIT;
    struct strings given = {0};
    const struct option_group groups[] = {
        {.specs = source_options, .values = &scratch, .given = &given}, {0}};

    int rc = options_set(groups, key, value, err);
    if (rc == -ENOENT && parser->follows_secret)
        rc = error_set(err, -ENOENT, "its key is unknown; a value may not go on in a second line");
    if (rc == -ENOENT) /* which would pass for a file that is not there */
        rc = err->code = -EINVAL;
    if (rc == 0)
        rc = keep_flag(parser, key, given.items[0], err);
    source_settings_free(&scratch);
    strings_free(&given);
    return rc;
}

static int take_entry(struct parser *parser, const struct ini_entry *entry, struct error *err)
{
    if (entry->section)
        return begin_section(parser, entry->section, err);
    if (strcasecmp(entry->key, "url") == 0)
        return set_url(parser, entry->value, err);
    return set_flag(parser, entry->key, entry->value, err);
}

static int read_lines(struct parser *parser, char *text, struct error *err)
{
    struct ini ini = {text};
    struct ini_entry entry;

    for (;;) {
        int rc = ini_next(&ini, &entry, err);

        parser->line = ini.line;
        if (rc <= 0)
            return rc < 0 ? rc : end_section(parser, err);
        if (take_entry(parser, &entry, err) < 0)
            return err->code;
    }
}

int sources_read_file(struct sources *sources, const char *file, const struct strings *flags,
                      struct error *err)
{
    struct parser parser = {.sources = sources, .file = file};
    size_t before = sources->count;
    char *text;

    int rc = text_read_file(file, FILE_BYTES_LIMIT, &text, err);
    if (rc < 0)
        return rc;
    char *folder = strdup(file);
    rc = folder ? merge_flags(&parser.common_flags, flags, &parser.flags, err)
                : error_no_memory(err);
    if (rc == 0) {
        parser.folder = dirname(folder);
        rc = read_lines(&parser, text, err);
    }
    if (rc < 0)
        error_wrap(err, "%s, line %u", file, parser.line);
    else if (!parser.name)
        rc = error_set(err, -EINVAL, "%s names no source; add a [NAME] line, then url = ...", file);
    for (size_t i = 0; rc == 0 && i < parser.top_flags.count; i++)
        source_flag_note_idle(parser.top_flags.items[i], file, sources->items + before,
                              sources->count - before);
    strings_free(&parser.common_flags);
    strings_free(&parser.top_flags);
    strings_free(&parser.flags);
    free(folder);
    free(text);
    return rc;
}
