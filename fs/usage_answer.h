/* A usage report as the answer to CONTROL_USAGE. */
#pragma once

#include <jansson.h>

#include "client/usage.h"

/* NULL if out of memory. */
json_t *usage_answer(const struct usage_report *report);
