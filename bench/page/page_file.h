/* The file of --report: a page if its name ends in .html, or the headline chart if in .svg. */
#pragma once

#include "bench/run/result_text.h"

/* Says now what would keep page_file_write() from working. -EINVAL is for a name of another kind.
 */
int page_file_check(const char *path, struct error *err);

/* All or nothing. It replaces only a file that it wrote. `columns` may be NULL. */
int page_file_write(const char *path, const json_t *result, const struct column *columns,
                    struct error *err);
