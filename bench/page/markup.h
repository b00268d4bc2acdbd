/* Writing HTML and SVG so that nobody's text can become markup, and short texts for figures. */
#pragma once

#include <stdio.h>

#include "bench/run/result_text.h"

/*
 * As fprintf(), but every %s is escaped, for an element or a quoted attribute alike. It knows %s,
 * %d, %zu, %f, %g and %%; only %f and %g take a precision. Errors are left in `out`.
 */
void markup(FILE *out, const char *format, ...) PRINTF_LIKE(2);

/* Plain text. Use as label_of(...).text within one expression, or keep the struct. */
struct label {
    char text[200];
};

struct label label_of(const char *format, ...) PRINTF_LIKE(1);

/* At most `characters` long, by leaving out the middle: names tend to differ at their ends. */
struct label label_shortened(const char *text, size_t characters);

/* As the table in the terminal shows it. */
struct label label_cell(const struct column *column, const json_t *phase);
struct label label_number(enum column_kind kind, double number);
