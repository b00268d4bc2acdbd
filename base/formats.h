/* Refusing what a later release has stored. Each returns 0 or -EPROTO, and changes nothing. */
#pragma once

#include "base/error.h"

/* `path` has format `found`, where this release writes `known`. */
int formats_check(const char *path, uint64_t found, uint64_t known, struct error *err);

typedef int formats_checker(const char *path, const void *arg, struct error *err);

/* Calls `check` for each name in `folder`, until one fails. It need not exist. */
int formats_check_each(const char *folder, formats_checker *check, const void *arg,
                       struct error *err);

/* For the files in `folder` whose names are `lead` and then their format. It need not exist. */
int formats_check_names(const char *folder, const char *lead, uint64_t known, struct error *err);

/* For a file whose text is `lead` and then its format. It need not exist. */
int formats_check_text(const char *file, const char *lead, uint64_t known, struct error *err);
