#include "base/options.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/spelling.h"
#include "base/units.h"

#define HELP_COLUMN 30
#define HELP_WIDTH 100

struct match {
    const struct option_group *group;
    const struct option_spec *spec;
};

int strings_add(struct strings *strings, struct error *err, const char *format, ...)
{
    char **items = reallocarray(strings->items, strings->count + 2, sizeof *items);
    va_list args;

    if (!items)
        return error_no_memory(err);
    strings->items = items;
    va_start(args, format);
    int length = vasprintf(&items[strings->count], format, args);
    va_end(args);
    if (length >= 0)
        strings->count++;
    items[strings->count] = NULL;
    return length < 0 ? error_no_memory(err) : 0;
}

void strings_put(struct writer *writer, const struct strings *strings)
{
    put_u32(writer, (uint32_t)strings->count);
    for (size_t i = 0; i < strings->count; i++)
        put_string(writer, strings->items[i]);
}

int strings_get(struct reader *reader, struct strings *out, struct error *err)
{
    for (uint32_t left = get_u32(reader); left > 0 && !reader->failed; left--)
        if (strings_add(out, err, "%s", get_string(reader, UINT16_MAX)) < 0)
            return err->code;
    return 0;
}

void strings_free(struct strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (struct strings){0};
}

static int parse_choice(const char *const *choices, const char *value, unsigned *index,
                        struct error *err)
{
    char known[256] = "";

    for (unsigned i = 0; choices[i]; i++) {
        size_t used = strlen(known);

        if (strcasecmp(value, choices[i]) == 0) {
            *index = i;
            return 0;
        }
        (void)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", choices[i]);
    }
    return error_set(err, -EINVAL, "'%s' is not one of %s", value, known);
}

static int parse_switch(const char *value, bool *on, struct error *err)
{
    static const char *const words[] = {"off", "on", "false", "true", "no", "yes", "0", "1", NULL};
    unsigned index;
    int rc = parse_choice(words, value, &index, err);

    if (rc == 0)
        *on = index % 2;
    return rc;
}

static int parse_count(const char *value, uint64_t *count, struct error *err)
{
    char *end;

    errno = 0;
    *count = strtoull(value, &end, 10);
    if (!isdigit((unsigned char)*value) || *end || errno)
        return error_set(err, -EINVAL, "'%s' is not a whole number", value);
    return 0;
}

static int parse_bounded(const struct option_spec *spec, const char *value, uint64_t *number,
                         struct error *err)
{
    bool is_size = spec->kind == OPTION_SIZE;
    int rc = is_size ? units_parse_size(value, number, err) : parse_count(value, number, err);

    if (rc < 0 || (*number >= spec->min && (spec->max == 0 || *number <= spec->max)))
        return rc;

    const char *side = *number < spec->min ? "least" : "most";
    uint64_t bound = *number < spec->min ? spec->min : spec->max;
    if (is_size)
        return error_set(err, -ERANGE, "must be at %s %s, not %s", side, units_size(bound).text,
                         units_size(*number).text);
    return error_set(err, -ERANGE, "must be at %s %" PRIu64 ", not %s", side, bound, value);
}

static int assign(const struct option_spec *spec, void *values, const char *value,
                  struct error *err)
{
    void *field = (char *)values + spec->offset;

    if (*value == '\0')
        return error_set(err, -EINVAL, "the value is empty");
    switch (spec->kind) {
    case OPTION_SWITCH:
        return parse_switch(value, field, err);
    case OPTION_TEXT:
        *(const char **)field = value;
        return 0;
    case OPTION_LIST:
        return strings_add(field, err, "%s", value);
    case OPTION_COUNT:
    case OPTION_SIZE:
        return parse_bounded(spec, value, field, err);
    case OPTION_DURATION:
        return units_parse_duration(value, field, err);
    case OPTION_CHOICE:
        return parse_choice(spec->choices, value, field, err);
    }
    abort();
}

void options_preset(const struct option_group *group)
{
    for (const struct option_spec *spec = group->specs; spec->name; spec++) {
        struct error err;

        /* Only a share of very little memory can be out of range, and it is stored all the same. */
        if (spec->preset && assign(spec, group->values, spec->preset, &err) < 0)
            assert(err.code == -ERANGE);
    }
}

/* `dashes` is how the user writes an option's name here: "--" or "". */
static int find(const struct option_group *groups, const char *dashes, const char *name,
                size_t length, struct match *match, struct error *err)
{
    struct spelling spelling = spelling_of(name, length);

    *match = (struct match){0};
    for (const struct option_group *group = groups; group->specs; group++)
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            if (spelling_offer(&spelling, spec->name))
                *match = (struct match){group, spec};
    if (match->spec && spelling.distance == 0)
        return 0;
    length = MIN(length, strcspn(name, ": ")); /* a value in the same word may be a secret */
    if (spelling_is_near(&spelling))
        return error_set(err, -ENOENT, "unknown option %s%.*s; did you mean %s%s?", dashes,
                         (int)length, name, dashes, spelling.nearest);
    return error_set(err, -ENOENT, "unknown option %s%.*s", dashes, (int)length, name);
}

