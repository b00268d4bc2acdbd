#include "base/ini.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"

#define NO_BREAK_SPACE "\xc2\xa0"

/* A comment begins the text or follows a blank. Without one, this is the text's end. */
static char *find_comment(char *text)
{
    char *at = text + strcspn(text, "#;");

    while (*at && at > text && at[-1] != ' ' && at[-1] != '\t' &&
           !(at - text >= 2 && text_starts_with(at - 2, NO_BREAK_SPACE)))
        at += 1 + strcspn(at + 1, "#;");
    return at;
}

static bool is_only_comment(char *text)
{
    text = text_trim(text);
    return find_comment(text) == text;
}

static int unquote(char **value, const char *quote, bool is_header, struct error *err)
{
    char *closing = strstr(*value, quote);

    if (!closing)
        return error_set(err, -EINVAL, "a quote is not closed");
    char *rest = closing + strlen(quote);
    if (!is_only_comment(rest) || (is_header && strstr(rest, quote)))
        return error_set(err, -EINVAL,
                         "it is unclear where the quoted value ends; there are no escapes, so use "
                         "a kind of quote that the value does not hold, or none");
    *closing = '\0';
    return 0;
}

/* Takes off blanks, quotes and a comment. A header's value may well look like the last. */
static int clean_value(char **value, bool is_header, bool *is_quoted, struct error *err)
{
    static const char *const quotes[][2] = {
        {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

    *value = text_trim(*value);
    for (size_t i = 0; i < ARRAY_SIZE(quotes); i++) {
        if (text_starts_with(*value, quotes[i][0])) {
            *value += strlen(quotes[i][0]);
            *is_quoted = true;
            return unquote(value, quotes[i][1], is_header, err);
        }
    }
    char *comment = find_comment(*value);
    if (*comment && is_header)
        return error_set(err, -EINVAL,
                         "the %c may begin a comment or be part of the header; put the header in "
                         "quotes, with any comment after them",
                         *comment);
    *comment = '\0';
    *value = text_trim(*value);
    return 0;
}

static int read_section(char *line, struct ini_entry *out, struct error *err)
{
    char *closing = strchr(line, ']');

    if (!closing || !is_only_comment(closing + 1))
        return error_set(err, -EINVAL, "a section's line is [NAME] and nothing more");
    *closing = '\0';
    char *name = text_trim(line + 1);
    if (strchr("\"'", *name) && clean_value(&name, false, &out->is_quoted, err) < 0)
        return err->code;
    out->section = name;
    return 1;
}

static int read_setting(char *line, struct ini_entry *out, struct error *err)
{
    char *separator = line + strcspn(line, "=:#;");
    char *value = *separator == '=' || *separator == ':' ? separator + 1 : NULL;

    if (text_starts_with(separator, "://"))
        return error_set(err, -EINVAL, "a URL needs its key: KEY = URL");
    *separator = '\0';
    out->key = text_trim(line + strspn(line, "-"));
    if (strpbrk(out->key, " \t"))
        return error_set(err, -EINVAL,
                         "write KEY = VALUE, with no blank in the key, or # before a comment");
    bool is_header = strcasecmp(out->key, "header") == 0;
    if (value && clean_value(&value, is_header, &out->is_quoted, err) < 0)
        return err->code;
    if (value && is_header && strstr(value, NO_BREAK_SPACE))
        return error_set(err, -EINVAL, "the header holds a no-break space; type a plain one");
    out->value = value;
    return 1;
}

int ini_next(struct ini *ini, struct ini_entry *out, struct error *err)
{
    *out = (struct ini_entry){0};
    for (char *line; (line = strsep(&ini->rest, "\n"));) {
        ini->line++;
        line = text_trim(line);
        if (*line != '\0' && *line != '#' && *line != ';')
            return *line == '[' ? read_section(line, out, err) : read_setting(line, out, err);
    }
    return 0;
}
