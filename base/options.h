/* Options as tables: one row drives the flag, the key in a file, the default and the help. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"

/* The comment on each kind is the type of the field that it sets. */
enum option_kind {
    OPTION_SWITCH,   /* bool; takes no value on a command line, except as --name=off */
    OPTION_TEXT,     /* const char *, which borrows the value */
    OPTION_LIST,     /* struct strings; the option may repeat */
    OPTION_COUNT,    /* uint64_t */
    OPTION_SIZE,     /* uint64_t, in bytes */
    OPTION_DURATION, /* int64_t, in milliseconds */
    OPTION_CHOICE,   /* unsigned, or an enum: an index into `choices` */
};

/* A table ends with a zeroed row. */
struct option_spec {
    const char *name; /* without the dashes */
    enum option_kind kind;
    size_t offset;          /* of the field in the group's `values` */
    const char *value_name; /* for the help: "SIZE" */
    const char *preset;     /* the default as a user would write it; NULL leaves the field alone */
    const char *help;
    char letter;                /* a short form, as in -f */
    const char *const *choices; /* ended by NULL */
    uint64_t min, max;          /* of a count or a size; a `max` of 0 is no limit */

    /* For variables and config files. */
    bool is_flag_only;  /* it says what one invocation is to do, so they may not set it */
    bool is_for_access; /* it says how to reach a store or a worker, so programs share it */
    bool holds_commas;  /* a list whose values are not divided at those */
};

/* A list of strings that it owns. Starts zeroed; `items` ends with NULL once there are any. */
struct strings {
    char **items;
    size_t count;
};

/* An array of groups ends with a zeroed one. */
struct option_group {
    const char *title;
    const struct option_spec *specs;
    void *values;
    struct strings *given; /* if not NULL, gains "--name=value" for each option that is set */
};

/* Appends a formatted string. */
int strings_add(struct strings *strings, struct error *err, const char *format, ...) PRINTF_LIKE(3);
void strings_free(struct strings *strings);

/* u32 count, and the strings. Malformed input shows only in the reader. */
void strings_put(struct writer *writer, const struct strings *strings);
int strings_get(struct reader *reader, struct strings *out, struct error *err);

/* Gives every option of `group` its preset. */
void options_preset(const struct option_group *group);

/* The row that options_set() would take `name` for, or NULL. */
const struct option_spec *options_find(const struct option_spec *specs, const char *name);

/*
 * Sets one option by name; case, and _ for -, do not matter. -ENOENT names the nearest match. Only
 * a switch may have a NULL value, which turns it on.
 */
int options_set(const struct option_group *groups, const char *name, const char *value,
                struct error *err);

/*
 * Reads `args`, which ends with NULL and does not hold the program's name. Options and operands
 * may mix, and "--" ends the options. Presets are not applied. Returns OPTIONS_HELP on -h or
 * --help.
 */
int options_parse(const struct option_group *groups, char *const *args, struct strings *operands,
                  struct error *err);

#define OPTIONS_HELP 1

void options_print_help(const struct option_group *groups, FILE *out);
