/* Reading, making and printing the JSON of a result. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#define RESULT_SCHEMA 1

/* 0 and "" for a key that is missing or of another type. */
double result_number(const json_t *object, const char *key);
const char *result_string(const json_t *object, const char *key);

/* Of any bytes, escaped as in the log. */
json_t *result_text(const char *text);
json_t *result_count(uint64_t count);

/* Indented, but with each array of numbers on one line. */
void result_print_json(const json_t *result, FILE *out);
