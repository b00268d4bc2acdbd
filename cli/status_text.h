/* The report of warmfs status, for people. */
#pragma once

#include <jansson.h>

void status_print(const json_t *report);