const struct option_spec *options_find(const struct option_spec *specs, const char *name)
{
    const struct option_group groups[] = {{.specs = specs}, {0}};
    struct match match;
    struct error ignored;

    return find(groups, "", name, strlen(name), &match, &ignored) == 0 ? match.spec : NULL;
}

static int find_letter(const struct option_group *groups, const char *arg, struct match *match,
                       struct error *err)
{
    for (const struct option_group *group = groups; group->specs; group++) {
        for (const struct option_spec *spec = group->specs; spec->name; spec++) {
            if (spec->letter == arg[1] && arg[2] == '\0') {
                *match = (struct match){group, spec};
                return 0;
            }
        }
    }
    /* What follows the name may be a secret. */
    return error_set(err, -ENOENT, "unknown option %.*s", (int)strcspn(arg, "=: "), arg);
}

static int apply(struct match match, const char *dashes, const char *value, struct error *err)
{
    if (assign(match.spec, match.group->values, value, err) < 0)
        return error_wrap(err, "%s%s", dashes, match.spec->name);
    if (match.group->given)
        return strings_add(match.group->given, err, "--%s=%s", match.spec->name, value);
    return 0;
}

int options_set(const struct option_group *groups, const char *name, const char *value,
                struct error *err)
{
    struct match match;
    int rc = find(groups, "", name, strlen(name), &match, err);

    if (rc < 0)
        return rc;
    if (!value && match.spec->kind != OPTION_SWITCH)
        return error_set(err, -EINVAL, "%s needs a value: %s", match.spec->name,
                         match.spec->value_name);
    return apply(match, "", value ? value : "on", err);
}

/* Returns how many arguments the option took. */
static int parse_option(const struct option_group *groups, char *const *args, struct error *err)
{
    const char *equals = strchrnul(args[0], '=');
    const char *value = *equals ? equals + 1 : "on";
    struct match match;
    int taken = 1;
    int rc = args[0][1] == '-'
                 ? find(groups, "--", args[0] + 2, (size_t)(equals - args[0] - 2), &match, err)
                 : find_letter(groups, args[0], &match, err);

    if (rc < 0)
        return rc;
    if (!*equals && match.spec->kind != OPTION_SWITCH) {
        value = args[taken++];
        if (!value || strncmp(value, "--", 2) == 0)
            return error_set(err, -EINVAL, "--%s needs a value: %s", match.spec->name,
                             match.spec->value_name);
    }
    rc = apply(match, "--", value, err);
    return rc < 0 ? rc : taken;
}

int options_parse(const struct option_group *groups, char *const *args, struct strings *operands,
                  struct error *err)
{
    bool options_ended = false;

    while (*args) {
        const char *arg = *args;
        int rc = 0;

        if (options_ended || arg[0] != '-' || arg[1] == '\0')
            rc = strings_add(operands, err, "%s", arg);
        else if (strcmp(arg, "--") == 0)
            options_ended = true;
        else if (strcmp(arg, "--help") == 0 || strcmp(arg, "-h") == 0)
            return OPTIONS_HELP;
        else
            rc = parse_option(groups, args, err);
        if (rc < 0)
            return rc;
        args += MAX(rc, 1);
    }
    return 0;
}

/* Goes on from `column`, and wraps to that of the help. Returns the new column. */
static int print_word(const char *word, int length, int column, FILE *out)
{
    if (column + 1 + length > HELP_WIDTH)
        column = fprintf(out, "\n%*s", HELP_COLUMN - 1, "") - 1;
    return column + fprintf(out, " %.*s", length, word);
}

static void print_spec(const struct option_spec *spec, FILE *out)
{
    int column = spec->letter ? fprintf(out, "  -%c, --%s", spec->letter, spec->name)
                              : fprintf(out, "  --%s", spec->name);
    char preset[HELP_WIDTH];

    if (spec->value_name)
        column += fprintf(out, " %s", spec->value_name);
    column += fprintf(out, "%*s", MAX(HELP_COLUMN - column, 2) - 1, "");
    for (const char *word = spec->help; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");

        column = print_word(word, length, column, out);
        word += length;
    }
    if (spec->preset) {
        (void)snprintf(preset, sizeof preset, "(default: %s)", spec->preset);
        print_word(preset, (int)strlen(preset), column, out);
    }
    (void)fputc('\n', out);
}

void options_print_help(const struct option_group *groups, FILE *out)
{
    for (const struct option_group *group = groups; group->specs; group++) {
        if (group->title)
            (void)fprintf(out, "\n%s:\n", group->title);
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            print_spec(spec, out);
    }
}
