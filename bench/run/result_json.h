/* Reading, making and printing the JSON of a result. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "base/util.h"

#define RESULT_SCHEMA 1

/* 0 and "" for a key that is missing or of another type. */
double result_number(const json_t *object, const char *key);
const char *result_string(const json_t *object, const char *key);

/* The value of the key that a phase names as its "figure". */
double result_figure(const json_t *phase);

/* An array of what `key` was in each of a phase's runs, or NULL. */
const json_t *result_runs(const json_t *phase, const char *key);

/* The most runs that any of a result's phases has had. */
size_t result_run_count(const json_t *result);

/* The first object in `array` whose `key` is that text, borrowed; or NULL. */
const json_t *result_find(const json_t *array, const char *key, const char *text);

/* As result_find(), for a result's phase of that name. */
const json_t *result_phase(const json_t *result, const char *name);

/* For job.conclude: appends to a result's "notes". */
void result_add_note(json_t *result, const char *format, ...) PRINTF_LIKE(2);

/* Of any bytes, escaped as in the log. */
json_t *result_text(const char *text);
json_t *result_count(uint64_t count);

/* Indented, but with each array of numbers on one line. */
void result_print_json(const json_t *result, FILE *out);
