/* realpath() for a path whose filesystem may be hung. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* Returns realpath()'s negative errno, or after a few seconds -EIO. */
int local_resolve(const char *path, char real[PATH_MAX], struct error *err);
