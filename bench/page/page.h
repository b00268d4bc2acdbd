/* A result as a page. It has no script, refers to nothing outside itself, and reads only `result`.
 */
#pragma once

#include "bench/run/result_text.h"

/* `columns` may be NULL. Errors in writing are left in `out`. */
int page_print(const json_t *result, const struct column *columns, FILE *out, struct error *err);

/* Only the page's first chart, as an SVG document. */
int page_print_chart(const json_t *result, const struct column *columns, FILE *out,
                     struct error *err);
